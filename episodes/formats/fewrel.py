"""FewRel's records, grouped by relation or in a bare list, and its files of answers."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypedDict

from pydantic import Field, StrictInt, TypeAdapter

from relshot.episodes.extras import SourceRecord
from relshot.episodes.files import read_json, write_text
from relshot.episodes.formats.json_lines import String
from relshot.episodes.instances import Example, Instance, Span
from relshot.episodes.text import TextTokens, aligned

RECORD = '{"tokens": [...], "h": [name, id, [[token indices], ...]], "t": ...}'
ENTITY_KEYS = "h", "t"

Mention = Annotated[list[StrictInt], Field(min_length=1)]
Entity = tuple[Any, Any, Annotated[list[Mention], Field(min_length=1)]]


class _Record(TypedDict):
    tokens: list[String]
    h: Entity
    t: Entity


_RECORD = TypeAdapter(_Record)


def is_grouped(value: Any) -> bool:
    """Whether it maps relations to lists of records. Every other format has a text at the top."""
    if not isinstance(value, dict) or not all(isinstance(part, list) for part in value.values()):
        return False
    return bool(value) and not any(part and isinstance(part[0], str) for part in value.values())


def to_instance(value: Any) -> Instance:
    """An entity is its first mention, as in the official toolkit."""
    record = _RECORD.validate_python(value)
    tokens, mentions = tuple(record["tokens"]), (record["h"][2][0], record["t"][2][0])
    head, tail = (Span(min(mention), max(mention) + 1) for mention in mentions)
    for role, (start, end), mention in zip(("head", "tail"), (head, tail), mentions, strict=True):
        if start < 0 or end > len(tokens):
            raise ValueError(
                f"the {role} is at {mention}, outside the {len(tokens)} tokens (counted from 0)"
            )
    if isinstance(text := value.get("text"), str):
        with suppress(ValueError):  # A `text` that does not consist of the tokens is a plain field.
            if not text[aligned(tokens, text).words[-1].end :].strip():
                tokens = TextTokens.from_text(tokens, text)
    return Instance(tokens, head, tail)


def to_example(value: Any, relation: str | None = None) -> Example:
    instance, own = to_instance(value), value.get("relation")
    source = SourceRecord(value, entity_keys=ENTITY_KEYS)
    return Example("", instance, relation or (own if isinstance(own, str) else None), source)


def to_record(example: Example) -> dict[str, Any]:
    """With its entities as its file had them, if that was in this format."""
    tokens, head, tail, extra = example.instance
    ends = {
        key: own
        if isinstance(own := example.source.get(key), list)
        else [" ".join(tokens[slice(*span)]), "", [list(range(*span))]]
        for key, span in (("h", head), ("t", tail))
    }
    running_text = {"text": tokens.text} if isinstance(tokens, TextTokens) else {}
    return {"tokens": tokens, **ends, **running_text, **extra}


def read_answers(path: Path) -> list[int]:
    return read_json(path, list[StrictInt], "one flat list of class positions, counted from 0")


def write_answers(answers: list[int], path: Path) -> None:
    write_text(path, json.dumps(answers) + "\n")
