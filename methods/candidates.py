"""Array work on the candidates of a whole batch, each of which belongs to a row."""

from typing import Any

import numpy as np

from relshot.episodes.instances import Indices

RARE = -4.0
"""The initial bias of a logit that is seldom positive."""
MAX_LINKS = 500
"""The most relations that one passage may yield."""


def best_of_rows(rows: Indices, scores: Any, limit: int) -> Indices:
    """The positions of each row's `limit` highest scores, by row."""
    order = np.lexsort((-scores, rows))
    rank = np.arange(len(order)) - np.searchsorted(rows[order], rows[order])
    return order[rank < limit]


def crossed(left: Indices, right: Indices) -> tuple[Indices, Indices]:
    """The positions of every pair of equal keys, one from each array. `right` is sorted."""
    first = np.searchsorted(right, left)
    return ranges(first, np.searchsorted(right, left, "right") - first)


def ranges(starts: Indices, counts: Indices) -> tuple[Indices, Indices]:
    """The members of all these ranges: which range each is of, and its value."""
    owner = np.arange(len(starts)).repeat(counts)
    return owner, np.arange(len(owner)) + (starts - counts.cumsum() + counts)[owner]
