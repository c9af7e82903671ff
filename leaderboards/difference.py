"""The paired difference between two groups of runs; docs/comparing.md gives the method."""

from collections import defaultdict
from collections.abc import Sequence
from math import erfc, exp, inf, log, sqrt
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import brentq
lazy from scipy.special import ndtri, stdtrit

from relshot.episodes.intervals import Interval, Z
from relshot.episodes.sheets import Sheet, align_sheets

_LEAST_P = 1e-30
LEVEL = 0.05


class Difference(NamedTuple):
    value: float
    items: float
    """The variance that comes from the choice of items."""
    seeds: float
    """The variance that comes from training."""
    freedom: float
    """The degrees of freedom of `seeds`."""
    n: int
    """How many items the two share."""

    @property
    def ci(self) -> Interval:
        half = self._half(LEVEL) if self.seeds else Z * sqrt(self.items)
        return self.value - half, self.value + half

    @property
    def p(self) -> float:
        """The level at which the interval would end at zero."""
        size = abs(self.value)
        if size < 1e-9 or not self.items + self.seeds:
            return float(size < 1e-9)
        if not self.seeds:
            return erfc(size / sqrt(2 * self.items))
        if size >= self._half(_LEAST_P):
            return _LEAST_P
        return exp(brentq(lambda power: self._half(exp(power)) - size, log(_LEAST_P), 0))

    def _half(self, level: float) -> float:
        normal, student = ndtri(level / 2), stdtrit(self.freedom, level / 2)
        return sqrt(normal**2 * self.items + student**2 * self.seeds)


def by_pool(a: Sequence[Sheet], b: Sequence[Sheet]) -> list[tuple[list[Sheet], list[Sheet], int]]:
    """For each set of items that both answered: the runs of each, and how many items they share."""
    pools: dict[str, tuple[list[Sheet], list[Sheet]]] = defaultdict(lambda: ([], []))
    for side, sheets in enumerate((a, b)):
        for sheet in sheets:
            pools[sheet.pool][side].append(sheet)
    shared = []
    for first, second in pools.values():
        if first and second:
            aligned, item_count = align_sheets(first + second)
            shared.append((aligned[: len(first)], aligned[len(first) :], item_count))
    return shared


def paired(a: Sequence[Sheet], b: Sequence[Sheet], *, rough: bool = False) -> Difference:
    """`a` less `b`, which must share a pool. A `rough` one is quicker, and may be too certain."""
    shared = by_pool(a, b)
    value = items = 0.0
    spreads: list[tuple[float, int]] = []  # The variance of a mean of runs, and its freedom.
    for *sides, count in shared:
        terms = [[sheet.terms(count) for sheet in side] for side in sides]
        values = [np.array([run.value for run in side]) for side in terms]
        value += values[0].mean() - values[1].mean()
        ours, theirs = (np.mean([run.influence for run in side], 0) for side in terms)
        items += sides[0][0].variance(ours - theirs, rough=rough)
        several = [side for side in values if len(side) > 1]
        # A lone run is taken to vary as much as the runs that it is compared with.
        shares = [1 / len(side) + (len(several) == 1) for side in several]
        spreads += [(s.var(ddof=1) * k, len(s) - 1) for s, k in zip(several, shares, strict=True)]
    seeds, pools = sum(variance for variance, _ in spreads), len(shared)
    freedom = seeds**2 / sum(v**2 / free for v, free in spreads) if seeds > 1e-18 else inf
    seeds = float(seeds / pools**2) if freedom < inf else 0.0
    return Difference(
        float(value / pools), items / pools**2, seeds, freedom, sum(count for *_, count in shared)
    )


def is_significant(a: Sequence[Sheet], b: Sequence[Sheet]) -> bool:
    """Return whether `paired(a, b).p` is below `LEVEL`."""
    # The rough variance is a lower bound, so the covariance is needed only if that test passes.
    return all(paired(a, b, rough=rough).p < LEVEL for rough in (True, False))


def holm(ps: Sequence[float]) -> list[float]:
    """Adjusted so that, below a level, the chance of any false finding is at most that level."""
    order = np.argsort(ps)
    adjusted = np.maximum.accumulate(np.array(ps)[order] * np.arange(len(ps), 0, -1))
    return adjusted.clip(max=1)[order.argsort()].tolist()
