"""`bench check` passes every built-in method, and catches each fault that it names."""

import json
import random

import numpy as np
import pytest
import torch

from relshot.harness import check
from relshot.methods import Method, find_method
from relshot.methods.proto import Proto
from relshot.methods.r_bert import RBert
from relshot.methods.registry import BUILT_IN


class BatchStatistics(Proto):
    def embed(self, instances):
        vectors = super().embed(instances)
        return vectors - vectors.mean(0)


class BatchStatisticsInAClassifier(RBert):
    def forward(self, instances):
        logits = super().forward(instances)
        return logits - logits.mean(0)


class FavoursTheFirstClass(Proto):
    def score(self, support, query):
        return super().score(support, query) - 0.01 * torch.arange(support.shape[1])


class ReadsOnlyTheFirstShot(Proto):
    def score(self, support, query):
        return super().score(support[:, :, :1], query)


class LayerInAList(Proto):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.layers = [torch.nn.Linear(3 * self.encoder.width, 16)]

    def embed(self, instances):
        return self.layers[0](super().embed(instances))


class MeanInAnAttribute(Proto):
    mean = 0

    @torch.no_grad()
    def prepare(self, data):
        self.mean = super().embed(data.examples.instances[:20]).mean(0)

    def embed(self, instances):
        return super().embed(instances) - self.mean


class DropsAWeight(Proto):
    def state_dict(self, *args, **kwargs):
        return {k: v for k, v in super().state_dict(*args, **kwargs).items() if "markers" not in k}


class Unseeded(Method):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.weight = random.SystemRandom().random()

    def predict(self, episodes):
        lengths = np.array([len(instance.tokens) for instance in episodes.instances])
        return self.weight * lengths[episodes.support].sum(2)


class SometimesSilent(Method):
    def predict(self, episodes):
        lengths = np.array([len(instance.tokens) for instance in episodes.instances])
        rows = zip(lengths[episodes.support].sum(2), lengths[episodes.query], strict=True)
        return [scores if query % 2 else None for scores, query in rows]


class OneScoreShort(Method):
    def predict(self, episodes):
        return episodes.support[:, 1:, 0]


@pytest.mark.parametrize("name", sorted(BUILT_IN.keys() - {"llm", "maml"}))
def test_every_built_in_method_passes(encoders, bare_home, name):
    """`maml` is checked with learn2learn's tests. A language model is not blind to order."""
    # The tiny encoder is random, and at the usual rate an extractor would find nothing to compare.
    settings = {"train.lr": 5e-3, "train.warmup": 5, "train.steps": 200}
    checks = check(name, encoder=encoders["bert"], settings=settings)
    assert [(c.check, c.detail) for c in checks if c.detail or not c.passed] == []
    assert len(checks) == 4 + ("few-shot" in find_method(name).kinds)
    assert not bare_home.exists()


@pytest.mark.parametrize(
    ("method", "failed"),
    [
        (BatchStatistics, "no batch mates"),
        (BatchStatisticsInAClassifier, "no batch mates"),
        (FavoursTheFirstClass, "no class order"),
        (ReadsOnlyTheFirstShot, "no class order"),
        (LayerInAList, "save and load"),
        (MeanInAnAttribute, "save and load"),
        (DropsAWeight, "save and load"),
        (Unseeded, "same seed, same result"),
        (OneScoreShort, "valid output"),
    ],
)
def test_a_fault_fails_its_own_check_and_no_other(encoders, method, failed):
    checks = check(method, encoder=encoders["bert"] if method.trains else None)
    assert [c.check for c in checks if not c.passed] == [failed]


def test_a_method_may_leave_episodes_unanswered():
    assert all(one.passed for one in check(SometimesSilent))


def test_the_command_exits_1_and_says_why(bench, write):
    write(
        "mine.py",
        "from relshot.methods import Method\n"
        "class Ordered(Method):\n"
        "    def predict(self, episodes): return [[4, 3, 2, 1]] * len(episodes)\n",
    )
    done = bench("check", "mine.py:Ordered", "--json")
    rows = {row["check"]: row for row in map(json.loads, done.stdout.splitlines())}
    assert done.returncode == 1
    assert "reordered" in rows["no class order"]["detail"]
    assert "say little" in rows["valid output"]["detail"]


def test_a_loss_that_is_not_finite_is_named(encoders):
    class Diverges(find_method("spert")):
        def loss(self, batch):
            return super().loss(batch) * torch.nan

    [first] = check(Diverges, encoder=encoders["bert"])
    assert (first.passed, "diverged at step 1" in first.detail) == (False, True)
