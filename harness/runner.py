"""From a request to results: the same path for every method and every kind of task."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

from relshot.episodes.errors import BenchError
from relshot.episodes.protocol import Protocol, SplitName
from relshot.episodes.tasks import AnyTask, TaskMaker, listed, task_kind
from relshot.harness.configuring import Device, divide_settings
from relshot.harness.display import Display
from relshot.harness.jobs import Job, set_up
from relshot.harness.store import Store
from relshot.harness.worker import Worker
from relshot.leaderboards.result import Result, summarise_folds, summarise_seeds
from relshot.methods import Method, find_method
from relshot.methods.registry import check_kind, label_of


def run(
    method: str | type[Method],
    task: str | Sequence[str],
    data: str | Sequence[str] | None = None,
    *,
    name: str | None = None,
    force: bool = False,
    quiet: bool = False,
    **options: Any,
) -> list[Result]:
    """Train `method` once for each seed, and evaluate it on each task and data set.

    The `options` are those of `plan`. Trained models and finished results are reused, unless
    `force` is set; they are then replaced once the new result is complete. Several folds are
    followed by their mean, and several seeds by theirs, whose `seed` is None.
    """
    return _finish(plan(method, task, data, **options), name, quiet, force)


def plan(
    method: str | type[Method],
    task: str | Sequence[str],
    data: str | Sequence[str] | None = None,
    *,
    train_data: str | None = None,
    preset: str | None = None,
    encoder: str | None = None,
    episodes: int | None = None,
    episode_seed: int = 0,
    seeds: Sequence[int] = (0,),
    split: SplitName = "test",
    protocol: Protocol = "standard",
    settings: Mapping[str, Any] | None = None,
    device: Device = "auto",
) -> list[Job]:
    """The jobs for the arguments of `bench run`, all checked. `settings` is its `--set`."""
    cls, label = find_method(method), label_of(method)
    settings, of_data = divide_settings(cls, settings, encoder)
    for task_name in listed(task):  # Before any data is read, or downloaded.
        check_kind(cls, label, task_kind(task_name), task_name)
    train_data = train_data and str(train_data)
    make = TaskMaker(train_data, split, protocol, cls.paper_trains_on_dev, episode_seed, of_data)
    tasks = [
        made
        for data_name in ([None] if data is None else listed(data))
        for task_name in listed(task)
        for made in make(task_name, data_name)
    ]
    return _jobs(
        cls, label, tasks, seeds, preset=preset, settings=settings, items=episodes, device=device
    )


def run_tasks(
    method: str | type[Method],
    tasks: Sequence[AnyTask],
    *,
    preset: str | None = None,
    items: int | None = None,
    seeds: Sequence[int] = (0,),
    settings: Mapping[str, Any] | None = None,
    name: str | None = None,
    device: Device = "auto",
    force: bool = False,
    quiet: bool = False,
) -> list[Result]:
    """As `run`, on task objects."""
    cls, label = find_method(method), label_of(method)
    for task in tasks:
        check_kind(cls, label, task.kind, task.name)
    options = {"preset": preset, "settings": settings or {}, "items": items, "device": device}
    return _finish(_jobs(cls, label, tasks, seeds, **options), name, quiet, force)


def with_means(
    finished: Sequence[tuple[object, Result]], keep: Callable[[Result], Result]
) -> list[Result]:
    """Each question's results, with the means of its folds and seeds, which go through `keep`."""
    questions: dict[object, dict[object, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for question, result in finished:
        questions[question][result.seed].append(result)
    results: list[Result] = []

    def gather(members: list[Result], mean: Callable[[list[Result]], Result]) -> Result:
        if len(members) > 1:
            results.append(keep(mean(members)))
        return results[-1]

    for by_seed in questions.values():
        of_seeds = []
        for of_folds in by_seed.values():
            results += of_folds
            of_seeds.append(gather(of_folds, summarise_folds))
        gather(of_seeds, summarise_seeds)
    return results


def _jobs(
    method: type[Method], label: str, tasks: Sequence[AnyTask], seeds: Sequence[int], **options: Any
) -> list[Job]:
    if not tasks:
        raise BenchError("Name at least one task and one data set.")
    if not seeds or len(set(seeds)) < len(seeds) or not all(0 <= seed < 2**32 for seed in seeds):
        raise BenchError(f"Seeds must be different numbers from 0 to {2**32 - 1}.")
    setups = [set_up(method, label, task, **options) for task in tasks]
    return [Job(setup, seed) for seed in seeds for setup in setups]  # A model's jobs are adjacent.


def _finish(jobs: Sequence[Job], name: str | None, quiet: bool, force: bool) -> list[Result]:
    worker = Worker(Store(), Display(quiet), force)
    worker.announce(jobs)
    with closing(worker):
        finished = [(job.question, worker.keep(worker.finish(job, jobs), name)) for job in jobs]
    return with_means(finished, lambda mean: worker.keep(mean, name))
