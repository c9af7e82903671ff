"""Which examples go together: in training by seeded epochs, and in evaluation by length."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from relshot.episodes.hashing import noise
from relshot.episodes.instances import Indices

_SORTED_BATCHES = 50


def under_budget(lengths: Indices, budget: int) -> Iterator[Indices]:
    """Rows of like length together, with at most `budget` tokens once they are padded."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        rows = max(1, budget // lengths[order[0]])
        yield order[:rows]
        order = order[rows:]


def in_batches[Item, Answer](
    answer: Callable[[list[Item]], Iterable[Answer]],
    items: Sequence[Item],
    lengths: Indices,
    budget: int,
) -> list[Answer]:
    """The answer to each item, in order, from batches under the budget."""
    answers: dict[int, Answer] = {}
    for rows in under_budget(lengths, budget):
        answers.update(zip(rows.tolist(), answer([items[i] for i in rows]), strict=True))
    return [answers[i] for i in range(len(items))]


def batches_per_epoch(examples: int, size: int) -> int:
    return -(-examples // size)


def epoch(lengths: Indices, size: int, by_length: bool, seed: int, number: int) -> list[Indices]:
    """Every example once, in batches of up to `size`: a pure function of the arguments."""

    def shuffled(items: ArrayLike, purpose: int) -> Indices:
        return np.argsort(noise(seed, number, purpose, items))

    order = shuffled(np.arange(len(lengths)), 0)
    if by_length:  # Sorted within stretches only, so that batch mates change between epochs.
        stretch = np.arange(len(order)) // (size * _SORTED_BATCHES)
        order = order[np.lexsort((lengths[order], stretch))]
    batches = np.array_split(order, batches_per_epoch(len(order), size))
    return [batches[i] for i in shuffled(np.arange(len(batches)), 1)]
