"""Sweeps: which points are still to do, their results, and the winner of a search."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean

from relshot.harness.dispatch import run_locally, run_on_cluster
from relshot.harness.display import Display
from relshot.harness.grids import Point, read_sweep
from relshot.harness.isolation import ChildProcess, Failure
from relshot.harness.runner import with_means
from relshot.harness.store import OPENED_FILES, Store
from relshot.harness.sweep_jobs import JobSummary, compute_run_key, summarize_point
from relshot.harness.worker import Worker
from relshot.leaderboards.reporting import check_page, sweep_page
from relshot.leaderboards.result import Result
from relshot.leaderboards.submitting import submit


@dataclass
class Row:
    """A point of a grid, and what came of it."""

    point: Point
    results: list[Result] = field(default_factory=list)
    """As `run` gives them. A row that failed has none."""
    error: str = ""
    ranked: bool = False
    """Whether it is one of a search's trials, on dev."""
    traceback: str = ""
    """Of the `error`, if the method raised it, exited or crashed."""

    def record_failure(self, failure: Failure) -> None:
        """Keep the first failure only."""
        if not self.error:
            self.error, self.traceback = failure.message, failure.traceback

    @property
    def headlines(self) -> list[Result]:
        """One for each task and data set: the mean, where there is one."""
        members = {member for result in self.results for member in result.members}
        return [result for result in self.results if result.id not in members]


def sweep(
    file: str | Path,
    *,
    scheduler: str | None = None,
    out: str | Path | None = None,
    board: str | Path | None = None,
    quiet: bool = False,
) -> list[Row]:
    """A row for each point. A search's are on dev, and are followed by its winner's.

    `scheduler` is the address of a Dask cluster. `out` gets a page of the scores and their plots.
    `board` gets an entry for each score, other than a search's on dev.
    """
    families, worker = read_sweep(Path(file)), Worker(Store(), Display(quiet))
    page = out and check_page(out)
    tried = [
        [Row(p.on(split="dev"), ranked=True) if family.search else Row(p) for p in family.points]
        for family in families
    ]
    rows, winners = [row for of_family in tried for row in of_family], []
    with ChildProcess() as child:
        _fill(rows, worker, child, scheduler)
        for family, of_family in zip(families, tried, strict=True):
            pairs = zip(family.points, of_family, strict=True)
            if family.search and (scored := [pair for pair in pairs if pair[1].results]):
                best, _ = max(scored, key=lambda pair: fmean(r.value for r in pair[1].headlines))
                winners.append(Row(best))
        _fill(winners, worker, child, scheduler)
    rows += winners
    if page and (shown := [(row.point.swept, r) for row in rows for r in row.headlines]):
        sweep_page(shown, page)
    if board:
        submit(*(result for row in rows if not row.ranked for result in row.headlines), board=board)
    return rows


def _fill(rows: Sequence[Row], worker: Worker, child: ChildProcess, scheduler: str | None) -> None:
    """Each row gets its results, or its error. Only `child` and the cluster run a method's code."""
    if not rows:
        return
    store, display, is_remote = worker.store, worker.display, bool(scheduler)
    # If the method opened files, only the process that runs the job can tell if they changed.
    reusable = (r for r in store.results() if not r.members and OPENED_FILES not in r.hashes)
    finished = {compute_run_key(result, is_remote): result for result in reusable}
    jobs_by_row: dict[int, list[JobSummary]] = {}
    batches: dict[object, list[tuple[int, Point]]] = defaultdict(list)
    for row_index, row in enumerate(rows):
        reply = child.call(summarize_point, row.point, row.ranked, is_remote)
        if isinstance(reply, Failure):
            row.record_failure(reply)
            continue
        point, jobs = reply
        jobs_by_row[row_index] = jobs
        for seed in dict.fromkeys(job.seed for job in jobs if job.run_key not in finished):
            model_ids = frozenset(job.model_id for job in jobs if job.seed == seed)
            batches[model_ids].append((row_index, point.on(seeds=[seed])))

    pending = list(batches.values())
    display.say(f"Points: {len(rows)}. Jobs to do: {len(pending)}.")
    points = [[point for _, point in batch] for batch in pending]
    completed = (
        run_on_cluster(points, scheduler)
        if scheduler
        else run_locally(points, child, display.quiet)
    )
    for count, (batch_index, outcomes) in enumerate(completed, 1):
        for (row_index, point), outcome in zip(pending[batch_index], outcomes, strict=True):
            outcome.save_files(store)
            [seed] = point.options["seeds"]
            keys = [job.run_key for job in jobs_by_row[row_index] if job.seed == seed]
            results = list(filter(None, map(store.finished, outcome.run_ids)))
            if outcome.failure:
                rows[row_index].record_failure(outcome.failure)
            elif is_remote:
                finished |= {compute_run_key(result, is_remote): result for result in results}
            elif len(keys) == len(results):
                # Matched by order, because a result's id can differ from its job's.
                finished |= zip(keys, results, strict=True)
            status = "failed" if outcome.failure else "done"
            display.say(f"[{count}/{len(pending)}] {point.name}, seed {seed}: {status}.")

    for row_index, jobs in jobs_by_row.items():
        row = rows[row_index]
        if any(job.run_key not in finished for job in jobs):
            row.record_failure(
                Failure("The worker's code, data or encoder is not the same as here.")
            )
        if not row.error:
            _gather(row, [(job.question, finished[job.run_key]) for job in jobs], worker)


def _gather(row: Row, finished: Sequence[tuple[object, Result]], worker: Worker) -> None:
    def keep(result: Result) -> Result:
        """A name that the user has given stays."""
        ours = re.fullmatch(rf"{re.escape(result.method)}( [\w.]+=.*)?", result.name)
        return worker.keep(result, row.point.name if ours else None)

    row.results = with_means([(question, keep(result)) for question, result in finished], keep)
