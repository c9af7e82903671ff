"""The one training loop. A step depends on the seed and its number alone, so it can resume."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import isfinite
from pathlib import Path
from statistics import fmean
from time import perf_counter
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import noise
from relshot.episodes.task import Split, Training
from relshot.harness.checkpoints import (
    copy_checkpoint,
    load_checkpoint,
    load_matching,
    save_checkpoint,
    write_in_background,
)
from relshot.harness.display import Display
from relshot.harness.evaluation import predict
from relshot.harness.hardware import autocast
from relshot.harness.seeding import seed_generators
from relshot.harness.store import BEST, LAST
from relshot.leaderboards.result import Curves, Versioned
from relshot.methods.device_profile import get_device_profile
from relshot.methods.trainable import Trainable, TrainSettings

_FINAL = "final"
_CURVE_POINTS = 100
_DECAY_EVERY = 20_000
_PROBE_STEP_COUNT = 24
_READ_EVERY = {"cpu": 1, "cuda": 50}
"""Steps between readings of the loss. Each makes the host wait for a GPU."""


class History(Versioned):
    """How far training has come."""

    step: int = 0
    best_step: int = 0
    best_score: float | None = None
    checks_since_best: int = 0
    seconds: float = 0
    curves: Curves = {}
    recent_losses: list[float] = []
    scaler: dict[str, Any] = {}


class Trainer:
    def __init__(
        self,
        method: Trainable,
        data: Training[Any],
        seed: int,
        device: str,
        precision: str,
        start: Path | None = None,
    ) -> None:
        self.method, self.data, self.seed, self.start = method, data, seed, start
        self.device, self.precision = device, precision
        self.settings: TrainSettings = method.config.train
        self.optimiser = _optimiser(method, self.settings)
        method.before_training()
        self.scaler = torch.GradScaler(device, enabled=precision == "fp16")
        self._modules, self._parameters = list(method.modules()), list(method.parameters())
        self._merge_batches = self.settings.accumulate > 1 and get_device_profile(method).is_gpu
        self._unreached_parameters = method.list_required_parameters()

    def prepare(self) -> None:
        """The method sets its initial weights, except those that it takes from another run."""
        seed_generators(self.seed)
        self.method.eval().prepare(self.data)
        if self.start:
            load_matching(self.start, self.method)

    def fit(self, dev: Split[Any, Any], folder: Path, display: Display) -> History:
        """Train, or go on training, in `folder`. The method ends with its best weights."""
        settings = self.settings
        self.prepare()
        self.method.set_precision("fp32" if self.precision == "fp32" else "auto")
        blended = self.method.parameters() if settings.keep < 1 else ()
        initial = [(p, p.detach().to("cpu", copy=True)) for p in blended]
        history = self._resume(folder)
        started = perf_counter() - history.seconds
        with (
            display.bar("training", settings.steps, history.step) as advance,
            write_in_background() as start_write,
        ):
            while not self._finished(history):
                steps = self._stretch(history.step)
                for loss, norm in torch.stack([self.step(step) for step in steps]).tolist():
                    self._record(history, loss, norm)
                checking = history.step % settings.dev_every == 0 or history.step == settings.steps
                checkpoints = []
                if checking and self._evaluate_dev(history, dev):
                    checkpoints.append(copy_checkpoint(folder / BEST, self.method))
                history.seconds = perf_counter() - started
                if checking or history.step % settings.save_every == 0:
                    history.scaler = self.scaler.state_dict()
                    optimiser = None if self._finished(history) else self.optimiser
                    progress = history.model_dump_json()
                    last = copy_checkpoint(folder / LAST, self.method, optimiser, progress)
                    start_write([*checkpoints, last])
                best = "" if history.best_score is None else f", dev {history.best_score:.1f}"
                advance(len(steps), f"loss {loss:.2f}{best}")

        if load_checkpoint(folder / BEST, self.method.eval()) != _FINAL:
            self._finalise(initial, dev)
            save_checkpoint(folder / BEST, self.method, progress=_FINAL)
        history.seconds = perf_counter() - started
        return history

    def step(self, step: int) -> Tensor:
        """One update, from `accumulate` batches. Gives their mean loss and the gradient's norm."""
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * schedule(step, self.settings)
        if self._unreached_parameters:
            loss = self._compute_first_gradients(step)
        else:
            loss = self._fitting_gradients(step)
        self.scaler.unscale_(self.optimiser)
        norm = self._clip()
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return torch.stack([loss, norm.to(loss)])

    def checked_step(self, step: int) -> None:
        """It waits for the device, and raises if training has diverged."""
        self._check(step + 1, *self.step(step).tolist())

    def _clip(self) -> Tensor:
        """Gives the norm before clipping."""
        weights = [weight for weight in self._parameters if weight.grad is not None]
        norm = nn.utils.get_total_norm([weight.grad for weight in weights])  # type: ignore[misc]
        if self.optimiser.defaults.get("fused") and not self.scaler.is_enabled():
            # It divides by this as it steps, as it does for a GradScaler, which spares a pass.
            self.optimiser.grad_scale = ((norm + 1e-6) / self.settings.clip).clamp(min=1)  # type: ignore[attr-defined]
        else:
            nn.utils.clip_grads_with_norm_(weights, self.settings.clip, norm)
        return norm

    def _compute_first_gradients(self, step: int) -> Tensor:
        """Also raise unless every parameter gets a gradient, here or in a sample of other steps.

        A method may train in phases. The other steps change no parameter and no buffer.
        """
        buffers = [(buffer, buffer.clone()) for buffer in self.method.buffers()]
        first_steps, step_count = np.arange(_PROBE_STEP_COUNT), max(self.settings.steps, 1)
        sampled_steps = (noise(self.seed, first_steps) % step_count).tolist()
        for index in dict.fromkeys([step, step_count - 1, *sampled_steps, *first_steps.tolist()]):
            loss = self._fitting_gradients(index)
            self._unreached_parameters = {
                name: parameter
                for name, parameter in self._unreached_parameters.items()
                if parameter.grad is None and parameter.requires_grad
            }
            if index == step and not self._unreached_parameters:
                return loss
            self.optimiser.zero_grad()
            if not self._unreached_parameters:
                for buffer, value in buffers:
                    buffer.copy_(value)
                return self._fitting_gradients(step)
        names = list(self._unreached_parameters)
        raise BenchError(
            f"{len(names)} trainable parameters of {type(self.method).__name__} never get a "
            f"gradient: {', '.join(names[:3])}{', ...' if names[3:] else ''}. Use them in the "
            "loss, or freeze them with requires_grad_(False)."
        )

    def _fitting_gradients(self, step: int) -> Tensor:
        """If memory runs out, stop merging batches; if it still does, recompute activations."""
        while True:
            with suppress(torch.OutOfMemoryError):  # Only once it is dropped are its tensors freed.
                return self._gradients(step)
            self.optimiser.zero_grad()
            if not self._merge_batches:
                self.method.economise()
                return self._gradients(step)
            self._merge_batches = False
            self.method.before_training()  # Frees the CUDA graphs of the merged batches.

    def _gradients(self, step: int) -> Tensor:
        if not all(module.training for module in self._modules):
            self.method.train()
        seed_generators(self.seed, step)
        total = torch.zeros((), device=self.device)
        for loss in self._compute_losses(step):
            self.scaler.scale(loss).backward()
            total += loss.detach()
        return total

    def _compute_losses(self, step: int) -> Iterator[Tensor]:
        """Yield the terms of the step's mean loss, one for each backward pass."""
        method, count = self.method, self.settings.accumulate
        indices = range(step * count, (step + 1) * count)
        batches: Iterable[Any] = (method.batch(self.data, self.seed, index) for index in indices)
        if self._merge_batches:
            with autocast(self.device, self.precision):
                loss = method.compute_merged_loss(batches := list(batches))
            if loss is not None:
                yield loss
                return
        for batch in batches:
            with autocast(self.device, self.precision):
                loss = method.loss(batch) / count
            yield loss

    def _stretch(self, start: int) -> range:
        """The steps up to the next at which a result is needed."""
        settings = self.settings
        periods = _READ_EVERY[self.device], settings.dev_every, settings.save_every
        return range(start, min(settings.steps, *(start + n - start % n for n in periods)))

    def _resume(self, folder: Path) -> History:
        if not (folder / LAST).exists():
            return History()
        saved = load_checkpoint(folder / LAST, self.method, self.optimiser)
        history = History.model_validate_json(saved)
        self.scaler.load_state_dict(history.scaler)
        return history

    def _finalise(self, initial: list[tuple[nn.Parameter, Tensor]], dev: Split[Any, Any]) -> None:
        """Keep a share of what training changed: all of it can overfit the training labels."""
        self.optimiser.state.clear()  # Calibrating may need its memory.
        for parameter, start in initial:
            parameter.data.lerp_(start.to(self.device), 1 - self.settings.keep)
        seed_generators(self.seed)
        self.method.calibrate(dev)

    def _finished(self, history: History) -> bool:
        settings = self.settings
        return history.step >= settings.steps or 0 < settings.patience <= history.checks_since_best

    def _check(self, steps: int, loss: float, norm: float) -> None:
        # In fp16, overflowing gradients are routine: the scaler skips the step and adapts.
        if not isfinite(loss) or not (isfinite(norm) or self.scaler.is_enabled()):
            raise BenchError(
                f"Training diverged at step {steps}: the loss is {loss:.3g}, and the "
                f"gradient norm {norm:.3g}. Try a lower train.lr, or train.precision=fp32."
            )

    def _record(self, history: History, loss: float, norm: float) -> None:
        history.step += 1
        self._check(history.step, loss, norm)
        history.recent_losses.append(loss)
        steps = self.settings.steps
        if len(history.recent_losses) * _CURVE_POINTS >= steps or history.step == steps:
            point = history.step, fmean(history.recent_losses)
            history.curves.setdefault("train_loss", []).append(point)
            history.recent_losses = []

    def _evaluate_dev(self, history: History, dev: Split[Any, Any]) -> bool:
        """Record the dev score, and return whether the current weights are the ones to keep."""
        score = dev.score(predict(self.method.eval(), dev, self.seed).predictions)
        history.curves.setdefault(f"dev_{score.metric}", []).append((history.step, score.value))
        history.checks_since_best += 1
        latest = self.settings.select == "last"
        if latest or history.best_score is None or score.value > history.best_score:
            history.best_score, history.checks_since_best = score.value, 0
        if score.value == history.best_score:  # Of equals, the one that has trained longer.
            history.best_step = history.step
        return history.best_step == history.step


def schedule(step: int, settings: TrainSettings) -> float:
    """The share of the peak rate at `step`, from 0: linear warm-up, then the decay."""
    warmup = min(settings.warmup, settings.steps // 2)
    if step < warmup:
        return (step + 1) / warmup
    if settings.decay == "step":
        return 0.1 ** (step // _DECAY_EVERY)
    return 1.0 if settings.decay == "none" else (settings.steps - step) / (settings.steps - warmup)


def _optimiser(method: Trainable, settings: TrainSettings) -> torch.optim.Optimizer:
    groups = defaultdict(list)
    for name, parameter in method.named_parameters():
        if parameter.requires_grad:
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0  # Not biases and norms.
            groups[method.learning_rate(name), decay].append(parameter)
    if not groups:
        raise BenchError(f"{type(method).__name__} has nothing to train. Set train.steps=0.")
    chosen = [
        {"params": parameters, "peak": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
    if settings.optimiser == "adadelta":
        return torch.optim.Adadelta(chosen, rho=0.9, foreach=True)
    if settings.optimiser == "sgd":
        return torch.optim.SGD(chosen, foreach=True)
    return torch.optim.AdamW(chosen, fused=True)
