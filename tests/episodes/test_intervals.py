import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from relshot.episodes.intervals import (
    bootstrap_interval,
    episode_interval,
    mean_interval,
    sentence_interval,
)
from relshot.episodes.sampler import sample_episodes

SIMULATION = Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"


def interval(correct, sample):
    return sentence_interval(correct, sample.answers, sample.classes, sample.support, sample.query)


@pytest.mark.parametrize(
    ("shots", "size", "episodes"), [(1, 25, 2500), (1, 175, 2500), (5, 100, 10_000), (5, 175, 2500)]
)
def test_the_default_interval_holds_the_true_accuracy(shots, size, episodes):
    """The episodes per sentence are those of 10,000 episodes on FewRel's validation sets."""
    coverage = runpy.run_path(SIMULATION)["simulate"](shots, size, episodes, trials=1000)
    assert 92 <= coverage.default <= 98
    assert coverage.usual < coverage.default - 3


def test_the_usual_interval_equals_scipy():
    correct = np.arange(500) % 7 > 0
    expected = stats.norm.interval(0.95, correct.mean(), stats.sem(correct, ddof=0))
    assert episode_interval(correct) == pytest.approx(100 * np.array(expected))


def test_where_the_query_alone_decides_its_sentences_are_the_sample(numbered_corpus):
    sample = sample_episodes(numbered_corpus([100] * 10), 5, 1, 200_000, 0)
    easy = np.random.default_rng(0).random(1000) < 0.8
    expected = stats.binomtest(int(easy.sum()), 1000).proportion_ci(method="wilson")
    low, high = interval(easy[sample.query], sample)
    assert high - low == pytest.approx(100 * (expected.high - expected.low), rel=0.04)


@pytest.mark.parametrize("right", [False, True])
def test_a_perfect_or_null_score_still_has_an_interval(numbered_corpus, right):
    sample = sample_episodes(numbered_corpus([10] * 5), 5, 1, 2000, 0)
    expected = stats.binomtest(50 * right, 50).proportion_ci(method="wilson")
    assert interval(np.full(2000, right), sample) == pytest.approx(100 * np.array(expected))


@pytest.mark.parametrize("count", [1, 2, 3, 10, 50])
def test_few_episodes_give_an_interval_around_their_mean(numbered_corpus, count):
    sample = sample_episodes(numbered_corpus([6] * 6), 5, 5, count, 0)
    correct = np.arange(count) % 2 == 0
    low, high = interval(correct, sample)
    assert 0 <= low <= 100 * correct.mean() <= high <= 100
    assert high - low > 20


def test_the_interval_of_seeds_adds_their_spread():
    values = [80.0, 83.0, 81.5]
    students = stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    assert mean_interval(values, [(v, v) for v in values]) == pytest.approx(students)
    assert mean_interval([80, 80], [(78, 82)] * 2) == pytest.approx((78, 82))
    low, high = mean_interval(values, [(v - 2, v + 2) for v in values])
    assert (high - low) / 2 == pytest.approx(np.hypot(2, students[1] - np.mean(values)))


def test_disjoint_folds_shrink_the_item_noise():
    assert mean_interval([80] * 4, [(78, 82)] * 4, item_sets=4) == pytest.approx((79, 81))


@pytest.mark.parametrize("units", [300, 4096])
def test_the_bootstrap_agrees_with_scipys(units):
    from scipy.stats import bootstrap

    values = 100 * np.random.default_rng(units).beta(5, 2, units)
    low, high = bootstrap_interval(lambda drawn: drawn @ values / units, np.int64(units))
    theirs = bootstrap([values], np.mean, n_resamples=3000, method="percentile", random_state=0)
    assert (low, high) == pytest.approx(tuple(theirs.confidence_interval), abs=0.08 * (high - low))
