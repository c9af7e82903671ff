"""95% intervals in percent: for an accuracy over episodes, an F1, and a mean of runs."""

from collections.abc import Callable, Sequence

import numpy as np
lazy from scipy.special import stdtrit

from relshot.episodes.hashing import noise
from relshot.episodes.instances import Flags, Indices
from relshot.episodes.sharing import Sharing

Interval = tuple[float, float]

Z = 1.959963984540054
RESAMPLES = 1000


def episode_interval(correct: Flags) -> Interval:
    """The usual mean ± 1.96 SE, which takes episodes to be independent."""
    mean = correct.mean()
    return _around(100 * mean, 100 * Z * np.sqrt(mean * (1 - mean) / len(correct)))


def sentence_interval(
    correct: Flags, answers: Indices, classes: Indices, support: Indices, query: Indices
) -> Interval:
    """An interval for new sentences of the same relations; docs/protocol.md derives it."""
    count, mean = len(correct), correct.mean()
    independent = count * mean * (1 - mean)
    if independent == 0:  # No spread to measure: count each distinct query once.
        return _wilson(mean, len(np.unique(query)))
    shared = Sharing(answers, classes, support, query).covariance(correct.astype(float))
    return _wilson(mean, count * independent / (independent + shared))


def bootstrap_interval(statistic: Callable[[Indices], float], units: int) -> Interval:
    """The percentile interval of `statistic`, which takes how often each unit was drawn."""
    value, slots = statistic(np.ones(units, np.int64)), noise(np.arange(units))
    draws = (
        (noise(slots + number) % np.uint64(units)).astype(np.int64) for number in range(RESAMPLES)
    )
    values = [statistic(np.bincount(drawn, minlength=units)) for drawn in draws]
    low, high = np.percentile(values, [2.5, 97.5]).tolist()
    if low == high:  # No spread to measure, as when every answer is right.
        return _wilson(value / 100, units)
    return min(low, value), max(high, value)


def mean_interval(
    values: Sequence[float], intervals: Sequence[Interval], item_sets: int = 1
) -> Interval:
    """For the mean of runs on that many disjoint sets of items: their noise, plus the spread."""
    runs = len(values)
    items = np.mean([((high - low) / 2) ** 2 for low, high in intervals]) / item_sets
    spread = stdtrit(runs - 1, 0.975) ** 2 * np.var(values, ddof=1) / runs
    return _around(float(np.mean(values)), np.sqrt(items + spread))


def _wilson(mean: float, trials: float) -> Interval:
    pull = Z**2 / trials
    half = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    low, high = _around(100 * (mean + pull / 2) / (1 + pull), 100 * half)
    return min(low, float(100 * mean)), max(high, float(100 * mean))  # Rounding, at 0 and 100.


def _around(centre: float, half: float) -> Interval:
    return max(float(centre - half), 0.0), min(float(centre + half), 100.0)
