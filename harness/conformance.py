"""What must hold for any method, tried on a few items after a little training."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import isclose
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from pydantic import BaseModel
lazy import torch

from relshot.episodes.errors import BenchError
from relshot.episodes.sampler import Episodes
from relshot.episodes.task import every_input
from relshot.harness.configuring import Device
from relshot.harness.evaluation import predict, predict_inputs, reject_system_exit
from relshot.harness.jobs import Job, Setup
from relshot.harness.runner import plan
from relshot.harness.seeding import seed_generators
from relshot.methods.base import Method
from relshot.methods.registry import find_method
lazy from relshot.harness.checkpoints import load_checkpoint, save_checkpoint
lazy from relshot.harness.models import build, trainer_for

_TASKS = {"few-shot": "4w2s", "classification": "classify", "extraction": "extract"}
_ITEMS, _STEPS, _MORE_STEPS = 12, 3, 10


class Check(BaseModel):
    task: str
    check: str
    passed: bool
    detail: str = ""


def check(
    method: str | type[Method],
    task: str | None = None,
    data: str = "demo",
    *,
    train_data: str | None = None,
    encoder: str | None = None,
    settings: Mapping[str, Any] | None = None,
    device: Device = "cpu",
) -> list[Check]:
    """Each check on `task`, or on a task of each of the method's kinds. Nothing is stored."""
    checks: list[Check] = []
    for name in [task] if task else [_TASKS[kind] for kind in find_method(method).kinds]:
        first, *_ = plan(
            method, name, data, train_data=train_data, encoder=encoder, episodes=_ITEMS,
            settings=settings, device=device,
        )  # fmt: skip
        checks += _Trial(first.setup).checks()
    return checks


class _Trial:
    def __init__(self, setup: Setup) -> None:
        split: Any = setup.split
        self.setup, self.items = setup, split.closed() if setup.calibration else split
        self.inputs = every_input(self.items)

    def checks(self) -> Iterator[Check]:
        tries: dict[str, Callable[[], str | None]] = {
            "valid output": self._valid_output,
            "same seed, same result": self._same_seed,
        }
        if not self.setup.method.transductive:
            tries["no batch mates"] = self._batch_mates
        if isinstance(self.inputs, Episodes):
            tries["no class order"] = self._class_order
        if self.setup.method.trains:
            tries["save and load"] = self._save_and_load
        for name, attempt in tries.items():
            try:
                with reject_system_exit(self.setup.method_name):
                    fault = attempt()
            except BenchError as error:
                fault = str(error)
            first = name == "valid output"
            detail = fault or ("" if not first or _varied(self.expected) else _CONSTANT)
            yield Check(task=self.setup.task.name, check=name, passed=not fault, detail=detail)
            if fault and first:
                return

    def _valid_output(self) -> None:
        predict(self.method, self.items)

    def _same_seed(self) -> str | None:
        first, second = (self._answers(self._briefly_trained()[0], self.inputs) for _ in range(2))
        advice = "Draw from random, numpy.random or torch, which are seeded, or fix your own seed."
        return _fault(first, second, "in a second run with the same seed", advice)

    def _batch_mates(self) -> str | None:
        alone = [self._answers(self.method, _alone(self.inputs, i))[0] for i in range(len(self))]
        advice = "Statistics of a batch, its padding, or earlier calls must not reach a prediction."
        return _fault(self.expected, alone, "when it is predicted alone", advice)

    def _class_order(self) -> str | None:
        given, ways = self.inputs, self.inputs.support.shape[1]
        for order in (np.roll(np.arange(ways), 1), np.arange(ways)[::-1]):
            about = None if given.descriptions is None else given.descriptions[:, order]
            moved = replace(given, support=given.support[:, order][:, :, ::-1], descriptions=about)
            back = np.argsort(order)
            rows = self._answers(self.method, moved)
            scores = [row and [row[i] for i in back] + row[ways:] for row in rows]
            advice = "Treat every class alike, and every shot."
            when = "when its classes and shots are reordered"
            if fault := _fault(self.expected, scores, when, advice):
                return fault
        return None

    def _save_and_load(self) -> str | None:
        fresh = build(Job(self.setup, 1))
        with TemporaryDirectory() as folder, torch.no_grad():
            for weights in self.method.parameters():  # So that none equals its initial value.
                weights += 1e-3 * torch.randn_like(weights)
            save_checkpoint(Path(folder, "weights"), self.method)
            load_checkpoint(Path(folder, "weights"), fresh)
        advice = "Keep all that is learnt in parameters and persistent buffers, as attributes."
        loaded = dict(fresh.named_parameters())
        for name, weights in self.method.named_parameters():
            if name not in loaded or not torch.equal(weights, loaded[name]):
                return f"The weights {name} are lost. {advice}"
        before, after = (self._answers(method, self.inputs) for method in (self.method, fresh))
        return _fault(before, after, "after saving and loading", advice)

    def __len__(self) -> int:
        return len(self.setup.split)

    @cached_property
    def method(self) -> Any:
        """Trained until its answers differ: equal ones would pass every check."""
        method, step = self._briefly_trained()
        for done in range(_STEPS, self.setup.config.train.steps, _MORE_STEPS) if step else ():
            if _varied(self._answers(method, self.inputs)):
                break
            for number in range(done, min(done + _MORE_STEPS, self.setup.config.train.steps)):
                step(number)
        if self.setup.dev:
            method.eval().calibrate(self.setup.task.dev(50))
        return method

    @cached_property
    def expected(self) -> list[Any]:
        return self._answers(self.method, self.inputs)

    def _briefly_trained(self) -> tuple[Any, Any]:
        """A new model, and the function that makes its next steps."""
        setup, job = self.setup, Job(self.setup, 0)
        if not setup.method.trains:
            return job.construct(), None
        method = build(job)
        if not setup.training:
            return method, None
        trainer = trainer_for(job, method)
        trainer.prepare()
        for number in range(min(_STEPS, setup.config.train.steps)):
            trainer.checked_step(number)
        return method, trainer.checked_step

    def _answers(self, method: Any, inputs: Any) -> list[Any]:
        seed_generators(0)
        if method.trains:
            method.eval()  # This also empties its caches, which would hide a batch's effect.
        return predict_inputs(method, inputs)


_CONSTANT = "It gives every item the same answer, so the other checks say little."


def _alone(inputs: Any, i: int) -> Any:
    return inputs[np.array([i])].compact() if isinstance(inputs, Episodes) else inputs[i : i + 1]


def _varied(answers: Sequence[Any]) -> bool:
    return any(answer != answers[0] for answer in answers)


def _fault(ours: Sequence[Any], theirs: Sequence[Any], when: str, advice: str) -> str | None:
    for item, pair in enumerate(zip(ours, theirs, strict=True)):
        for a, b in _gaps(*pair):
            return f"Item {item} gets {a!r:.60}, but {b!r:.60} {when}. {advice}"
    return None


def _gaps(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    """The parts of two JSON values that differ by more than rounding."""
    if isinstance(a, dict) and isinstance(b, dict) and a.keys() == b.keys():
        a, b = list(a.values()), [b[key] for key in a]
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b):
        for pair in zip(a, b, strict=True):
            yield from _gaps(*pair)
    elif isinstance(a, int | float) and isinstance(b, int | float):
        if not isclose(a, b, rel_tol=1e-5, abs_tol=1e-4):
            yield a, b
    elif a != b:
        yield a, b
