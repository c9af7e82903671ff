"""None-of-the-above: its episodes, its scores, and the shared rule."""

import json

import numpy as np
import pytest
from scipy.stats import binomtest

from relshot.episodes import BenchError, FewShotTask, export_episodes, score
from relshot.episodes.intervals import sentence_interval
from relshot.episodes.none_rule import NoneRule
from relshot.episodes.sampler import draw_answers, sample_episodes
from relshot.episodes.shapes import parse_task


@pytest.mark.parametrize("ways", [5, 10])
@pytest.mark.parametrize("rate", [15, 50, 2.5, 99])
def test_the_rate_is_the_named_one_and_the_relation_is_never_a_class(numbered_corpus, ways, rate):
    corpus = numbered_corpus([6] * 11)
    sample = sample_episodes(corpus, ways, 2, 20_000, 0, rate)
    relation = np.array([instance.tokens[0] for instance in corpus.instances])
    among = (relation[sample.support] == relation[sample.query, None, None]).any((1, 2))
    assert (among == (sample.answers >= 0)).all()
    assert binomtest(int((~among).sum()), 20_000, rate / 100).pvalue > 0.01
    assert (np.diff(np.sort(sample.classes)) > 0).all()
    classes, answers = draw_answers(corpus.sizes, ways, 20_000, 0, rate)
    assert (classes == sample.classes).all() and (answers == sample.answers).all()


def test_the_other_episodes_are_those_of_the_plain_task(numbered_corpus):
    corpus = numbered_corpus([6] * 8)
    plain, some, half = (sample_episodes(corpus, 5, 2, 500, 3, rate) for rate in (0, 15, 50))
    assert (half.query == plain.query).all()
    assert (half.support[half.answers >= 0] == plain.support[half.answers >= 0]).all()
    assert (half.answers[some.answers < 0] < 0).all()
    assert (sample_episodes(corpus, 5, 2, 50, 3, 50).support == half.support[:50]).all()


def test_the_episodes_are_pinned():
    assert FewShotTask("5w1s-nota50", "demo").reported(100).fingerprint == "d38e6cc8730df4d3"


def test_one_more_relation_is_needed():
    with pytest.raises(BenchError, match=r"has 11 relations, .* need 12, one of them for none"):
        FewShotTask("11w1s-nota15", "demo").reported(1)


def test_names():
    assert [parse_task(name).name for name in ("05W1S-NOTA15", "5w1s-nota0", "5w1s-nota2.50")] == [
        "5w1s-nota15",
        "5w1s",
        "5w1s-nota2.5",
    ]
    for name in ("5w1s-nota100", "5w1s-nota", "5w1s-nota-1"):
        with pytest.raises(BenchError, match="percentage"):
            parse_task(name)


def test_the_real_classes_have_a_precision_a_recall_and_an_f1(write):
    gold = write("gold.json", [0, 1, 2, 3, -1, -1, -1, -1])
    scored = score("5w1s-nota50", gold=gold, pred=write("p.json", [0, 1, 0, -1, 2, 2, -1, -2]))
    figures = [scored.details[name] for name in ("precision", "recall", "f1", "unanswered")]
    assert (scored.value, figures) == (37.5, [40, 50, pytest.approx(400 / 9), 1])
    always = score("5w1s-nota50", gold=gold, pred=write("p.json", [-1] * 8))
    assert (always.value, always.details["f1"]) == (50, 0)
    with pytest.raises(BenchError, match="none-of-the-above in a task such as 5w1s-nota50"):
        score("5w1s", gold=gold, pred=gold)


def test_written_episodes_have_minus_one_for_none(tmp_path):
    out, answers = tmp_path / "in.json", tmp_path / "gold.json"
    export_episodes("5w1s-nota50", "demo", out=out, answers=answers, episodes=200)
    assert set(json.loads(answers.read_text())) == {-1, 0, 1, 2, 3, 4}
    assert {len(episode["meta_train"]) for episode in json.loads(out.read_text())} == {5}


def test_the_interval_holds_the_true_accuracy(numbered_corpus):
    """Each sentence has an ease of its own, which averages to an accuracy of one half."""
    corpus, rng, held = numbered_corpus([30] * 8), np.random.default_rng(0), []
    for seed in range(200):
        s, ease = sample_episodes(corpus, 5, 1, 3000, seed, 50), rng.normal(size=len(corpus))
        beside = np.where(s.answers < 0, 0, ease[s.support[np.arange(3000), s.answers, 0]])
        correct = ease[s.query] + beside + rng.normal(size=3000) > 0
        low, high = sentence_interval(correct, s.answers, s.classes, s.support, s.query)
        held.append(low <= 50 <= high)
    assert 0.91 <= np.mean(held) <= 0.99


def simulated(rng, rate, count=4000):
    scores = rng.normal(size=(count, 5))
    answers = np.where(rng.random(count) < rate, -1, rng.integers(5, size=count))
    scores[answers >= 0, answers[answers >= 0]] += 3
    return scores, answers


@pytest.mark.parametrize("rate", [0.15, 0.5])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-3, 5), (300, -9000)])
def test_the_rule_is_near_the_best_possible_on_any_scale(rate, scale, shift):
    rng = np.random.default_rng(0)
    known, (scores, answers) = simulated(rng, rate), simulated(rng, rate)
    rule = NoneRule.fit((scale * known[0] + shift).tolist(), known[1])
    chosen = np.argmax([rule.applied(row) for row in (scale * scores + shift).tolist()], 1)
    posterior = np.column_stack([(1 - rate) / 5 * np.exp(3 * scores - 4.5), np.full(4000, rate)])
    best = (posterior.argmax(1) == answers % 6).mean()
    assert (chosen == answers % 6).mean() == pytest.approx(best, abs=0.01)


def test_without_information_the_rule_follows_the_rate():
    for answers, choice in ([-1] * 9 + [0], 2), ([-1] + [0] * 9, 0):
        rule = NoneRule.fit([[1.0, 1.0]] * 10, np.array(answers))
        assert np.argmax(rule.applied([1.0, 1.0])) == choice
    assert rule.applied(None) is None
