"""Every run rejects methods that use other evaluated items, and malformed outputs."""

import sys
from collections import Counter

import numpy as np
import pytest
from scipy.stats import uniform

from relshot.episodes import BenchError
from relshot.harness import Store, run
from relshot.harness.spot_check import ItemDependenceError
from relshot.methods import Method


@pytest.fixture(autouse=True)
def disable_mlflow(monkeypatch):
    monkeypatch.setattr("relshot.harness.tracking.catch_up", lambda store: None)


def evaluate(method, task="5w5s", episodes=200):
    return run(method, task, "demo", episodes=episodes, quiet=True)[0]


def compute_overlap(episodes):
    words = [set(instance.tokens) for instance in episodes.instances]
    pairs = zip(episodes.support, episodes.query, strict=True)
    return np.array([[sum(len(words[i] & words[q]) for i in row) for row in s] for s, q in pairs])


class CoOccurrence(Method):
    """Scores a class by whether the query has been in one support class with its shots."""

    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.pairs = set()

    def predict(self, episodes):
        tokens = [instance.tokens for instance in episodes.instances]
        for row in episodes.support.reshape(-1, episodes.support.shape[2]):
            self.pairs.update((tokens[a], tokens[b]) for a in row for b in row)
        return [
            [float(any((tokens[query], tokens[i]) in self.pairs for i in row)) for row in support]
            for support, query in zip(episodes.support, episodes.query, strict=True)
        ]


class ClassLevelState(CoOccurrence):
    pairs = set()
    __init__ = Method.__init__


class RandomTieBreak(CoOccurrence):
    def predict(self, episodes):
        return super().predict(episodes) + 0.9 * np.random.rand(len(episodes), 5)


class SmallScores(CoOccurrence):
    def predict(self, episodes):
        return 0.2 + 0.001 * np.array(super().predict(episodes))


class Declared(CoOccurrence):
    transductive = True


class BatchMajority(Method):
    kinds = ("classification",)

    def predict(self, instances):
        ranks = np.argsort(np.argsort([len(instance.tokens) for instance in instances]))
        labels = self.schema.relations
        return [labels[rank * len(labels) // len(ranks)] for rank in ranks]


class OwnGenerator(Method):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.generator = np.random.default_rng(0)

    def predict(self, episodes):
        return self.generator.random((len(episodes), 5))


class SeedPerCall(Method):
    def predict(self, episodes):
        return np.random.default_rng(0).random((len(episodes), 5))


class SeededEstimator(Method):
    def predict(self, episodes):
        return uniform.rvs(size=(len(episodes), 5), random_state=0)


class Squeezing(Method):
    def predict(self, episodes):
        return compute_overlap(episodes).squeeze()


class HalfPrecision(Method):
    def predict(self, episodes):
        noise = 0.01 * np.sin(len(episodes) * np.arange(5))
        return compute_overlap(episodes) // 10 + noise


class IndexCache(Method):
    lengths = None

    def predict(self, episodes):
        if self.lengths is None:
            self.lengths = np.array([len(instance.tokens) for instance in episodes.instances])
        return -abs(self.lengths[episodes.support[:, :, 0]] - self.lengths[episodes.query, None])


@pytest.mark.parametrize(
    "method", [CoOccurrence, ClassLevelState, RandomTieBreak, SmallScores, BatchMajority]
)
def test_dependent_method_is_rejected_on_every_attempt(method):
    for _ in range(2):
        with pytest.raises(ItemDependenceError):
            evaluate(method, "classify" if method is BatchMajority else "5w5s")
    assert Store().results() == []


@pytest.mark.parametrize(
    "method", [OwnGenerator, SeedPerCall, SeededEstimator, Squeezing, HalfPrecision, IndexCache]
)
def test_independent_method_passes(method):
    assert evaluate(method).value < 90


def test_output_file_of_method_is_not_truncated(tmp_path):
    log_path = tmp_path / "log.txt"

    class Logging(Method):
        def __init__(self, config, schema):
            super().__init__(config, schema)
            log_path.write_text("")

        def predict(self, episodes):
            with log_path.open("a") as log:
                log.write("x" * len(episodes))
            return np.random.rand(len(episodes), 5)

    evaluate(Logging)
    assert len(log_path.read_text()) >= 200


def test_transductive_method_gets_note():
    result = evaluate(Declared)
    assert result.value == 100
    assert any(note.startswith("transductive") for note in result.notes)


def test_remote_method_gets_one_percent_more_requests():
    counts = Counter()

    class Remote(Method):
        address = "url"

        def predict(self, episodes):
            counts["requests"] += len(episodes)
            return compute_overlap(episodes)

    evaluate(Remote)
    assert counts["requests"] in (201, 202)


@pytest.mark.parametrize(
    "predict",
    [
        lambda label: {"label": label, "why": {1, 2}},
        lambda label: {"label": label, (1, 2): 3},
        lambda label: {"label": label, "count": 10**400},
        lambda label: [label],
        lambda label: None,
        lambda label: sys.exit(0),
    ],
)
def test_malformed_output_is_error(predict):
    class Malformed(Method):
        kinds = ("classification",)

        def predict(self, instances):
            return [predict(self.schema.relations[0]) for _ in instances]

    with pytest.raises(BenchError):
        evaluate(Malformed, "classify")
    assert Store().results() == []


def test_mutated_inputs_leave_score_and_records_unchanged():
    class Plain(Method):
        block_size = 20

        def predict(self, episodes):
            return compute_overlap(episodes)

    class Mutating(Plain):
        def predict(self, episodes):
            scores = compute_overlap(episodes)
            episodes.instances.reverse()
            episodes.support.sort(axis=1)
            episodes.query[:] = 0
            return iter(scores)

    assert Store().predictions(evaluate(Mutating)) == Store().predictions(evaluate(Plain))
