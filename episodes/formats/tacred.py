"""TACRED's JSON. An entity's end is its last token, and brackets are spelt as in the Treebank."""

from typing import Any

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StrictInt

from relshot.episodes.formats.json_lines import String
from relshot.episodes.instances import Example, Instance, Span

_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
ENTITY_KEYS = "subj_start", "subj_end", "obj_start", "obj_end"


class _Record(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    token: list[String] = Field(validation_alias=AliasChoices("token", "tokens"))
    subj_start: StrictInt
    subj_end: StrictInt
    obj_start: StrictInt
    obj_end: StrictInt
    relation: String | None = None
    id: String | None = None


def to_example(value: Any) -> Example:
    record = _Record.model_validate(value)
    tokens = tuple(_BRACKETS.get(token, token) for token in record.token)
    head = Span(record.subj_start, record.subj_end + 1)
    tail = Span(record.obj_start, record.obj_end + 1)
    for role, (start, end) in (("subj", head), ("obj", tail)):
        if not 0 <= start < end <= len(tokens):
            raise ValueError(
                f"{role} is at tokens {start} to {end - 1}, which is no part of its {len(tokens)} "
                "tokens; positions count from 0, and include the end"
            )
    return Example(record.id or "", Instance(tokens, head, tail), record.relation)
