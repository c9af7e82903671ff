"""From the names that users type to task objects, of whichever kind."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from relshot.episodes import classification, extraction_sets
from relshot.episodes.corpora import Shelf
from relshot.episodes.errors import BenchError
from relshot.episodes.extraction import ExtractionTask
from relshot.episodes.extraction_sets import PUBLIC, PublicSet
from relshot.episodes.fewshot import FewShotTask
from relshot.episodes.protocol import Protocol, SplitName
from relshot.episodes.shapes import NONE_TASKS, STANDARD_TASKS, parse_task
from relshot.episodes.sheets import Sheet
from relshot.episodes.supervised import LabelledSet, SupervisedTask
from relshot.episodes.task import Kind, Split, Task

AnyTask = Task[Any, Any, Any]

_SUPERVISED: dict[str, tuple[Kind, str]] = {
    "semeval": ("classification", "SemEval-2010 Task 8: 19 labels, scored officially"),
    "classify": ("classification", "Classification of --data demo, a folder of splits, or a file"),
    **{name: ("extraction", public.about) for name, public in PUBLIC.items()},
    "perd": ("extraction", "PERD, which is not public: your own copy, by triple F1"),
    "extract": (
        "extraction",
        "Extraction from --data demo, demo-zh, a folder of splits, or a file",
    ),
}


def task_names() -> dict[str, str]:
    names = {name: "{}-way {}-shot".format(*parse_task(name)) for name in STANDARD_TASKS}
    names["NwKs"] = "Any other N ≥ 2 and K ≥ 1"
    names["NwKs-notaR"] = "With R% none-of-the-above queries, as in 5w1s-nota15 or 5w5s-nota50"
    return names | {name: about for name, (_, about) in _SUPERVISED.items()}


def listed(names: str | Sequence[str]) -> list[str]:
    """One name or several, of tasks or data sets, each once."""
    return [str(names)] if isinstance(names, str | PathLike) else [*dict.fromkeys(map(str, names))]


def normal_name(name: str) -> str:
    return name.strip().lower()


def task_kind(name: str) -> Kind:
    """The kind of the task of that name. It reads no data."""
    if known := _SUPERVISED.get(normal_name(name)):
        return known[0]
    parse_task(name, [*STANDARD_TASKS, *NONE_TASKS, *_SUPERVISED])
    return "few-shot"


@dataclass(frozen=True)
class TaskMaker:
    """Makes the tasks of one run, which have these options in common."""

    train_data: str | None = None
    split: SplitName = "test"
    protocol: Protocol = "standard"
    paper_merges: bool = False
    episode_seed: int = 0
    settings: Mapping[str, Any] = field(default_factory=dict)
    shelf: Shelf = field(default_factory=Shelf)

    def __call__(self, name: str, data: str | None = None) -> Sequence[AnyTask]:
        """The task on that data, or on its own; or its folds, if the settings ask for them."""
        makers = {
            "few-shot": self._few_shot,
            "classification": self._classification,
            "extraction": self._extraction,
        }
        return list(makers[task_kind(name)](normal_name(name), data))

    def _few_shot(self, name: str, data: str | None) -> Iterator[AnyTask]:
        yield FewShotTask(
            name,
            data or "fewrel1",
            train_data=self.train_data,
            split=self.split,
            protocol=self.protocol,
            episode_seed=self.episode_seed,
            settings=self.settings,
            shelf=self.shelf,
        )

    def _classification(self, name: str, data: str | None) -> Iterator[AnyTask]:
        if name == "semeval":
            self._own_data_only(name, data, "classify")
            given = classification.semeval_set()
        else:
            given = classification.users_set(_needed(name, data), self.train_data)
        for fold in self._folds(classification.ClassificationTask, given.settings):
            yield self._supervised(classification.ClassificationTask, name, given, fold)

    def _extraction(self, name: str, data: str | None) -> Iterator[AnyTask]:
        if name in PUBLIC:
            self._own_data_only(name, data, "extract")
            yield from self._public(name, PUBLIC[name])
            return
        null = str(self.settings.get("data.null", "auto"))
        if name == "perd":
            given = extraction_sets.perd_set(data, self.train_data, null)
        else:
            given = extraction_sets.users_set(_needed(name, data), self.train_data, null)
        for fold in self._folds(ExtractionTask, given.settings):
            yield self._supervised(ExtractionTask, name, given, fold)

    def _public(self, name: str, public: PublicSet) -> Iterator[AnyTask]:
        if public.has_folds and "data.folds" in self.settings:
            raise BenchError(f"{name} has its own folds. Drop data.folds; data.fold picks one.")
        for fold in self._folds(ExtractionTask, public.settings):
            yield self._supervised(ExtractionTask, name, public.read(name, fold), fold)

    def _own_data_only(self, name: str, data: str | None, general: str) -> None:
        if data not in (None, name) or self.train_data:
            raise BenchError(
                f"--task {name} has its own data, found through BENCH_DATA_DIR. For other --data "
                f"or --train-data, use --task {general}."
            )

    def _folds(self, task: type[SupervisedTask[Any]], own: Mapping[str, Any]) -> list[int | None]:
        options = task.Settings().updated({**own, **self.settings}).data
        if options.fold is None:
            return [*range(options.folds)] if options.folds else [None]
        if options.fold >= (options.folds or 0):
            raise BenchError("data.fold counts from 0, and must be less than data.folds.")
        return [options.fold]

    def _supervised(
        self, task: type[SupervisedTask[Any]], name: str, given: LabelledSet[Any], fold: int | None
    ) -> AnyTask:
        return task(
            name,
            given,
            split=self.split,
            protocol=self.protocol,
            paper_merges=self.paper_merges,
            train_data=self.train_data,
            episode_seed=self.episode_seed,
            settings={**self.settings, "data.fold": fold},
        )


def rebuild_split(task: AnyTask, sheet: Sheet) -> Split[Any, Any]:
    """Return the split of `task` against which the stored `sheet` is verified."""
    return task.rebuild_split(sheet) if isinstance(task, SupervisedTask) else task.reported(sheet.n)


def _needed(name: str, data: str | None) -> str:
    if not data:
        raise BenchError(f"--task {name} needs --data: demo, a folder of splits, or one file.")
    return data
