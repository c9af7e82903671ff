"""A job is one method, task and seed, with everything settled and checked before any work."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any

from relshot.episodes.episode_split import EpisodeSplit
from relshot.episodes.errors import unknown
from relshot.episodes.fewshot import FewShotTask
from relshot.episodes.hashing import file_fingerprint, fingerprint
from relshot.episodes.task import Split, Training, shortened
from relshot.episodes.tasks import AnyTask
from relshot.harness.configuring import (
    calibration_size,
    configure,
    device_for,
    environment_of,
    select_relevant_environment,
)
from relshot.harness.opened_files import FileTracker
from relshot.harness.seeding import seed_generators
from relshot.harness.sources import CodeDependencies
from relshot.harness.starting import START, TRAINED_RELATIONS, starting_run
from relshot.leaderboards.result import FOLD
from relshot.leaderboards.runs import Run
from relshot.methods.base import Method
from relshot.methods.pretrained import revision

_INHERITED = "paper protocol", "transductive", "its starting weights"
_PREDICTION_ROOTS = ["relshot.harness.evaluation.predict", "relshot.episodes.masks.masked"]
_TRAINING_ROOTS = ["relshot.harness.trainer.Trainer", "relshot.episodes.task.Training"]


@dataclass(frozen=True)
class Setup:
    """What the seeds of one method on one task have in common."""

    method: type[Method]
    method_name: str
    preset: str
    config: Any
    given: Mapping[str, Any]
    """Those of the method's settings that the user gave."""
    environment: dict[str, str]
    """The device, the training precision, and the versions of the libraries that compute."""
    task: AnyTask
    split: Split[Any, Any]
    sampling_seconds: float
    training: Training[Any] | None
    dev: Split[Any, Any] | None
    calibration: EpisodeSplit | None
    start: Run | None
    """The run whose weights the model starts from."""

    @property
    def device(self) -> str:
        return self.environment["device"]

    @property
    def encoder(self) -> str | None:
        return getattr(self.config, "encoder", None) or None

    @cached_property
    def method_code(self) -> CodeDependencies:
        return CodeDependencies(self.method)

    @cached_property
    def training_code(self) -> CodeDependencies:
        """The method, the trainer, and what they use of the training and dev data's classes."""
        if not self.training or not self.dev:
            return self.method_code
        examples = self.training.examples
        is_list = isinstance(examples, list | tuple) and examples
        classes = [type(self.dev), type(examples[0] if is_list else examples)]
        return CodeDependencies(self.method, [*_PREDICTION_ROOTS, *_TRAINING_ROOTS, *classes])

    @cached_property
    def file_tracker(self) -> FileTracker:
        return FileTracker(self.method, self.config, self.method_code)

    @cached_property
    def model_hashes(self) -> dict[str, str]:
        """The code, weights and data that a model comes from."""
        hashes = method_hashes(self.method, self.config, self.method_code)
        if self.start:
            hashes["start"] = file_fingerprint(self.start.weights())
        if self.training and self.dev:
            hashes["trainer_code"] = self.training_code.compute_hash()
            hashes["train"] = self.training.fingerprint
            hashes["dev"] = fingerprint(self.dev.fingerprint, self.dev.layout)
        return hashes

    @cached_property
    def hashes(self) -> dict[str, str]:
        roots: list[type | str] = [*_PREDICTION_ROOTS, type(self.split)]
        scoring = CodeDependencies(self.method, roots, ["score", "sheet", "records"]).compute_hash()
        hashes = self.model_hashes | {"scoring_code": scoring, "layout": self.split.layout}
        if self.calibration:
            hashes["none_rule"] = fingerprint(self.calibration.fingerprint, self.calibration.layout)
        return hashes

    @property
    def settings(self) -> dict[str, Any]:
        return {**self.config.flat(), **self.task.settings}

    @property
    def extra_information(self) -> list[str]:
        """What the method has that others do not."""
        extra = ["unlabelled text"] * bool(self.training and self.training.unlabelled)
        extra += ["relation descriptions"] * bool(self.task.settings.get("data.descriptions"))
        if fields := self.task.settings.get("data.fields"):
            extra.append(f"the fields {', '.join(fields)}")
        if self.start:
            earlier = self.start.result
            extra.append(f"the weights of {earlier.name} on {earlier.data} ({earlier.id[:6]})")
            extra += earlier.extra_information
        return list(dict.fromkeys(extra))

    @property
    def details(self) -> dict[str, Any]:
        """Of the training data, and of all that the starting weights have learnt."""
        details = dict(self.training.details) if self.training else {}
        if earlier := self.start and self.start.result.details.get(TRAINED_RELATIONS):
            details[TRAINED_RELATIONS] = sorted({*earlier, *details.get(TRAINED_RELATIONS, ())})
        return details

    @cached_property
    def notes(self) -> list[str]:
        notes = [*self.task.notes, *(self.training.notes if self.training else ())]
        if self.calibration:
            notes += self.task.training(False).notes
        if self.method.transductive:
            notes.append("transductive: a prediction may depend on other evaluated items")
        if self.task.data in self.method.chosen_on:
            notes.append("its defaults were chosen on this data")
        changes = [
            f"{k}={v}"
            for k, (v, _) in self.departures(self.preset).items()
            if k not in ("encoder", START)
        ]
        if changes:
            notes.append(f"changed from the preset: {', '.join(changes)}")
        if self.start:
            inherited = (n for n in self.start.result.notes if n.startswith(_INHERITED))
            notes += [f"its starting weights: {note}" for note in inherited]
        elif self.method.trains and not self.training:
            notes.append("untrained")
        return list(dict.fromkeys(notes + shortened(self.task, len(self.split))))

    def departures(self, preset: str) -> dict[str, tuple[Any, Any]]:
        """Each setting that is not that preset's: its value here, and there."""
        usual = configure(self.method, preset, self.task, {})
        theirs = usual.flat()
        return {k: (v, theirs[k]) for k, v in self.config.changes(usual).items()}


@dataclass(frozen=True)
class Job:
    setup: Setup
    seed: int

    @property
    def question(self) -> object:
        """Equal for the seeds and folds of one task on one data set."""
        task = self.setup.task
        return id(task) if task.settings.get(FOLD) is None else (task.name, task.data)

    @cached_property
    def circle(self) -> object:
        """Equal for jobs whose evaluations can share work."""
        setup = self.setup
        if not setup.method.shares_work or setup.calibration:
            return self.id
        return self.model_id, fingerprint(setup.config.flat()), setup.task.data

    def construct(self) -> Method:
        seed_generators(self.seed)
        return self.setup.method(self.setup.config, self.setup.task.schema)

    @cached_property
    def model_id(self) -> str:
        """Equal for jobs that can share a model: the task's name and reported items are no part."""
        setup = self.setup
        return fingerprint(
            setup.config.flat(incidental=False),
            setup.task.schema.model_dump(),
            setup.model_hashes,
            select_relevant_environment(setup.environment),
            self.seed,
        )

    @cached_property
    def id(self) -> str:
        """Also its result's id, unless the method opens files: see `derive_id`."""
        setup = self.setup
        labels = setup.method_name, setup.preset, setup.task.name, setup.task.data, setup.notes
        return fingerprint(
            self.model_id, setup.split.fingerprint, setup.hashes, setup.settings, labels
        )


def set_up(
    method: type[Method],
    method_name: str,
    task: AnyTask,
    *,
    preset: str | None,
    settings: Mapping[str, Any],
    items: int | None,
    device: str,
) -> Setup:
    device = device_for(method, method_name, device)
    presets = {"quick": {}, **method.presets}
    preset = preset or task.defaults.get("preset")
    preset = preset or ("paper" if device == "cuda" and "paper" in presets else "quick")
    if preset not in presets:
        raise unknown(f"preset of {method_name}", preset, presets)
    known = method.Config().flat()
    defaults = {key: value for key, value in task.defaults.items() if key in known}
    config = configure(method, preset, task, defaults | dict(settings))

    if items is None:
        items = (device == "cpu" and method.cpu_items) or task.default_items
    started = perf_counter()
    split = task.reported(items)
    sampling_seconds = perf_counter() - started

    training = dev = None
    if method.trains and config.train.steps:
        training, dev = task.training(method.uses_unlabelled), task.dev(config.train.dev_items)
    environment = environment_of(method, config, device)
    flat = config.flat()
    return Setup(
        method, method_name, preset, config,
        {key: "auto" if value == "auto" else flat[key] for key, value in settings.items()},
        environment, task, split, sampling_seconds, training, dev,
        _calibration(method, config, task),
        starting_run(flat[START], task) if flat.get(START) else None,
    )  # fmt: skip


def _calibration(method: type[Method], config: Any, task: AnyTask) -> EpisodeSplit | None:
    """The episodes on which the shared none-of-the-above rule is fitted, if it is needed."""
    if not isinstance(task, FewShotTask) or not task.shape.none or method.answers_none(config):
        return None
    task.training(False)  # Refuses training relations that are also evaluated.
    return task.calibration(calibration_size(method))


def method_hashes(
    method: type[Method], config: Any, code: CodeDependencies | None = None
) -> dict[str, str]:
    """The code, and the encoder and other files, that a method is built from."""
    code = code or CodeDependencies(method)
    hashes = {"method_code": code.compute_hash()} | method.resources(config)
    for key, value in config.flat().items():
        named = isinstance(value, str) and os.path.isfile(value) and not config.is_choice(key)
        if named and key not in (*hashes, START):
            hashes[key] = file_fingerprint(Path(value))
    encoder = getattr(config, "encoder", None)
    if encoder and (method.trains or os.path.isdir(Path(encoder).expanduser())):
        hashes["encoder"] = revision(encoder)
    return hashes
