"""What every sheet offers, and what those that are scored by F1 share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from relshot.episodes.hashing import fingerprint, noise
from relshot.episodes.instances import Floats, Indices
from relshot.episodes.items import Item
from relshot.episodes.tally import Tally
from relshot.episodes.task import Score

MAX_ITEMS = 20_000_000

Confusion = Counter[tuple[str, str]]
"""How often each gold label met each predicted one."""


class Terms(NamedTuple):
    value: float
    influence: Floats
    """What each episode or sentence adds to the value. Sheets of one pool have the same ones."""


class Sheet(BaseModel, ABC):
    """A `count` is the number of items that `align_sheets` returned with the sheet, or its `n`."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    answered: ClassVar[set[str]]
    """The fields that are the run's own. The others describe the items and their gold."""

    items: str
    """The fingerprint of the split, or of the corpus that episodes are drawn from."""
    n: int = Field(ge=1, le=MAX_ITEMS)

    @cached_property
    def pool(self) -> str:
        """Equal for sheets of the same items, or of longer and shorter samples of them."""
        return fingerprint(self.model_dump_json(exclude=self.answered, exclude_defaults=True))

    @abstractmethod
    def score(self) -> Score: ...

    @abstractmethod
    def terms(self, count: int) -> Terms: ...

    @abstractmethod
    def variance(self, influence: Floats, *, rough: bool = False) -> float:
        """Of a difference between runs, given that of their influences. `rough` may be too low."""

    @abstractmethod
    def by_relation(self, count: int) -> dict[str, tuple[float, int]]:
        """Each relation's score, and how often the gold has it."""

    @abstractmethod
    def confusion(self) -> Confusion: ...


class F1Sheet(Sheet):
    """Items stand in the order of their text, whatever the order of their file."""

    repeats: str
    """The items that have the text of the one before them."""

    @abstractmethod
    def tally(self) -> Tally: ...

    @property
    @abstractmethod
    def macro(self) -> bool: ...

    @abstractmethod
    def compute_strata(self) -> Indices:
        """Return a non-negative number for each item that identifies its gold class."""

    @abstractmethod
    def select_items(self, indices: Indices) -> Self:
        """Return the sheet of the items at `indices`, which must be in ascending order."""

    def draw_sample(self, count: int, seed: int) -> Indices:
        """Return the ascending indices of a stratified sample of `count` items.

        The sample depends only on the gold and `seed`, and contains every smaller sample. Stored
        sheets are scored by drawing it again, so the algorithm must not change.
        """
        strata = self.compute_strata()
        sizes = np.bincount(strata)
        shuffled = np.lexsort((noise(seed, 0, np.arange(self.n)), strata))
        strata = strata[shuffled]
        ranks = np.arange(self.n) - (sizes.cumsum() - sizes)[strata]
        # Each stratum is spread evenly over [0, 1) from a random offset. Every prefix of the
        # merged order then holds each stratum in proportion to its size.
        offsets = (noise(seed, 1, strata) >> 40) / 2**24
        order = np.argsort((ranks + offsets) / sizes[strata], kind="stable")
        return np.sort(shuffled[order[:count]])

    def _select_common_fields(self, indices: Indices) -> dict[str, Any]:
        return {
            "items": fingerprint(self.items, indices),
            "n": len(indices),
            "repeats": repeats(self.unit[indices].tolist()),
        }

    @model_validator(mode="after")
    def _repeats_are_items(self) -> Self:
        if not all(0 < int(item) < self.n for item in self.repeats.split()):
            raise ValueError(f"its repeats are not among its {self.n} items")
        return self

    @property
    def unit(self) -> Indices:
        """Each item's sentence, counted from 0."""
        new = np.ones(self.n, np.int64)
        new[[0, *map(int, self.repeats.split())]] = 0
        return new.cumsum()

    def terms(self, count: int) -> Terms:
        tally = self.tally()
        return Terms(tally.counts().value(self.macro), -tally.without_each(self.macro, self.unit))

    def variance(self, influence: Floats, *, rough: bool = False) -> float:
        """The jackknife's."""
        return float((len(influence) - 1) * influence.var())

    def by_relation(self, count: int) -> dict[str, tuple[float, int]]:
        return {name: (row["f1"], row["gold"]) for name, row in self.tally().by_class().items()}


def text_order(items: Sequence[Item]) -> list[int]:
    return sorted(range(len(items)), key=lambda i: (items[i].sentence, items[i].digest))


def repeats(sentences: Sequence[object]) -> str:
    return " ".join(str(i) for i in range(1, len(sentences)) if sentences[i] == sentences[i - 1])


def as_digits(numbers: Sequence[int] | Indices) -> str:
    """The numbers end to end, each as wide as the largest."""
    column = np.asarray(numbers, np.int64)[:, None]
    powers = 10 ** np.arange(len(str(column.max())))[::-1]
    return (column // powers % 10 + ord("0")).astype(np.uint8).tobytes().decode()


def from_digits(digits: str, count: int, below: int) -> Indices:
    """Raises a `ValueError` unless they are that many numbers, each `below` the limit."""
    width, spare = divmod(len(digits), count)
    table = np.frombuffer(digits.encode(), np.uint8) - ord("0")
    if spare or not 0 < width < 10 or table.max() > 9:
        raise ValueError(f"its digits are not {count:,} numbers")
    numbers = table[::width].astype(np.int64)
    for place in range(1, width):
        numbers = 10 * numbers + table[place::width]
    if numbers.max() >= below:
        raise ValueError(f"it has the answer {numbers.max()}, and only {below} choices")
    return numbers
