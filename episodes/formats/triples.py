"""Triples: {"text": ..., "triple_list": [[subject, relation, object]]}, and its relatives."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    StrictInt,
    StringConstraints,
    model_validator,
)

from relshot.episodes.documents import UNTYPED, Document, Mention, Relation, ends_of

KEYS = ("triple_list", "spo_list")
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Part(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class _Entity(_Part):
    name: _Name = Field(validation_alias=AliasChoices("name", "@value"))
    pos: tuple[StrictInt, StrictInt] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"name": value}


class _Triple(_Part):
    head: _Entity = Field(validation_alias=AliasChoices("subject", "h"))
    relation: _Name = Field(validation_alias=AliasChoices("predicate", "relation"))
    tail: _Entity = Field(validation_alias=AliasChoices("object", "t"))

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        if isinstance(value, list) and len(value) != 3:
            raise ValueError("a triple is [subject, relation, object]")
        keys = "subject", "predicate", "object"
        return dict(zip(keys, value, strict=True)) if isinstance(value, list) else value


class _Record(_Part):
    triples: list[_Triple] = Field(validation_alias=AliasChoices(*KEYS))


def labelled(blank: Document, value: Any) -> Document:
    """The document with the triples of that record."""

    def mention(entity: _Entity) -> Mention:
        if not entity.pos:
            return Mention(entity.name)
        found = blank.mention(*entity.pos, UNTYPED)
        if found.text != entity.name or min(entity.pos) < 0:
            raise ValueError(f"{entity.name!r} is not at {list(entity.pos)}: {found.text!r:.80} is")
        return found

    triples = _Record.model_validate(value).triples
    relations = tuple(Relation(mention(t.head), t.relation, mention(t.tail)) for t in triples)
    placed = tuple(end for end in ends_of(relations) if end.span)
    return replace(blank, entities=placed, relations=relations)


def to_record(document: Document) -> dict[str, Any]:
    triples = [[head.text, type, tail.text] for head, type, tail in document.as_triples().relations]
    return {"text": document.text.string, "triple_list": triples}
