"""The disk that BENCH_HOME takes, and freeing it."""

import shutil
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import Timeout
from pydantic import BaseModel

from relshot.episodes.downloads import SHA256
from relshot.episodes.errors import BenchError
from relshot.episodes.places import ARTIFACTS, BOARD, DATABASE, DOWNLOADS, MODELS, REPLIES, RUNS
from relshot.harness import tracking
from relshot.harness.store import BLOCKS, CARD, LAST, Store
from relshot.harness.tracking_runs import format_run_name
from relshot.leaderboards.result import Result, read_result
from relshot.leaderboards.runs import RESULT, WEIGHTS, Run, RunName, find_run, locate_run

_CACHES = DOWNLOADS, REPLIES


class Use(BaseModel):
    what: str
    bytes: int
    runs: list[str] = []
    """For a model, the finished runs that use it."""


def disk_use() -> list[Use]:
    """Each model, the largest first, then the rest by kind. Linked weights count once."""
    store, seen = Store(), set[int]()
    results, uses = store.results(), []
    for folder in _folders(store, MODELS):
        own = [result for result in results if result.model == folder.name]
        about = own[0].name if own else "no runs" if (folder / CARD).exists() else "unfinished"
        size = _size([folder], seen)
        uses.append(
            Use(what=f"model {folder.name[:6]}: {about}", bytes=size, runs=[r.id for r in own])
        )
    kinds = {name: [name] for name in (RUNS, BOARD, *_CACHES)}
    kinds["MLflow"] = [DATABASE, ARTIFACTS]
    rest = (Use(what=k, bytes=_size([store.home / n for n in v], seen)) for k, v in kinds.items())
    return [*sorted(uses, key=lambda use: -use.bytes), *rest]


class CleanupEntry(BaseModel):
    """Something that `clean` deleted, or that relates to a named run and was kept."""

    action: Literal["deleted", "kept"]
    path: str
    """Relative to BENCH_HOME, or the URI of an external tracking store."""
    description: str


def clean(
    *runs: RunName,
    weights_only: bool = False,
    unfinished: bool = False,
    caches: bool = False,
    on_entry: Callable[[CleanupEntry], None] | None = None,
) -> int:
    """Delete the named runs or, if none is named, the files that no command needs.

    Boards and directories that another process has locked are never deleted.

    Args:
        runs: Each is deleted with its entry in the local MLflow, and with its model if no other
            run uses that. The members of a named mean stay, as do the means of a named member.
        weights_only: Delete only the weights and models of `runs`.
        unfinished: Also delete interrupted work, and models without a run.
        caches: Also delete downloaded data and cached `llm` replies.
        on_entry: Called for each deletion as it happens, and for what is kept.

    Returns:
        The number of bytes freed.
    """
    store = Store()
    size_before = _size([store.home], set())
    cleanup = _Cleanup(store, {result.id: result for result in store.results()}, on_entry)
    run_ids = {_resolve_run_id(store, run) for run in runs}
    if weights_only:
        for result in filter(None, map(cleanup.results.get, run_ids)):
            Run(result, store.run_folder(result.id)).single("weights")
    if not runs:
        cleanup.delete_temporary_files()
    deleted_ids = cleanup.delete_runs(run_ids, weights_only, unfinished)
    if not weights_only:
        cleanup.delete_mlflow_entries(deleted_ids)
        cleanup.report_incomplete_means(deleted_ids)
    cleanup.delete_models(deleted_ids, unfinished)
    if caches:
        cleanup.delete_caches()
    return size_before - _size([store.home], set())


@dataclass(frozen=True)
class _Cleanup:
    store: Store
    results: dict[str, Result]
    """The finished runs by id, before any deletion."""
    on_entry: Callable[[CleanupEntry], None] | None

    def delete_temporary_files(self) -> None:
        for kind, marker, name in ((RUNS, RESULT, BLOCKS), (MODELS, CARD, LAST)):
            for directory in _lock_idle_directories(self.store, kind):
                for path in list(directory.rglob(".*.partial")):
                    self._delete(path, "partially written file")
                if (directory / marker).exists():
                    self._delete(directory / name, "checkpoint of finished work")

    def delete_runs(self, run_ids: set[str], weights_only: bool, unfinished: bool) -> set[str]:
        """Return those of `run_ids` that were not locked, and so were deleted."""
        deleted_ids = set()
        for directory in _lock_idle_directories(self.store, RUNS):
            if directory.name not in run_ids:
                if unfinished and not (directory / RESULT).exists():
                    self._delete(directory, "unfinished run")
                continue
            deleted_ids.add(directory.name)
            description = self._describe_run(directory.name)
            if weights_only:
                self._delete(directory / WEIGHTS, f"weights of {description}")
                continue
            uris = tracking.list_external_uris(directory)
            self._delete(directory, description, marker=RESULT)
            for uri in uris:
                self._report("kept", uri, f"the uploaded copy of run {directory.name[:6]}")
        for run_id in sorted(run_ids - deleted_ids):
            self._report("kept", f"{RUNS}/{run_id}", "locked by another process")
        return deleted_ids

    def delete_mlflow_entries(self, run_ids: set[str]) -> None:
        if not run_ids:
            return
        # Matched by content: the database that refers to a copy may be external, or deleted.
        for path in sorted(self.store.home.glob(f"{ARTIFACTS}/*/artifacts/{RESULT}")):
            try:
                run_id = read_result(path).id
            except BenchError:
                continue
            if run_id in run_ids:
                self._delete(path.parents[1], f"MLflow's copy of run {run_id[:6]}")
        try:
            tracking.delete_local_runs(self.store, sorted(run_ids))
        except BenchError as error:
            warnings.warn(f"{error} The runs' files are deleted.", stacklevel=1)

    def report_incomplete_means(self, deleted_ids: set[str]) -> None:
        for mean in self.results.values():
            if mean.id not in deleted_ids and deleted_ids.intersection(mean.members):
                description = f"{self._describe_run(mean.id)}, which now lacks a member"
                self._report("kept", f"{RUNS}/{mean.id}", description)

    def delete_models(self, deleted_ids: set[str], unfinished: bool) -> None:
        released = {r.model for r in self.results.values() if r.id in deleted_ids}
        used = {r.model for r in self.results.values() if r.id not in deleted_ids}
        # A run that is in progress, interrupted or corrupt does not say which model it uses.
        unknown_ids = {path.name for path in _folders(self.store, RUNS)} - self.results.keys()
        for directory in _lock_idle_directories(self.store, MODELS):
            if directory.name in used or not (unfinished or directory.name in released):
                continue
            if not (directory / CARD).exists():
                self._delete(directory, "unfinished model")
            elif unknown_ids:
                description = f"unfinished run {min(unknown_ids)[:6]} may use this model"
                self._report("kept", f"{MODELS}/{directory.name}", description)
            else:
                self._delete(directory, "model that no remaining run uses", marker=CARD)

    def delete_caches(self) -> None:
        for name in sorted({name.partition("/")[0] for name in SHA256}):
            self._delete(self.store.home / DOWNLOADS / name, "downloaded data")
        for directory in sorted(self.store.home.glob(f"{REPLIES}/[0-9a-f][0-9a-f]")):
            self._delete(directory, "cached llm replies")

    def _describe_run(self, run_id: str) -> str:
        if not (result := self.results.get(run_id)):
            return "a corrupt run"
        return format_run_name(result)

    def _delete(self, path: Path, description: str, marker: str | None = None) -> None:
        """Delete `path`, starting with the `marker` file that says the directory is complete."""
        if not path.exists():
            return
        try:
            if marker:
                (path / marker).unlink(missing_ok=True)
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        except OSError as error:
            raise BenchError(f"Cannot delete {path}: {error.strerror}.") from None
        self._report("deleted", path.relative_to(self.store.home).as_posix(), description)

    def _report(self, action: Literal["deleted", "kept"], path: str, description: str) -> None:
        if self.on_entry:
            self.on_entry(CleanupEntry(action=action, path=path, description=description))


def _resolve_run_id(store: Store, run: RunName) -> str:
    path = (locate_run(run) or find_run(run).folder).resolve()
    directory = path if path.is_dir() else path.parent
    if directory not in _folders(store, RUNS):
        raise BenchError(f"{directory} is not a run in {store.home}, so it is yours to delete.")
    return directory.name


def _folders(store: Store, kind: str) -> list[Path]:
    """Those that are named by an id. Any other is the user's own."""
    return sorted(filter(Path.is_dir, store.home.glob(f"{kind}/{'[0-9a-f]' * 16}")))


def _lock_idle_directories(store: Store, kind: str) -> Iterator[Path]:
    """Yield each directory that no other process has locked, while holding its lock."""
    for directory in _folders(store, kind):
        with suppress(Timeout), store.lock(directory.name, wait=False):
            yield directory


def _size(paths: Iterable[Path], seen: set[int]) -> int:
    total = 0
    for file in (file for path in paths for file in [path, *path.rglob("*")]):
        with suppress(OSError):
            if file.is_file() and (status := file.stat()).st_ino not in seen:
                seen.add(status.st_ino)
                total += status.st_size
    return total
