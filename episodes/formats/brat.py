"""brat's standoff format: a .txt file, and beside it a .ann file of entities and relations."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from relshot.episodes.documents import Document, Mention, Relation
from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_text
from relshot.episodes.instances import Span, squeezed
from relshot.episodes.text import as_text, within_limit

_ENTITY = re.compile(r"(T\S+)\s+(\S+)\s+(\d{1,9} +\d{1,9}(?:; ?\d{1,9} +\d{1,9})*)\s+(\S.*)")
_RELATION = re.compile(r"R\S+\s+(\S+)\s+(\w+):(\S+)\s+(\w+):(\S+)")
_EVENT = re.compile(r"(E\S+)\s+[^\s:]+:(\S+).*")
_SAME = re.compile(r"\*\s+(\S+)((?:\s+\S+){2,})")
_OTHER = re.compile(r"([AMN]\d+|#\d*)\s.*")


class _Entity(NamedTuple):
    line: int
    id: str
    type: str
    parts: list[Span]
    name: str


def is_folder(path: Path) -> bool:
    return any(p.suffix.lower() == ".ann" for p in path.iterdir()) if path.is_dir() else False


def files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = sorted(p for p in path.iterdir() if p.suffix.lower() == ".ann" and p.name[0] != ".")
    if not found:
        raise BenchError(f"{path} is a folder without brat's .ann files. Name one of its files.")
    return found


def read(path: Path, labels: bool) -> Document:
    """An entity in several parts reaches from its first to its last. An event is its trigger."""
    written = within_limit(read_text(path.with_suffix(".txt"), newline=""))
    blank = Document(as_text(written.replace("\r\n", "\n").rstrip()))
    if not labels:
        return blank
    entities, triggers, links = [], {}, []
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if match := _ENTITY.fullmatch(line):
            parts = [Span(*map(int, part.split())) for part in match[3].split(";")]
            entities.append(_Entity(number, match[1], match[2], parts, match[4]))
        elif match := _RELATION.fullmatch(line):
            turned = (match[2].lower(), match[4].lower()) == ("arg2", "arg1")
            links.append((number, match[1], match[5 if turned else 3], match[3 if turned else 5]))
        elif match := _SAME.fullmatch(line):
            links += [(number, match[1], *pair) for pair in pairwise(match[2].split())]
        elif match := _EVENT.fullmatch(line):
            triggers[match[1]] = match[2]
        elif line and not _OTHER.fullmatch(line):
            raise ValueError(f"its line {number} is no entity, relation, event, attribute or note")

    mentions = _placed(blank, written, entities)
    relations = []
    for number, type, first, second in links:
        head, tail = triggers.get(first, first), triggers.get(second, second)
        for missing in {head, tail} - mentions.keys():
            raise ValueError(f"its line {number} points to a missing entity, {missing}")
        relations.append(Relation(mentions[head], type, mentions[tail]))
    return Document(blank.text, tuple(mentions.values()), tuple(relations))


def _placed(blank: Document, written: str, entities: Sequence[_Entity]) -> dict[str, Mention]:
    """Offsets are into the text as it was when it was labelled. The names show how that was."""
    text, faults = blank.text.string, []
    for skipped in _countings(written):
        mentions = {}
        for line, name, type, parts, expected in entities:
            parts = [Span(*(i - bisect_left(skipped, i) for i in part)) for part in parts]
            found = " ".join(text[start:end] for start, end in parts)
            if squeezed(found) != squeezed(expected) or max(parts).end > len(text):
                faults.append((line, f"names {expected!r:.60}, but {found!r:.60} is there"))
                break
            if name in mentions:
                raise ValueError(f"two entities have the id {name}")
            mentions[name] = blank.mention(min(parts).start, max(parts).end, type)
        else:
            return mentions
    raise ValueError("its line {} {}".format(*max(faults, key=lambda fault: fault[0])))


def _countings(written: str) -> Iterator[list[int]]:
    """The offsets that stand for no character of ours: none; a CRLF's CR; a byte-order mark."""
    lines = written.replace("\r\n", "\n")
    returns = [match.start() + i for i, match in enumerate(re.finditer("\n", lines))]
    yield from ([], returns, [0], [0, *(i + 1 for i in returns)])
