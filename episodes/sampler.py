"""N-way K-shot episodes. Episode i is a pure function of the corpus, N, K, the seed and i."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import fingerprint, noise
from relshot.episodes.instances import Corpus, Flags, Indices, Instance
from relshot.episodes.shapes import position

# Each use of random numbers has a stream of its own. The values are part of every published score.
_CLASSES, _INSTANCES, _ORDER, _NONE, _NULL = range(5)

MAX_SLOTS = 100_000_000
"""The most sentences that the episodes of one evaluation may hold, repeats included."""


@dataclass(frozen=True)
class Episodes:
    """What a method sees: one query and its support set per episode, and no label."""

    instances: Sequence[Instance]
    support: Indices  # [episodes, ways, shots], into `instances`
    query: Indices  # [episodes]
    descriptions: NDArray[Any] | None = None
    """[episodes, ways]: each class's `Description`, for a method that has asked for them."""
    none: bool = False
    """Whether to give a last score, for none-of-the-above."""

    def __len__(self) -> int:
        return len(self.query)

    @cached_property
    def used(self) -> Indices:
        """The instances that these episodes hold, as sorted indices."""
        return np.union1d(self.support, self.query)

    def compact(self) -> Episodes:
        """The same episodes, without the instances that none of them holds."""
        support, query = (np.searchsorted(self.used, part) for part in (self.support, self.query))
        instances = [self.instances[i] for i in self.used]
        return replace(self, instances=instances, support=support, query=query)

    def __getitem__(self, items: Indices) -> Episodes:
        about = None if self.descriptions is None else self.descriptions[items]
        return replace(
            self, support=self.support[items], query=self.query[items], descriptions=about
        )


@dataclass(frozen=True)
class Sample:
    """Episodes with their labels: for scoring, and for training."""

    corpus: Corpus
    support: Indices  # [episodes, ways, shots], into the corpus
    query: Indices  # [episodes]

    def __len__(self) -> int:
        return len(self.query)

    @property
    def episodes(self) -> Episodes:
        about = None if (known := self.corpus.descriptions) is None else known[self.classes]
        return Episodes(self.corpus.instances, self.support, self.query, about)

    @cached_property
    def classes(self) -> Indices:
        """[episodes, ways]: the relation at each position."""
        return self.corpus.labels[self.support[:, :, 0]]

    @cached_property
    def answers(self) -> Indices:
        """[episodes]: the position of the query's relation, or `NONE`."""
        return position(self.classes == self.corpus.labels[self.query, None])

    @cached_property
    def fingerprint(self) -> str:
        digests = self.corpus.digests
        return fingerprint(digests[self.support], digests[self.query], self.answers)


def sample_episodes(
    corpus: Corpus, ways: int, shots: int, count: int, seed: int, none: float = 0
) -> Sample:
    """The first `count` evaluation episodes.

    In `none` percent, the query is a null instance; or, if there are none, its class is replaced.

    Episode i has the same query in every setting, and its support set in a smaller setting is
    part of that in a larger one.
    """
    _check_size(corpus, ways, shots + 1, bool(none and not corpus.nulls))
    support, query = draw_episodes(corpus.sizes, ways, shots, count, seed, none, corpus.nulls)
    return Sample(corpus, corpus.by_relation[support], corpus.by_relation[query])


def draw_episodes(
    sizes: Indices, ways: int, shots: int, count: int, seed: int, none: float = 0, nulls: int = 0
) -> tuple[Indices, Indices]:
    """Their support and queries, as positions in the relations' instances laid end to end.

    These need the relations' `sizes` alone, so they can be drawn again without the text.
    """
    numbers = np.arange(count)
    grid = _draw_grid(sizes, ways + bool(none and not nulls), shots + 1, numbers, seed)
    lacking, query = _lacking(numbers, seed, none), grid[:, 0, 0]
    if nulls:
        null = (noise(seed, _NULL, numbers) % np.uint64(nulls)).astype(np.int64)
        query = np.where(lacking, sizes.sum() + null, query)
    return _shown(grid[:, :, 1:], ways, seed, lacking), query


def draw_answers(
    sizes: Indices, ways: int, count: int, seed: int, none: float = 0, nulls: int = 0
) -> tuple[Indices, Indices]:
    """Their relations [episodes, ways] and right positions, for much less work."""
    numbers = np.arange(count)
    classes = _draw_classes(sizes, ways + bool(none and not nulls), numbers, seed)
    lacking = _lacking(numbers, seed, none)
    shown = _shown(classes[..., None], ways, seed, lacking)[..., 0]
    return shown, position((shown == classes[:, :1]) & ~lacking[:, None])


def _lacking(numbers: Indices, seed: int, none: float) -> Flags:
    return noise(seed, _NONE, numbers) % np.uint64(100_000) < round(1000 * none)


def _shown(drawn: Indices, ways: int, seed: int, lacking: Flags) -> Indices:
    """The first class that was drawn is the query's. A spare one, the last, may take its place."""
    kept = drawn[:, :ways].copy()
    if drawn.shape[1] > ways:
        kept[lacking, 0] = drawn[lacking, -1]
    return _shuffled(kept, noise(seed, _ORDER, np.arange(len(drawn))))


def sample_batch(
    corpus: Corpus,
    *,
    episodes: int,
    ways: int,
    shots: int,
    queries: int,
    rotate: bool,
    seed: int,
    index: int,
) -> Sample:
    """Training batch `index`: `episodes` support sets, each repeated for its `queries` queries.

    The queries are dealt to the classes in turn. With `rotate`, every instance drawn for a class
    takes each role in turn, which gives more queries for the same encoding work.
    """
    numbers = index * episodes + np.arange(episodes)
    per_class = -(-queries // ways)
    _check_size(corpus, ways, per_class + shots)
    grid = corpus.by_relation[_draw_grid(corpus.sizes, ways, per_class + shots, numbers, seed)]
    if rotate:
        grid = np.concatenate([np.roll(grid, turn, axis=2) for turn in range(per_class + shots)])
    rank, owner = np.divmod(np.arange(queries), ways)
    query = grid[:, owner, rank].ravel()
    support = grid[:, :, per_class:].repeat(queries, axis=0)
    keys = noise(seed, _ORDER, index, np.arange(len(query)))
    return Sample(corpus, _shuffled(support, keys), query)


def _check_size(corpus: Corpus, ways: int, each: int, none: bool = False) -> None:
    if len(corpus.relations) < ways + none:
        spare = ", one of them for none-of-the-above" * none
        raise BenchError(
            f"{corpus.name} has {len(corpus.relations)} relations, and {ways}-way episodes need "
            f"{ways + none}{spare}. Use fewer ways, or more relations."
        )
    if corpus.sizes.min() < each:
        raise BenchError(
            f"Relation {corpus.relations[corpus.sizes.argmin()]!r} of {corpus.name} has "
            f"{corpus.sizes.min()} distinct instances, and these episodes need {each} (the shots "
            f"and the query). Use fewer shots, or leave it out: --set data.min_size={each}."
        )


def _draw_grid(sizes: Indices, ways: int, each: int, numbers: Indices, seed: int) -> Indices:
    """[episodes, ways, each]: distinct instances of distinct relations."""
    classes = _draw_classes(sizes, ways, numbers, seed)
    keys = noise(seed, _INSTANCES, numbers[:, None], np.arange(ways))
    return (sizes.cumsum() - sizes)[classes][..., None] + _draw_distinct(keys, sizes[classes], each)


def _draw_classes(sizes: Indices, ways: int, numbers: Indices, seed: int) -> Indices:
    return _draw_distinct(noise(seed, _CLASSES, numbers), np.array(len(sizes)), ways)


def _draw_distinct(keys: NDArray[np.uint64], sizes: Indices, count: int) -> Indices:
    """[*keys.shape, count] numbers below `sizes`, without replacement. More draws only append."""
    draws = [
        (noise(keys, turn) % (sizes - turn).astype(np.uint64)).astype(np.int64)
        for turn in range(count)
    ]
    # Each draw is a rank among the numbers left at its turn: a Lehmer code, decoded from the end.
    drawn = np.stack(draws)
    for turn in reversed(range(count - 1)):
        drawn[turn + 1 :] += drawn[turn + 1 :] >= drawn[turn]
    return np.moveaxis(drawn, 0, -1)


def _shuffled(support: Indices, keys: NDArray[np.uint64]) -> Indices:
    order = noise(keys[:, None], np.arange(support.shape[1])).argsort(axis=1, kind="stable")
    return np.take_along_axis(support, order[:, :, None], axis=1)
