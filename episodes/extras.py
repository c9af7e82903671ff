"""Further fields of a user's records, which reach a method only if they are asked for by name."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator

from relshot.episodes.settings import CommaList

_GOLD = {"relation", "relations", "label", "labels", "entities", "triple_list", "spo_list"}


class Extra(dict[str, Any]):
    """The fields by name. An input that holds them can still be a cache's key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return 0


NO_EXTRA = Extra()


class SourceRecord(dict[str, Any]):
    """A labeled pair as its file had it, with the keys from which the reader took its gold.

    Args:
        label_keys: The keys of its label, apart from those that are gold in every format.
        entity_keys: The keys that identify its entities, which are gold in extraction.
    """

    def __init__(
        self,
        record: Mapping[str, Any],
        *,
        label_keys: Collection[str] = (),
        entity_keys: Collection[str] = (),
    ) -> None:
        super().__init__(record)
        self.label_keys, self.entity_keys = label_keys, entity_keys


def _reject_gold_fields(fields: Sequence[str], gold_keys: Collection[str]) -> None:
    gold_names = {key.strip().lower() for key in gold_keys}
    for name in fields:
        if name.strip().lower() in gold_names:
            raise ValueError(f"{name} holds the gold, which no method may see")


def _validate_fields(fields: tuple[str, ...]) -> tuple[str, ...]:
    _reject_gold_fields(fields, _GOLD)
    return fields


Fields = Annotated[tuple[str, ...], CommaList, AfterValidator(_validate_fields)]


def pick(record: Mapping[str, Any], fields: Sequence[str], *, hide_entities: bool = False) -> Extra:
    """Return those `fields` of `record`.

    Raises:
        ValueError: If `record` lacks a field, or the field holds its label or, with
            `hide_entities`, its entities.
    """
    if isinstance(record, SourceRecord):
        _reject_gold_fields(fields, record.label_keys)
        if hide_entities:
            _reject_gold_fields(fields, record.entity_keys)
    for name in fields:
        if name not in record:
            raise ValueError(f"it has no field {name!r}, which the method reads (data.fields)")
    return Extra({name: record[name] for name in fields}) if fields else NO_EXTRA
