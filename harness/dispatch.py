"""Running a sweep's points in child processes, here or on the workers of a Dask cluster."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_text, write_text
from relshot.harness.grids import Point
from relshot.harness.isolation import ChildProcess, Failure
from relshot.harness.store import Store
from relshot.harness.sweep_jobs import prepare_point, run_job
from relshot.leaderboards.runs import PREDICTIONS, RESULT, SHEET
from relshot.methods.optional import library

_FILES = PREDICTIONS, SHEET, RESULT  # The last one marks a run as finished.
_WORKER_LOCK = threading.Lock()  # A job expects the whole device, so a worker runs one at a time.
_PREEMPTION_EXIT_CODES = -9, -15  # SIGKILL, which Windows does not define, and SIGTERM.


@dataclass
class PointOutcome:
    run_ids: list[str] = field(default_factory=list)
    """The result id of each job that finished, in the order of the jobs."""
    failure: Failure | None = None
    """The first failure."""
    files: dict[str, list[str]] = field(default_factory=dict)
    """From a cluster: the content of `_FILES`, by result id."""

    def save_files(self, store: Store) -> None:
        for run_id, contents in self.files.items():
            with store.lock(run_id):
                if store.finished(run_id):
                    continue
                for name, content in zip(_FILES, contents, strict=True):
                    write_text(store.run_folder(run_id) / name, content)


def run_locally(
    batches: Sequence[Sequence[Point]], child: ChildProcess, quiet: bool
) -> Iterator[tuple[int, list[PointOutcome]]]:
    """Yield each batch's index and the outcomes of its points."""
    for index, points in enumerate(batches):
        yield index, [_run_point(child, point, quiet) for point in points]


def run_on_cluster(
    batches: Sequence[Sequence[Point]], scheduler: str
) -> Iterator[tuple[int, list[PointOutcome]]]:
    """Yield each batch's index and the outcomes of its points, in order of completion."""
    if not batches:
        return
    distributed = library("distributed")
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BenchError(f"No Dask scheduler answers at {scheduler}: {error}.") from None
    with client:
        # Dask gives the batch of a worker that dies to another.
        futures = {client.submit(_run_batch, b, pure=False): i for i, b in enumerate(batches)}
        for future in distributed.as_completed(futures, loop=client.loop):
            index = futures.pop(future)
            try:
                outcomes = future.result()
            except Exception as error:  # Such as KilledWorker, after several workers have died.
                failure = Failure.from_exception(error)
                outcomes = [PointOutcome(failure=failure) for _ in batches[index]]
            future.release()  # Otherwise Dask runs it again when its worker leaves.
            yield index, outcomes


def _run_batch(points: Sequence[Point]) -> list[PointOutcome]:
    """Run points that share their models, on a Dask worker."""
    store, outcomes = Store(), []
    with _WORKER_LOCK, ChildProcess() as child:
        for point in points:
            outcome = _run_point(child, point, quiet=True)
            # A cluster that preempts a worker may signal the child first. If the worker survives
            # to see a second failure, the job itself is the cause.
            if outcome.failure and outcome.failure.exit_code in _PREEMPTION_EXIT_CODES:
                outcome = _run_point(child, point, quiet=True)
            for run_id in outcome.run_ids:
                outcome.files[run_id] = [read_text(store.run_folder(run_id) / n) for n in _FILES]
            outcomes.append(outcome)
    return outcomes


def _run_point(child: ChildProcess, point: Point, quiet: bool) -> PointOutcome:
    """Run every job of `point`. One that fails does not stop the others."""
    sharing_flags = child.call(prepare_point, point, quiet)
    if isinstance(sharing_flags, Failure):
        return PointOutcome(failure=sharing_flags)
    outcome, share_work = PointOutcome(), True
    for job_index, is_shared in enumerate(sharing_flags):
        reply = child.call(run_job, point, job_index, share_work, quiet)
        if share_work and is_shared and isinstance(reply, Failure) and reply.exit_code is not None:
            share_work = False  # The inputs of another job may have caused the exit.
            reply = child.call(run_job, point, job_index, share_work, quiet)
        if isinstance(reply, Failure):
            outcome.failure = outcome.failure or reply
        else:
            outcome.run_ids.append(reply)
    return outcome
