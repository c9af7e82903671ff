"""The steps of a sweep that run a method's code. They are called in a `ChildProcess`."""

from collections import Counter
from collections.abc import Sequence
from functools import cache
from statistics import mode
from typing import NamedTuple

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import fingerprint
from relshot.episodes.supervised import SupervisedTask
from relshot.harness.display import Display
from relshot.harness.grids import Point
from relshot.harness.jobs import Job
from relshot.harness.runner import plan
from relshot.harness.store import OPENED_FILES, Store
from relshot.harness.worker import Worker
from relshot.leaderboards.result import Result

_planned_jobs: dict[str, list[Job]] = {}
"""The jobs of the latest point only, because a job holds all of its data."""


class JobSummary(NamedTuple):
    seed: int
    question: object
    run_key: str
    """Compared with `compute_run_key` to find the job's stored result."""
    model_id: str


def summarize_point(
    point: Point, is_search: bool, is_remote: bool
) -> tuple[Point, list[JobSummary]]:
    """Validate `point`, and return it as it is to be dispatched, with a summary of each job."""
    jobs = plan(point.method, **point.options)
    if is_search:
        _check_searchable(jobs)
    summaries = [
        JobSummary(job.seed, job.question, _compute_job_key(job, is_remote), job.model_id)
        for job in jobs
    ]
    return _pin_defaults(point, jobs) if is_remote else point, summaries


def prepare_point(point: Point, quiet: bool) -> list[bool]:
    """Plan and announce `point`. Return, for each job, whether it is predicted with others."""
    jobs = _get_jobs(point)
    _get_worker(quiet).announce(jobs)
    group_sizes = Counter(job.circle for job in jobs)
    return [group_sizes[job.circle] > 1 for job in jobs]


def run_job(point: Point, job_index: int, share_work: bool, quiet: bool) -> str:
    """Finish one job of `point`, and return its result's id."""
    jobs = _get_jobs(point)
    return _get_worker(quiet).finish(jobs[job_index], jobs if share_work else ()).id


def compute_run_key(result: Result, is_remote: bool) -> str:
    """Identify the work behind `result`. A remote key ignores the device and library versions."""
    if not is_remote:
        return result.id
    items = result.task, result.data, result.preset, result.fingerprint
    hashes = {name: value for name, value in result.hashes.items() if name != OPENED_FILES}
    return fingerprint(result.method, result.seed, *items, result.settings, hashes)


def _compute_job_key(job: Job, is_remote: bool) -> str:
    if not is_remote:
        return job.id
    setup = job.setup
    items = setup.task.name, setup.task.data, setup.preset, setup.split.fingerprint
    return fingerprint(setup.method_name, job.seed, *items, setup.settings, setup.hashes)


def _get_jobs(point: Point) -> list[Job]:
    key = repr(point)  # Equality would confuse the setting values 1, 1.0 and true.
    if key not in _planned_jobs:
        _planned_jobs.clear()
        _planned_jobs[key] = plan(point.method, **point.options)
    return _planned_jobs[key]


@cache
def _get_worker(quiet: bool) -> Worker:
    """One for the process, so that consecutive points reuse the loaded model."""
    return Worker(Store(), Display(quiet))


def _check_searchable(jobs: Sequence[Job]) -> None:
    tasks = {job.setup.task for job in jobs}
    names = [task.name for task in tasks if isinstance(task, SupervisedTask) and task.folds_overlap]
    if len(names) > len(set(names)):
        raise BenchError(
            f"Each fold of {mode(names)} has other folds' test sentences in its dev data. Search "
            "one data.fold at a time."
        )


def _pin_defaults(point: Point, jobs: Sequence[Job]) -> Point:
    """Make this machine's defaults explicit, because a worker with a GPU has different ones."""
    setup = jobs[0].setup
    if any(job.setup.preset != setup.preset for job in jobs):
        raise BenchError("Its data sets have different default presets. Name one: preset = ...")
    episode_options = {"episodes": len(setup.split)} if setup.task.kind == "few-shot" else {}
    return point.on(preset=setup.preset, **episode_options)
