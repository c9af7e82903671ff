"""The official scorer's answer files and keys: `id<TAB>label` lines, in any order."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from relshot.episodes.errors import BenchError, unknown
from relshot.episodes.files import read_text, write_text
from relshot.episodes.labels import clean_label, normalize_label, normalize_relation
from relshot.episodes.normalization import normalize_unicode

_SHOWN_FAULTS = 10
_ID_COLUMN = re.compile(r"(\w+[ _])?(idx?|index)|sentid", re.IGNORECASE)
_COLUMN = re.compile(r'\t|[,;]\s*"?[-\d.]+$|"')
_PADDING = " \t,;"


def read_answers(
    path: Path, labels: Collection[str] | None = None, ids: Collection[str] | None = None
) -> dict[str, str]:
    """Each id's label. Given the valid `labels` or `ids`, any other is a fault."""
    # The official format checker rejects spaces around a direction, so they are not removed here.
    spelling = {normalize_unicode(label): label for label in labels or ()}
    answers: dict[str, str] = {}
    lines: dict[str, int] = {}
    faults: list[str] = []
    for number, name, label in _rows(read_text(path)):
        if not label:
            cause = "It has no label. Expected id<TAB>label."
        elif _COLUMN.search(label):
            cause = "It has a third column. Expected id<TAB>label."
        elif name in lines:
            cause = f"The id {name} was already given on line {lines[name]}."
        elif ids is not None and name not in ids:
            cause = f"The id {name!r:.40} is not in the gold file."
        elif labels and normalize_unicode(label) not in spelling:
            cause = _unknown_label(label, labels) if len(faults) < _SHOWN_FAULTS else ""
        else:
            cause = None
            answers[name] = spelling.get(normalize_unicode(label)) or clean_label(label)
        if cause is not None:
            faults.append(f"{path}, line {number}: {cause}")
        lines.setdefault(name, number)
    if more := faults[_SHOWN_FAULTS:]:
        faults[_SHOWN_FAULTS:] = [f"{len(more):,} more lines have faults."]
    if faults or not answers:
        raise BenchError("\n".join(faults) or f"{path} holds no id<TAB>label lines.")
    return answers


def write_answers(answers: Iterable[tuple[str, str]], path: Path) -> None:
    write_text(path, "".join(f"{name}\t{label}\n" for name, label in answers))


def _rows(text: str) -> list[tuple[int, str, str]]:
    """Line, id and label. A header row is left out, and with it any title above it."""
    rows = []
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip(_PADDING):
            # A label may hold commas, so only the first separator is one.
            cells = [*re.split(r"\t+" if "\t" in line else r"[ ,;]+", line, maxsplit=1), ""]
            name, label = (cell.strip().strip('"') for cell in cells[:2])
            rows.append((number, name, label))
    header = next((i for i, row in enumerate(rows) if _ID_COLUMN.fullmatch(row[1])), -1)
    titled = not any(name.isdecimal() and label for _, name, label in rows[: header + 1])
    return rows[header + 1 :] if titled else rows


def _unknown_label(label: str, labels: Collection[str]) -> str:
    if normalize_label(label) in map(normalize_relation, labels):
        return (
            f"{label} lacks its direction, (e1,e2) or (e2,e1). SemEval's TEST_FILE_KEY.TXT has "
            "none: its gold file is TEST_FILE_FULL.TXT."
        )
    return str(unknown("label", label[:80], labels))
