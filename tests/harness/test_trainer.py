"""The trainer, on a line to fit: small enough that the right answer is known."""

import os
from threading import Event

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import get_linear_schedule_with_warmup

from relshot.episodes import BenchError, FewShotTask, Score
from relshot.episodes.task import Schema, Training
from relshot.harness import check
from relshot.harness.checkpoints import load_checkpoint, save_checkpoint
from relshot.harness.display import Display
from relshot.harness.trainer import _READ_EVERY, BEST, LAST, Trainer
from relshot.methods.proto import Proto
from relshot.methods.trainable import Trainable

POINTS = Training(torch.randn(64, 3, generator=torch.Generator().manual_seed(0)), "points")


class Line(Trainable):
    size = 4

    def __init__(self, **train):
        changes = {f"train.{key}": value for key, value in train.items()}
        super().__init__(self.Config().updated({"train.lr": 0.1, **changes}), Schema())
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(3, 1)
        self.register_buffer("threshold", torch.zeros(()))

    def batch(self, data, seed, index):
        return data.examples.roll(-index * self.size, 0)[: self.size]

    def loss(self, batch):
        return (self.layer(batch)[:, 0] - 5 * batch.sum(1)).square().mean()

    def predict(self, inputs):
        return [self.layer.weight[0, 0].item()]

    def calibrate(self, dev):
        self.threshold.fill_(len(dev))


class ScriptedDev:
    """Gives the listed scores in turn, and remembers the weight that earned each."""

    def __init__(self, *scores):
        self.scores, self.weights = list(scores), []

    def __len__(self):
        return 1

    def blocks(self, size):
        return [np.arange(1)]

    def inputs(self, items):
        return items

    def check(self, items, predictions):
        assert len(predictions) == 1

    def score(self, predictions):
        self.weights += predictions
        return Score(metric="fit", value=self.scores.pop(0), ci=(0, 100), n=1)


def fit(method, dev, folder, data=POINTS, precision="fp32"):
    return Trainer(method, data, 0, "cpu", precision).fit(dev, folder, Display(quiet=True))


def test_training_equals_a_plain_loop(tmp_path):
    ours, plain = Line(steps=12, warmup=4, clip=0.5), Line()
    fit(ours, ScriptedDev(1), tmp_path)

    groups = [{"params": [plain.layer.weight]}, {"params": [plain.layer.bias], "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups, lr=0.1, weight_decay=0.01)
    rate = get_linear_schedule_with_warmup(optimiser, 4, 12).lr_lambdas[0]
    for step in range(12):
        for group in optimiser.param_groups:  # Our warm-up wastes no step on a rate of zero.
            group["lr"] = 0.1 * rate(step + (step < 4))
        plain.loss(plain.batch(POINTS, 0, step)).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        optimiser.step()
        optimiser.zero_grad()
    torch.testing.assert_close(ours.layer.state_dict(), plain.layer.state_dict())


def test_accumulating_equals_a_larger_batch(tmp_path):
    small, large = Line(steps=6, accumulate=3, clip=1e9), Line(steps=6, clip=1e9)
    large.size = 12
    curves = [fit(m, ScriptedDev(1), tmp_path / str(m.size)).curves for m in (small, large)]
    torch.testing.assert_close(small.state_dict(), large.state_dict())
    np.testing.assert_allclose(curves[0]["train_loss"], curves[1]["train_loss"], rtol=1e-5)


def test_reading_the_loss_seldom_changes_nothing(tmp_path, monkeypatch):
    histories = []
    for every in (1, 50):
        monkeypatch.setitem(_READ_EVERY, "cpu", every)
        method = Line(steps=130, dev_every=60, save_every=70)
        history = fit(method, ScriptedDev(1, 3, 2), tmp_path / str(every))
        histories.append((history.curves, history.best_step, method.predict(None)))
    assert histories[0] == histories[1]


def test_the_best_checkpoint_is_kept_and_patience_stops_training(tmp_path):
    method, dev = Line(steps=100, dev_every=5, patience=2), ScriptedDev(50, 40, 70, 60, 65, 99)
    history = fit(method, dev, tmp_path)
    assert (history.step, history.best_step, history.best_score) == (25, 15, 70)
    assert method.predict(None) == [dev.weights[2]]
    assert load_file(tmp_path / BEST)["layer.weight"][0, 0] == dev.weights[2]
    assert load_file(tmp_path / LAST)["layer.weight"][0, 0] == dev.weights[4] != dev.weights[2]
    assert load_file(tmp_path / BEST)["threshold"] == 1


def test_a_share_of_the_change_is_kept_once_however_often_training_resumes(tmp_path):
    whole = Line(steps=9)
    fit(whole, ScriptedDev(1), tmp_path / "whole")
    expected = 0.75 * whole.layer.weight + 0.25 * Line().layer.weight
    for _ in range(2):
        fit(part := Line(steps=9, keep=0.75), ScriptedDev(1), tmp_path / "part")
        torch.testing.assert_close(part.layer.weight, expected)


@pytest.mark.parametrize(("precision", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.half)])
def test_mixed_precision_computes_in_half_and_learns(tmp_path, precision, dtype):
    method, seen = Line(steps=200), set()
    method.layer.register_forward_hook(lambda _, __, output: seen.add(output.dtype))
    fit(method, ScriptedDev(1), tmp_path, precision=precision)
    assert seen == {dtype}
    torch.testing.assert_close(method.layer.weight, torch.full((1, 3), 5.0), atol=0.2, rtol=0)


@pytest.mark.parametrize("poison", [lambda x: x * torch.nan, lambda x: (x - x).sqrt()])
def test_a_nan_loss_or_gradient_stops_training(tmp_path, poison):
    method = Line(steps=9)
    method.loss = lambda batch: poison(Line.loss(method, batch))
    with pytest.raises(BenchError, match="diverged at step 1"):
        fit(method, ScriptedDev(1), tmp_path)
    assert not (tmp_path / BEST).exists()


@pytest.mark.parametrize("name", ["proto", "pamn"])
def test_resuming_gives_the_weights_of_an_unbroken_run(build, tmp_path, name):
    task = FewShotTask("5w1s", "demo")
    settings = {"train.steps": 9, "train.save_every": 3, "train.dev_every": 4}
    unbroken, broken, resumed = (build(name, encoder_dropout=0.1, **settings) for _ in range(3))
    expected = fit(unbroken, task.dev(20), tmp_path / "a", task.training(False))

    def batches_until(stop, method):
        asked, batch = [], method.batch

        def watched(data, seed, index):
            if index == stop:
                raise KeyboardInterrupt
            asked.append(index)
            return batch(data, seed, index)

        method.batch = watched
        return asked

    batches_until(7, broken)
    with pytest.raises(KeyboardInterrupt):
        fit(broken, task.dev(20), tmp_path / "b", task.training(False))
    asked = batches_until(None, resumed)
    history = fit(resumed, task.dev(20), tmp_path / "b", task.training(False))
    assert asked == [6, 7, 8]
    assert history.curves == expected.curves
    for file in BEST, LAST:
        weights = [load_file(tmp_path / folder / file) for folder in "ab"]
        torch.testing.assert_close(*weights, atol=0, rtol=0)


@pytest.mark.parametrize("fault", ["missing key", "extra key", "truncated", "absent"])
def test_a_faulty_checkpoint_is_an_error(tmp_path, fault):
    path, model = tmp_path / BEST, Line()
    if fault == "missing key":
        del model.layer.bias
        save_checkpoint(path, model)
    elif fault == "extra key":
        model.register_buffer("other", torch.ones(1))
        save_checkpoint(path, model)
    elif fault == "truncated":
        save_checkpoint(path, model)
        path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(BenchError, match="does not fit" if "key" in fault else "is damaged"):
        load_checkpoint(path, Line())


class LateOffset(Line):
    """Its offset joins the loss from `first_step` on."""

    def __init__(self, first_step, **train):
        super().__init__(**train)
        self.offset, self.first_step = torch.nn.Parameter(torch.zeros(())), first_step
        self.register_buffer("call_count", torch.zeros(()))

    def batch(self, data, seed, index):
        return super().batch(data, seed, index), index

    def loss(self, batch):
        self.call_count += 1
        offset_loss = (self.offset - 1).square() if batch[1] >= self.first_step else 0
        return super().loss(batch[0]) + offset_loss


def test_parameter_without_gradient_is_rejected_before_any_update(tmp_path):
    method = LateOffset(first_step=10**9, steps=1000)
    with pytest.raises(BenchError, match="offset"):
        fit(method, ScriptedDev(1), tmp_path)
    assert torch.equal(method.layer.weight, Line().layer.weight)
    method.offset.requires_grad_(False)
    assert Trainer(method, POINTS, 0, "cpu", "fp32").step(0).isfinite().all()


def test_parameter_of_late_phase_is_accepted_without_side_effects(tmp_path):
    phased, plain = (LateOffset(first_step, steps=40, clip=1e9) for first_step in (39, 0))
    for method in (phased, plain):
        fit(method, ScriptedDev(1), tmp_path / str(method.first_step))
    assert 0 < phased.offset < plain.offset
    assert phased.call_count == plain.call_count == 40
    torch.testing.assert_close(phased.layer.state_dict(), plain.layer.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_checkpoint_mode_follows_umask(tmp_path, umask, mode):
    previous = os.umask(umask)
    try:
        save_checkpoint(tmp_path / BEST, Line())
    finally:
        os.umask(previous)
    assert (tmp_path / BEST).stat().st_mode & 0o777 == mode


def test_training_continues_while_checkpoint_is_written(tmp_path, monkeypatch):
    method, reached_step, saved_weights = Line(steps=6, save_every=3), Event(), []
    get_batch = method.batch

    def record_step(data, seed, index):
        if index == 3:
            saved_weights.append(method.layer.weight.detach().clone())
        if index == 5:
            reached_step.set()
        return get_batch(data, seed, index)

    def save_late(tensors, *arguments):
        assert reached_step.wait(10)
        saved_weights.append(tensors["layer.weight"])
        save_file(tensors, *arguments)

    method.batch = record_step
    monkeypatch.setattr("relshot.harness.checkpoints.save_file", save_late)
    fit(method, ScriptedDev(1), tmp_path)
    assert torch.equal(saved_weights[0], saved_weights[1])
    assert not torch.equal(saved_weights[1], method.layer.weight)


class UnusedLayer(Proto):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.unused = torch.nn.Linear(2, 2)


def test_check_fails_for_parameter_without_gradient(encoders):
    settings = {"batch.ways": 2, "batch.queries": 2, "train.steps": 3}
    [outcome] = check(UnusedLayer, encoder=encoders["bert"], settings=settings)
    assert not outcome.passed
    assert "unused.weight" in outcome.detail
