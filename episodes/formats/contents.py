"""A data file's format, recognised from its content, and the sentences or documents in it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from relshot.episodes.documents import Document
from relshot.episodes.errors import BenchError
from relshot.episodes.extras import SourceRecord
from relshot.episodes.files import first_fault, read_text, without_collection
from relshot.episodes.formats import (
    brat,
    doccano,
    fewrel,
    opennre,
    semeval,
    spert,
    tables,
    tacred,
    triples,
    xml,
)
from relshot.episodes.formats.json_lines import holds_records, read_values
from relshot.episodes.instances import Example
from relshot.episodes.labels import clean_label
from relshot.episodes.text import TAG, as_text, within_limit

Item = Example | Document

PLAIN = "text"
"""The format of texts without entities."""

_TABLES, _JSON = (".csv", ".tsv", ".tab"), (".json", ".jsonl", ".ndjson")
SUFFIXES = (*_TABLES, ".txt", ".xml", *_JSON)

_XML = re.compile(r"<instance[\s>]", re.IGNORECASE)
_BREAK = re.compile(r"[\t\n\r]")
_EXPECTED = {
    "semeval": semeval.EXPECTED,
    "fewrel": f"Expected {fewrel.RECORD}",
    "opennre": opennre.EXPECTED,
}


class Record(NamedTuple):
    place: str
    format: str
    read: Callable[[], Item]
    """It raises a `ValueError` that says what is wrong with the record."""


@dataclass
class Contents:
    path: Path
    items: list[Item] = field(default_factory=list)
    places: list[str] = field(default_factory=list)
    formats: dict[str, str] = field(default_factory=dict)
    """Each that occurs, with its first place."""
    faults: list[tuple[str, str]] = field(default_factory=list)
    """The place and the cause, for each record that could not be read."""

    def error(self, place: str, cause: str) -> BenchError:
        return BenchError(f"{self.path}, {place}: {cause}")


@without_collection()
def read_contents(
    path: Path, text: str | None = None, *, labels: bool = True, strict: bool = True
) -> Contents:
    """Without `labels`, those of documents are not read. Unless `strict`, faults are collected."""
    contents = Contents(path)
    for count, (place, format, read) in enumerate(_records(path, text, labels), 1):
        contents.formats.setdefault(format, place)
        try:
            item = read()
            if isinstance(item, Document) and format in ("csv", "tsv", "rows"):
                contents.formats.setdefault(PLAIN, place)
            contents.items.append(_tidied(item, count))
            contents.places.append(place)
        except ValueError as error:
            cause = first_fault(error)
            contents.faults.append((place, f"{cause}."))
            if strict:
                advice = f" {_EXPECTED[format]}." if format in _EXPECTED else ""
                raise contents.error(place, f"{cause}.{advice}") from None
    if not contents.formats:
        raise BenchError(f"{path} holds no sentences.")
    return contents


def holds_sentences(text: str) -> bool:
    """As against the bare ids and labels of an answer file."""
    return bool(holds_records(text) or _XML.search(text) or TAG.search(text) or tables.header(text))


def _records(path: Path, text: str | None, labels: bool) -> Iterator[Record]:
    suffix = path.suffix.lower()
    if text is None and (suffix == ".ann" or path.is_dir()):
        return (Record(p.name, "brat", partial(brat.read, p, labels)) for p in brat.files(path))
    if suffix in (".xlsx", ".xls", ".ods"):
        raise BenchError(f"{path} is a workbook. Save its sheet as CSV, in UTF-8.")
    text = read_text(path) if text is None else text
    named_table = suffix in _TABLES
    if suffix in _JSON or (holds_records(text) and not named_table):
        return _json_records(path, text, labels)
    rows: Iterator[tuple[int, Callable[[], Item]]]
    if _XML.search(text) and not named_table:
        format, rows = "xml", xml.read(path, text)
    elif table := tables.find(path, text, named_table):
        format, rows = table.format, tables.read(path, text, table)
    elif TAG.search(text):
        format, rows = "semeval", semeval.read(path, text)
    else:
        lines = enumerate(text.split("\n"), 1)
        format, rows = PLAIN, ((n, partial(_plain, line)) for n, line in lines if line.strip())
    return (Record(f"line {line}", format, read) for line, read in rows)


def _json_records(path: Path, text: str, labels: bool) -> Iterator[Record]:
    for place, value in read_values(path, text):
        if not fewrel.is_grouped(value):
            format = _json_format(value)
            yield Record(place, format, partial(_from_json, value, format, labels))
            continue
        for relation, records in value.items():
            if not records:
                raise BenchError(f"{path}: {relation!r} has no instances. Fill or remove it.")
            for i, record in enumerate(records):
                read = partial(fewrel.to_example, record, relation)
                yield Record(f"at [{relation!r}][{i}]", "fewrel", read)


def _json_format(value: Any) -> str:
    if not isinstance(value, dict):
        return "rows" if isinstance(value, str) and TAG.search(value) else PLAIN
    record = _lowered(value)
    if record.keys() & triples.KEYS:
        return "triples"
    if record.keys() & {"relations", "entities"}:
        return "spert" if "tokens" in record else "doccano"
    if record.keys() & {"subj_start", "obj_start"}:
        return "tacred"
    if ends := [record[key] for key in record.keys() & {"h", "t"}]:
        return "fewrel" if isinstance(ends[0], list) else "opennre"
    return "rows" if tables.is_pair(record) else PLAIN


def _from_json(value: Any, format: str, labels: bool) -> Item:
    if isinstance(value, str):
        value = {"text": value}
    if not isinstance(value, dict):
        raise ValueError("it is not a JSON object")
    record = _lowered(value)
    for part in record.keys() & {"text", "token", "tokens"}:
        within_limit(record[part])
    if format == "rows":
        return tables.from_record(value)
    pairs = {"tacred": tacred, "fewrel": fewrel, "opennre": opennre}
    if format in pairs:
        source = SourceRecord(record | value, entity_keys=pairs[format].ENTITY_KEYS)
        return replace(pairs[format].to_example(record), source=source)

    # The text is read in the same way whatever labels come with it.
    given = {key: record[key] for key in ("text", "tokens") if key in record}
    to_document = spert.to_document if "tokens" in given else doccano.to_document
    if not labels or format == PLAIN:
        document = to_document(given)
    elif format == "triples":
        document = triples.labelled(to_document(given), record)
    elif "relations" in record:
        document = to_document(record)
    else:
        raise ValueError("it has entities and no relations; write [] if there are none")
    return replace(document, source=value)


def _lowered(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): field for key, field in record.items()}


def _plain(line: str) -> Document:
    return Document(as_text(within_limit(line)))


def _tidied(item: Item, count: int) -> Item:
    if isinstance(item, Document):
        return replace(item, id=tables.id_in(item.source) or str(count))
    name, relation = item.id or str(count), clean_label(item.relation or "") or None
    if _BREAK.search(f"{name}{relation}"):
        raise ValueError("its id or its label holds a tab or a line break")
    return Example(name, item.instance, relation, item.source, item.text)
