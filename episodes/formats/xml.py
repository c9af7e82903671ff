"""Marked sentences as XML: <instance id="…" relation="…"><text>…</text></instance>."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from xml.parsers import expat

from relshot.episodes.errors import fault
from relshot.episodes.instances import Example
from relshot.episodes.text import marked_example

_PROLOGUE = re.compile(r"<\?xml[^>]*>|<!DOCTYPE[^>\[]*>", re.IGNORECASE)


@dataclass
class _Record:
    line: int
    attributes: dict[str, str]
    text: list[str] = field(default_factory=list)


def read(path: Path, text: str) -> Iterator[tuple[int, Callable[[], Example]]]:
    """Each record's line, and what reads it. Entity tags may be elements, or escaped."""
    return ((record.line, partial(_example, record)) for record in _records(path, text))


def _example(record: _Record) -> Example:
    given, text = record.attributes, "".join(record.text).strip()
    try:
        return marked_example(given.get("id", ""), text, given.get("relation"), given)
    except ValueError as error:
        raise ValueError(f"in this instance's <text>, {error}") from None


def _records(path: Path, text: str) -> list[_Record]:
    parser = expat.ParserCreate()
    records: list[_Record] = []
    depth = {"instance": 0, "text": 0}

    def start(tag: str, attributes: dict[str, str]) -> None:
        if (tag := tag.lower()) == "instance":
            given = {key.lower(): value.strip() for key, value in attributes.items()}
            records.append(_Record(parser.CurrentLineNumber, given))
        edge(tag, "<", 1)

    def edge(tag: str, bracket: str, step: int) -> None:
        if tag in depth:
            depth[tag] += step
        elif tag in ("e1", "e2"):
            characters(f"{bracket}{tag}>")

    def characters(data: str) -> None:
        if all(depth.values()):
            records[-1].text.append(data)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: edge(tag.lower(), "</", -1)
    parser.CharacterDataHandler = characters
    try:
        # Such files often have no root. Inside ours, no entity can be declared, or expanded.
        parser.Parse(f"<file>{_PROLOGUE.sub('', text)}</file>", True)
    except expat.ExpatError as error:
        advice = "Close every tag, and write & as &amp; and < as &lt;"
        cause = f"not XML: {expat.ErrorString(error.code)}. {advice}."
        raise fault(path, error.lineno, cause) from None
    return records
