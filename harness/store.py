"""The folders in BENCH_HOME. Their files are the record; MLflow only indexes them."""

import json
import shutil
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from relshot.episodes.errors import BenchError
from relshot.episodes.files import write_text
from relshot.episodes.hashing import fingerprint
from relshot.episodes.places import MODELS, RUNS, bench_home
from relshot.harness.opened_files import FileTracker, read_manifest
from relshot.leaderboards.result import Result, read_result
from relshot.leaderboards.runs import PREDICTIONS, RESULT, SHEET, Run, SheetFile

BLOCKS = "blocks"
CARD, BEST, LAST = "model.json", "best.safetensors", "last.safetensors"
OPENED_FILES = "opened_files"
"""The key in `hashes` for the files that the method opened. It is absent if there are none."""

_PREFIX_LENGTH = 6


def derive_id(base_id: str, manifest: Mapping[str, str]) -> str:
    """Derive the id of a result or a model from its job's, and the files that the method opened.

    Only the prefix changes, so that the other versions can be found by name.
    """
    if not manifest:
        return base_id
    return fingerprint(base_id, manifest)[:_PREFIX_LENGTH] + get_job_key(base_id)


def get_job_key(result_id: str) -> str:
    """Return the part of an id that a job shares with all of its results."""
    return result_id[_PREFIX_LENGTH:]


class Store:
    def __init__(self, home: Path | None = None) -> None:
        self.home = home or bench_home()

    def run_folder(self, run_id: str) -> Path:
        return self.home / RUNS / run_id

    def model_folder(self, model_id: str) -> Path:
        return self.home / MODELS / model_id

    @contextmanager
    def lock(self, name: str, *, wait: bool = True) -> Iterator[None]:
        """Makes other processes wait, rather than do the same work in the same folder."""
        lock = FileLock(self.home / "locks" / f"{name}.lock", blocking=wait)
        try:
            (self.home / "locks").mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise
        except OSError as error:
            raise BenchError(f"Cannot use {self.home} as BENCH_HOME: {error.strerror}.") from None
        try:
            yield
        finally:
            lock.release()

    def finished(self, run_id: str) -> Result | None:
        """One whose file is damaged is not, and is left out with a warning."""
        path = self.run_folder(run_id) / RESULT
        try:
            return read_result(path) if path.exists() else None
        except BenchError as error:
            warnings.warn(f"Left out: {error}", stacklevel=1)
            return None

    def find_result(self, job_id: str, tracker: FileTracker) -> Result | None:
        """Find the job's latest result whose opened files are unchanged."""
        directories = _list_current_versions(self.run_folder(job_id), RESULT, tracker)
        return next(filter(None, (self.finished(path.name) for path in directories)), None)

    def find_model(self, model_id: str, tracker: FileTracker) -> Path | None:
        """Find the directory of the latest such model whose opened files are unchanged."""
        return next(_list_current_versions(self.model_folder(model_id), CARD, tracker), None)

    def publish_directory(self, source: Path, target: Path) -> None:
        """Move finished work to `target`. What is there is deleted only once that has succeeded."""
        if source == target:
            return
        backup = target.with_name(f".{uuid4().hex}.partial")
        try:
            backup.mkdir()
            with suppress(FileNotFoundError):
                target.rename(backup / target.name)
            source.rename(target)
        except OSError as error:
            raise BenchError(f"Cannot write {target}: {error.strerror}.") from None
        finally:
            if not target.exists() and (backup / target.name).exists():
                (backup / target.name).rename(target)
            shutil.rmtree(backup, ignore_errors=True)

    def save_answers(self, directory: Path, records: Iterable[dict[str, Any]], sheet: Any) -> None:
        write_text(directory / PREDICTIONS, "".join(f"{json.dumps(r)}\n" for r in records))
        SheetFile(sheet=sheet).save(directory / SHEET)

    def save(self, result: Result) -> None:
        """The result file comes last, so a run that has one is whole."""
        result.save(self.run_folder(result.id) / RESULT)

    def results(self) -> list[Result]:
        """Every finished run, oldest first."""
        folders = (path.parent for path in self.home.glob(f"{RUNS}/*/{RESULT}"))
        results = filter(None, (self.finished(folder.name) for folder in folders))
        return sorted(results, key=lambda result: (result.created, result.seed is None))

    def predictions(self, result: Result) -> list[dict[str, Any]]:
        """The record of each evaluated item, in order."""
        return Run(result, self.run_folder(result.id)).records()


def _list_current_versions(base: Path, marker: str, tracker: FileTracker) -> Iterator[Path]:
    """Yield the finished versions of `base` whose opened files are unchanged, latest first."""
    markers = base.parent.glob(f"*{get_job_key(base.name)}/{marker}")
    for path in sorted(markers, key=lambda path: -path.stat().st_mtime):
        with suppress(BenchError):  # A corrupt manifest proves nothing.
            manifest = read_manifest(path.parent)
            is_complete = derive_id(base.name, manifest) == path.parent.name
            if is_complete and not tracker.find_changed_files(manifest):
                yield path.parent
