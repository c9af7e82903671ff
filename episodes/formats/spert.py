"""SpERT's JSON: tokens, entities as token ranges, and relations between those entities."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, StrictInt, ValidationError

from relshot.episodes.documents import UNTYPED, Document, Relation
from relshot.episodes.files import read_json
from relshot.episodes.formats.json_lines import String
from relshot.episodes.text import aligned, as_text


class _Entity(BaseModel):
    type: String = Field(UNTYPED, validation_alias=AliasChoices("type", "label"))
    start: StrictInt
    end: StrictInt


class _Relation(BaseModel):
    type: String
    head: StrictInt
    tail: StrictInt


class _Record(BaseModel):
    tokens: list[String] | String
    text: String | None = None
    entities: list[_Entity] = []
    relations: list[_Relation] = []


class _Type(BaseModel):
    symmetric: bool = False


class _Types(BaseModel):
    relations: dict[str, _Type]


def to_document(value: Any) -> Document:
    """A string's tokens are its characters, and its words are those of any running text."""
    record = _Record.model_validate(value)
    tokens, listed = record.tokens, isinstance(record.tokens, list)
    text = aligned(tokens, record.text) if isinstance(tokens, list) else as_text(tokens)
    blank, entities = Document(text), []
    for i, entity in enumerate(record.entities):
        start, end = entity.start, entity.end
        if not 0 <= start < end <= len(tokens):
            raise ValueError(
                f"entity {i} is at [{start}, {end}), which is no part of its {len(tokens)} tokens"
            )
        if listed:
            start, end = text.words[start].start, text.words[end - 1].end
        entities.append(blank.mention(start, end, entity.type))
    for i, relation in enumerate(record.relations):
        if not all(0 <= end < len(entities) for end in (relation.head, relation.tail)):
            raise ValueError(f"relation {i} points outside its {len(entities)} entities")
    relations = [Relation(entities[r.head], r.type, entities[r.tail]) for r in record.relations]
    return Document(blank.text, tuple(entities), tuple(relations), tokenised=listed)


def to_record(document: Document) -> dict[str, Any]:
    """Tokens are a string, so offsets count characters, unless the text came as fitting tokens."""
    string, words, _ = document.text
    spans = [entity.span for entity in document.entities if entity.span]
    tokens: Sequence[str] = [string[start:end] for start, end in words]
    first = {word.start: i for i, word in enumerate(words)}
    after = {word.end: i + 1 for i, word in enumerate(words)}
    if not document.tokenised or not all(s in first and e in after for s, e in spans):
        tokens = string
        first = after = {offset: offset for span in spans for offset in span}
    number = {entity: i for i, entity in enumerate(document.entities)}
    return {
        "tokens": tokens,
        "entities": [
            {"type": e.type, "start": first[e.span.start], "end": after[e.span.end]}
            for e in document.entities
            if e.span
        ],
        "relations": [
            {"type": type, "head": number[head], "tail": number[tail]}
            for head, type, tail in document.relations
        ],
    }


def read_symmetric(path: Path) -> tuple[str, ...]:
    """The symmetric relations of a types file. A file of another shape has none."""
    content = read_json(path, object, "SpERT's types file")
    try:
        types = _Types.model_validate(content).relations
    except ValidationError:
        return ()
    return tuple(sorted(name for name, type in types.items() if type.symmetric))
