"""What is done alike with labelled sentences and with documents."""

from collections.abc import Sequence
from typing import Protocol, Self

import numpy as np

from relshot.episodes.errors import BenchError
from relshot.episodes.extras import Extra
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Indices


class Item(Protocol):
    """A labelled sentence or document."""

    @property
    def sentence(self) -> str:
        """Its text, without case or spacing."""

    @property
    def labels(self) -> frozenset[str]:
        """The relations that it holds."""

    @property
    def digest(self) -> int:
        """A hash of its input and its gold."""

    @property
    def extra(self) -> Extra: ...

    def with_fields(self, fields: Sequence[str]) -> Self:
        """With those fields of its record as its input's `extra`."""


def with_fields[T: Item](items: Sequence[T], fields: Sequence[str], source: object) -> list[T]:
    kept = []
    for number, item in enumerate(items, 1):
        try:
            kept.append(item.with_fields(fields) if fields else item)
        except ValueError as error:
            raise BenchError(f"{source}, record {number}: {error}.") from None
    return kept


def blocks_by_length(lengths: Sequence[int], size: int) -> list[Indices]:
    """Items of like length stay together, to spare padding."""
    return np.array_split(np.argsort(lengths, kind="stable"), -(-len(lengths) // size))


def content_fingerprint(items: Sequence[Item]) -> str:
    """The same for these items in any order."""
    return fingerprint(np.sort(np.array([item.digest for item in items], np.uint64)))


def labels_of(items: Sequence[Item]) -> set[str]:
    return {label for item in items for label in item.labels}
