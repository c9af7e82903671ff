"""The paired test, against SciPy and against simulations whose truth is known."""

from functools import lru_cache

import numpy as np
import pytest
from scipy import stats

from relshot.episodes.sampler import draw_answers, draw_episodes
from relshot.episodes.sheets import EpisodeSheet, ItemSheet, LabelSheet
from relshot.episodes.sheets.base import as_digits
from relshot.leaderboards.difference import Difference, holm, paired

SIZES = np.full(8, 40)


@lru_cache(1)
def draw_gold(count, seed):
    return draw_answers(SIZES, 5, count, seed)[1]


def episode_sheet(right, seed=0, shots=1):
    answers = draw_gold(len(right), seed)
    return EpisodeSheet(
        items="simulated",
        n=len(right),
        ways=5,
        shots=shots,
        seed=seed,
        relations={f"r{i}": size for i, size in enumerate(SIZES.tolist())},
        twins="",
        predicted=as_digits((answers + ~right) % 5),
    )


def episode_runs(rng, edges, seeds=1, spread=0.0, quirks=0.5, count=2000):
    """A method for each edge. Sentences are hard for all alike, and for each method in its way."""
    seed = int(rng.integers(2**32))
    support, query = draw_episodes(SIZES, 5, 1, count, seed)
    own = support[np.arange(count), draw_gold(count, seed), 0]
    common, luck = rng.normal(size=SIZES.sum()), rng.normal(size=count)
    methods = []
    for edge in edges:
        ease = common + quirks * rng.normal(size=SIZES.sum())
        margin = 1 + edge + ease[query] + ease[own] + luck
        noises = (spread * rng.normal() + 0.3 * rng.normal(size=count) for _ in range(seeds))
        methods.append([episode_sheet(margin + noise > 0, seed) for noise in noises])
    return methods


def label_runs(rng, edges, count=400):
    gold, luck = rng.choice(5, count, p=[0.4, 0.3, 0.15, 0.1, 0.05]), rng.normal(size=count)
    fixed = {"items": "", "n": count, "repeats": "", "null": "a", "official": False}
    fixed |= {"labels": list("abcde"), "gold": as_digits(gold), "other_labels": []}
    rights = (0.7 + edge + luck + 0.4 * rng.normal(size=count) > 0 for edge in edges)
    return [
        [LabelSheet(**fixed, predicted=as_digits(np.where(r, gold, rng.choice(5, count))))]
        for r in rights
    ]


def item_runs(rng, edges, count=150):
    """A method finds all of a text's relations, or none."""
    sizes, luck = rng.integers(1, 6, count), rng.normal(size=count)

    def listed(texts):
        return {"r": ",".join(f"{t} {i}" for t in texts for i in range(sizes[t]))}

    fixed = {"items": "", "n": count, "repeats": "", "metric": "triple_f1"}
    fixed |= {"gold": listed(range(count)), "gold_entities": {}, "predicted_entities": {}}
    rights = (edge + luck + 0.4 * rng.normal(size=count) > 0 for edge in edges)
    return [[ItemSheet(**fixed, predicted=listed(np.flatnonzero(r)))] for r in rights]


@pytest.mark.parametrize(
    "simulate",
    [
        episode_runs,
        lambda rng, edges: episode_runs(rng, edges, seeds=3, spread=0.15),
        label_runs,
        item_runs,
    ],
    ids=["episodes", "seeds", "labels", "texts"],
)
def test_equally_good_methods_are_told_apart_in_at_most_7_percent_of_trials(simulate):
    rng = np.random.default_rng(0)
    false = np.mean([paired(*simulate(rng, [0, 0])).p < 0.05 for _ in range(600)])
    assert 0.01 <= false <= 0.07


def test_a_test_that_ignores_shared_sentences_would_fail_that():
    rng = np.random.default_rng(0)
    runs = (episode_runs(rng, [0, 0]) for _ in range(200))
    assert np.mean([paired(*pair, rough=True).p < 0.05 for pair in runs]) > 0.15


def test_it_finds_a_true_difference_that_unpaired_intervals_miss():
    rng, found, overlapping = np.random.default_rng(0), [], []
    for _ in range(40):
        [better], [worse] = episode_runs(rng, [0.2, 0], quirks=0.1)
        difference = paired([better], [worse])
        found.append(difference.value > 0 and difference.p < 0.05)
        overlapping.append(better.score().ci[0] < worse.score().ci[1])
    assert np.mean(found) >= 0.9
    assert np.mean(overlapping) >= 0.9


def test_without_shared_sentences_it_is_mcnemars():
    a, b = np.random.default_rng(0).random((2, 500)) < [[0.8], [0.72]]
    gained, lost = (a & ~b).sum(), (b & ~a).sum()
    found = paired([episode_sheet(a)], [episode_sheet(b)], rough=True)
    assert found.p == pytest.approx(stats.chi2.sf((gained - lost) ** 2 / (gained + lost), 1))
    assert found.value == pytest.approx(100 * (a.mean() - b.mean()))


def test_the_part_for_seeds_is_welchs():
    a, b = episode_runs(np.random.default_rng(1), [0.4, 0], seeds=4, spread=0.1)
    found = paired(a, b[:3])._replace(items=0)
    welch = stats.ttest_ind(*([s.score().value for s in x] for x in (a, b[:3])), equal_var=False)
    assert found.p == pytest.approx(welch.pvalue, rel=1e-3)
    assert found.ci == pytest.approx(tuple(welch.confidence_interval()))


def test_the_interval_for_f1_is_near_a_paired_bootstraps():
    [a], [b] = label_runs(np.random.default_rng(2), [0.2, 0], count=1500)
    weights = np.random.default_rng(0).multinomial(a.n, np.full(a.n, 1 / a.n), 2000)
    ours, theirs = a.tally(), b.tally()
    gaps = [ours.counts(w).value(True) - theirs.counts(w).value(True) for w in weights]
    assert paired([a], [b]).ci == pytest.approx(np.percentile(gaps, [2.5, 97.5]), abs=0.25)


def test_runs_of_unlike_length_meet_on_their_first_episodes():
    a, b = np.random.default_rng(0).random((2, 300)) < 0.7
    expected = paired([episode_sheet(a[:100])], [episode_sheet(b[:100])])
    assert paired([episode_sheet(a)], [episode_sheet(b[:100])]) == expected
    assert expected.n == 100


def test_equal_answers_and_a_few_lucky_ones_are_no_finding():
    right, wrong = episode_sheet(np.ones(3, bool)), episode_sheet(np.zeros(3, bool))
    assert paired([right], [right]).p == 1
    assert paired([right], [wrong]).p > 0.05


@pytest.mark.parametrize("seeds", [0, 0.5])
def test_the_interval_ends_at_zero_where_p_is_5_percent(seeds):
    half = Difference(0, 1, seeds, 3, 10).ci[1]
    assert Difference(half, 1, seeds, 3, 10).p == pytest.approx(0.05, rel=1e-3)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
