"""OpenNRE's JSON Lines. Positions count tokens where a record has `token`, else characters."""

from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictInt

from relshot.episodes.formats.json_lines import String
from relshot.episodes.instances import Example, Instance, Span, squeezed
from relshot.episodes.text import at_offsets

EXPECTED = 'Expected {"token": [...], "h": {"pos": [start, end]}, "t": ..., "relation": ...}'
ENTITY_KEYS = "h", "t"


class _Entity(BaseModel):
    pos: tuple[StrictInt, StrictInt]
    name: String | None = None


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    token: list[String] | None = Field(None, validation_alias=AliasChoices("token", "tokens"))
    text: String | None = None
    h: _Entity
    t: _Entity
    relation: String | None = None
    id: String | None = None


def to_example(value: Any) -> Example:
    record = _Record.model_validate(value)
    text = None if record.token else record.text
    return Example(record.id or "", _instance(record), record.relation, text=text)


def _instance(record: _Record) -> Instance:
    units = record.token or record.text
    if not units:
        raise ValueError("it has neither `token` nor `text`")
    for role, entity in (("h", record.h), ("t", record.t)):
        start, end = entity.pos
        if not 0 <= start < end <= len(units):
            raise ValueError(f"{role} is at [{start}, {end}), which is no part of 0–{len(units)}")
        found = units[start:end]
        if entity.name and squeezed(found) != squeezed(entity.name):
            raise ValueError(
                f"{role} is named {entity.name!r}, but [{start}, {end}) holds {found!r:.80}; "
                "positions count from 0, and leave out the end"
            )
    spans = Span(*record.h.pos), Span(*record.t.pos)
    return at_offsets(units, *spans) if isinstance(units, str) else Instance(tuple(units), *spans)
