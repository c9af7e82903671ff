"""The sheet of a few-shot run. It lists no gold: the sampler draws the episodes again."""

from collections import Counter
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from relshot.episodes.accuracy import Layout, accuracy
from relshot.episodes.instances import Flags, Floats, Indices
from relshot.episodes.sampler import MAX_SLOTS, draw_answers, draw_episodes
from relshot.episodes.shapes import NONE, OTHER_ANSWERS
from relshot.episodes.sharing import Sharing
from relshot.episodes.sheets.base import MAX_ITEMS, Confusion, Sheet, Terms, from_digits
from relshot.episodes.task import Score


class EpisodeSheet(Sheet):
    answered = {"n", "predicted"}

    kind: Literal["few-shot"] = "few-shot"
    ways: int = Field(ge=2)
    shots: int = Field(ge=1)
    none: float = Field(0, ge=0, lt=100)
    seed: int = Field(ge=0, le=2**32)
    relations: dict[str, PositiveInt]
    """How many instances each has."""
    nulls: int = Field(0, ge=0, le=MAX_ITEMS)
    twins: str
    """The groups of instances that have one sentence, such as `3 17,40 41`."""
    predicted: str
    """Class positions. The number of ways stands for no answer, and the next for "none"."""

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        sizes = self.relations.values()
        if len(sizes) < self.ways + bool(self.none and not self.nulls) or min(sizes) <= self.shots:
            raise ValueError("its relations are too few or too small for its episodes")
        if sum(sizes) > MAX_ITEMS or self.n * self.ways * (self.shots + 1) > MAX_SLOTS:
            raise ValueError("its episodes are past the limit of size")
        if not self.none and (self._choices() == NONE).any():
            raise ValueError("it answers none-of-the-above, which its task does not have")
        return self

    def score(self) -> Score:
        answers = self._answers(self.n)[1]
        return accuracy(self._choices(), answers, self._layout(self.n), bool(self.none))

    def terms(self, count: int) -> Terms:
        points = 100 * self._correct(count).astype(np.float64)
        return Terms(float(points.mean()), points / count)

    def variance(self, influence: Floats, *, rough: bool = False) -> float:
        """Not centred, as in McNemar's test, so that a few episodes cannot look certain."""
        independent = float((influence**2).sum())
        if rough or not independent:
            return independent
        return independent + _sharing(_ByPool(self), len(influence)).covariance(influence)

    def by_relation(self, count: int) -> dict[str, tuple[float, int]]:
        relation = self._relations(self._answers(count)[1])
        right, asked = np.bincount(relation, self._correct(count)), np.bincount(relation)
        names = self._names()
        return {names[i]: (100 * right[i] / asked[i], int(asked[i])) for i in asked.nonzero()[0]}

    def confusion(self) -> Confusion:
        names = np.array(self._names(), object)
        sides = self._answers(self.n)[1], self._choices()
        return Counter(zip(*(names[self._relations(side)] for side in sides), strict=True))

    def _names(self) -> list[str]:
        return [*sorted(self.relations), *OTHER_ANSWERS]

    def _relations(self, positions: Indices) -> Indices:
        """Which of `_names` the first episodes have at these positions."""
        classes = self._answers(len(positions))[0][np.arange(len(positions)), positions]
        return np.where(positions < 0, len(self._names()) + positions, classes)

    def _choices(self) -> Indices:
        numbers = from_digits(self.predicted, self.n, self.ways + 2)
        return np.where(numbers < self.ways, numbers, numbers - self.ways - 2)

    def _correct(self, count: int) -> Flags:
        return self._choices()[:count] == self._answers(count)[1]

    def _answers(self, count: int) -> tuple[Indices, Indices]:
        return _answers(_ByPool(self), count)

    def _sizes(self) -> Indices:
        return np.array([self.relations[name] for name in sorted(self.relations)])

    def _layout(self, count: int) -> Layout:
        sizes = self._sizes()
        support, query = draw_episodes(
            sizes, self.ways, self.shots, count, self.seed, self.none, self.nulls
        )
        sentence = np.arange(sizes.sum() + self.nulls)
        for group in filter(None, self.twins.split(",")):
            members = [int(member) for member in group.split()]
            sentence[members] = members[0]
        return Layout(self._answers(count)[0], sentence[support], sentence[query])


class _ByPool:
    """A sheet as a cache's key, so that a board draws its episodes once."""

    def __init__(self, sheet: EpisodeSheet) -> None:
        self.sheet = sheet

    def __hash__(self) -> int:
        return hash(self.sheet.pool)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByPool) and self.sheet.pool == other.sheet.pool


@lru_cache(8)
def _answers(key: _ByPool, count: int) -> tuple[Indices, Indices]:
    sheet = key.sheet
    return draw_answers(sheet._sizes(), sheet.ways, count, sheet.seed, sheet.none, sheet.nulls)


@lru_cache(4)
def _sharing(key: _ByPool, count: int) -> Sharing:
    return Sharing(key.sheet._answers(count)[1], *key.sheet._layout(count))
