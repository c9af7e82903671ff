"""What relations are called and what they mean, for the methods that ask."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from relshot.episodes.catalogue import locate
from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json
from relshot.episodes.labels import resolve_label

_WIKIDATA = re.compile(r"P\d+")
_EXPECTED = "{relation: [name, description]} or {relation: description}"


@dataclass(frozen=True)
class Description:
    name: str
    text: str = ""


def describe(relations: Collection[str], source: bool | str) -> dict[str, Description]:
    """From the file `source`; else from FewRel's list of Wikidata's; else a key is its own name."""
    entries = _read(Path(source).expanduser()) if isinstance(source, str) else {}
    known = {
        key: entries[name] for key in relations if (name := resolve_label(key, entries)) in entries
    }
    if unnamed := [key for key in relations if _WIKIDATA.fullmatch(key) and key not in known]:
        known = _read(locate("pid2name.json").path) | known
    if missing := [key for key in unnamed if key not in known]:
        raise BenchError(
            f"The relation {missing[0]} has no name. Give data.descriptions a file of {_EXPECTED}."
        )
    return {key: known.get(key) or Description(_spaced(key)) for key in relations}


def _read(path: Path) -> dict[str, Description]:
    entries = read_json(path, dict[str, tuple[str, str] | str], _EXPECTED)
    pairs = {
        key: ("", entry) if isinstance(entry, str) else entry for key, entry in entries.items()
    }
    return {k: Description(name.strip() or _spaced(k), text) for k, (name, text) in pairs.items()}


def _spaced(key: str) -> str:
    return " ".join(re.sub(r"[_/:]|(?<=[a-z])(?=[A-Z])", " ", key).split()) or repr(key)
