"""Which results are logged to which MLflow store. MLflow indexes the run files.

A run directory has up to two files for each tracking store: a request, which says that the result
is to be logged there and how, and a receipt, which says that it has been. An external store only
ever receives results that have a request for that store.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json, write_text
from relshot.episodes.places import DATABASE, RUNS
from relshot.harness.store import Store
from relshot.harness.tracking_runs import RunWriter, build_sorted_view
from relshot.harness.tracking_store import TrackingStore, is_connection_error
from relshot.leaderboards.result import Result
from relshot.leaderboards.runs import RunName, find_run

_REQUEST, _RECEIPT = ".unlogged", ".mlflow"


class _Request(BaseModel):
    """The options in effect when logging was requested. A later run's do not replace them."""

    experiment_name: str
    include_text: bool


class _Receipt(BaseModel):
    request: _Request
    result_name: str
    result_created: datetime
    uri: str
    experiment_id: str


def tracking_uri(store: Store) -> str:
    return TrackingStore.read_environment(store).uri


def experiment_name(result: Result) -> str:
    """Return the name of the board's experiment. Folds share their mean's, to nest under it."""
    items = "folds" if result.settings.get("data.folds") else f"items {result.pool[:6]}"
    return f"{result.board[-400:]} ({items})"


def postpone(store: Store, result: Result, include_text: bool = False) -> None:
    """Request that this run, or a later one with the same tracking store, log `result`."""
    tracking_store = TrackingStore.read_environment(store)
    request = _Request(
        experiment_name=os.environ.get("MLFLOW_EXPERIMENT_NAME") or experiment_name(result),
        include_text=include_text or tracking_store.is_local or _is_text_upload_enabled(),
    )
    write_text(_get_path(tracking_store, result, _REQUEST), request.model_dump_json())


def catch_up(store: Store) -> None:
    """Log the results that have a request for the current tracking store."""
    suffix = TrackingStore.read_environment(store).file_suffix
    result_ids = (path.parent.name for path in store.home.glob(f"{RUNS}/*/{_REQUEST}{suffix}"))
    log(store, list(filter(None, map(store.finished, result_ids))))


def upload_runs(*runs: RunName, all_runs: bool = False, include_text: bool = False) -> list[Result]:
    """Log finished runs to the external store that MLFLOW_TRACKING_URI names.

    Args:
        runs: Runs in BENCH_HOME. A mean includes its members.
        all_runs: Upload every run in BENCH_HOME, instead of `runs`.
        include_text: Also upload the predictions, which contain the evaluated text.

    Returns:
        The results of those runs, all of which the store now has.
    """
    store = Store()
    if TrackingStore.read_environment(store).is_local:
        raise BenchError("Set MLFLOW_TRACKING_URI to the server or database to upload to.")
    if bool(runs) == all_runs:
        raise BenchError("Name the runs to upload, or give --all, but not both.")
    results = store.results() if all_runs else [_find_stored_result(store, run) for run in runs]
    for result in results:  # Also visits the members that it appends.
        results += filter(None, map(store.finished, result.members))
    results = list({result.id: result for result in results}.values())
    for result in results:
        postpone(store, result, include_text)
    log(store, results, verify=True)
    return results


def log(store: Store, results: Sequence[Result], *, verify: bool = False) -> None:
    """Log `results` to the current tracking store, as their requests specify.

    A result with a matching receipt is skipped without a connection, unless `verify` is true.

    Raises:
        BenchError: A result could not be logged. Its request stays.
    """
    tracking_store = TrackingStore.read_environment(store)
    requests = {result.id: _resolve_request(tracking_store, result) for result in results}
    if tracking_store.is_local and not (store.home / DATABASE).exists():
        for path in store.home.glob(f"{RUNS}/*/{_RECEIPT}"):
            path.unlink(missing_ok=True)
    pending = []
    for result in sorted(results, key=lambda result: (result.seed is None, bool(result.members))):
        if verify or not _is_logged(tracking_store, result, requests[result.id]):
            pending.append(result)  # Members precede their mean, which sets their parent.
        else:
            _get_path(tracking_store, result, _REQUEST).unlink(missing_ok=True)
    if not pending and not verify:
        return
    with tracking_store.connect() as client:
        writer, rejection = RunWriter(tracking_store, client), None
        for result in pending:
            try:
                # Another process may have logged it while this one waited for the lock.
                if verify or not _is_logged(tracking_store, result, requests[result.id]):
                    _log_request(writer, result, requests[result.id])
            except Exception as error:  # One rejected result must not block the others.
                if is_connection_error(error):
                    raise
                rejection = error
        if rejection:
            raise rejection


def delete_local_runs(store: Store, result_ids: Sequence[str]) -> None:
    """Delete the runs of `result_ids` from the database in BENCH_HOME."""
    if result_ids and (store.home / DATABASE).exists():
        tracking_store = TrackingStore.create_local(store)
        with tracking_store.connect() as client:
            RunWriter(tracking_store, client).delete_runs(result_ids)


def list_external_uris(run_directory: Path) -> list[str]:
    """Return the URIs, without credentials, of the external stores that have this run."""
    receipts = (_read_record(path, _Receipt) for path in run_directory.glob(f"{_RECEIPT}-*"))
    return sorted(receipt.uri for receipt in receipts if receipt)


def find_latest_view(tracking_store: TrackingStore, results: Sequence[Result]) -> str:
    """Return the URL fragment of the last logged result's experiment, or "", without connecting."""
    for result in reversed(results):
        if receipt := _read_record(_get_path(tracking_store, result, _RECEIPT), _Receipt):
            return build_sorted_view(receipt.experiment_id, result.metric)
    return ""


def _log_request(writer: RunWriter, result: Result, request: _Request) -> None:
    tracking_store = writer.tracking_store
    receipt = _Receipt(
        request=request,
        result_name=result.name,
        result_created=result.created,
        uri="" if tracking_store.is_local else tracking_store.redacted_uri,
        experiment_id=writer.log_result(result, request.experiment_name, request.include_text),
    )
    write_text(_get_path(tracking_store, result, _RECEIPT), receipt.model_dump_json())
    _get_path(tracking_store, result, _REQUEST).unlink(missing_ok=True)


def _resolve_request(tracking_store: TrackingStore, result: Result) -> _Request:
    if request := _read_record(_get_path(tracking_store, result, _REQUEST), _Request):
        return request
    if receipt := _read_record(_get_path(tracking_store, result, _RECEIPT), _Receipt):
        return receipt.request
    return _Request(experiment_name=experiment_name(result), include_text=tracking_store.is_local)


def _is_logged(tracking_store: TrackingStore, result: Result, request: _Request) -> bool:
    receipt = _read_record(_get_path(tracking_store, result, _RECEIPT), _Receipt)
    if not receipt or receipt.request != request:
        return False
    return (receipt.result_name, receipt.result_created) == (result.name, result.created)


def _find_stored_result(store: Store, run: RunName) -> Result:
    found = find_run(run)
    if found.folder.resolve() != store.run_folder(found.result.id).resolve():
        raise BenchError(
            f"Run {found.folder} is not in BENCH_HOME. Copy it to {store.home / RUNS}."
        )
    return found.result


def _is_text_upload_enabled() -> bool:
    return os.environ.get("BENCH_UPLOAD_TEXT", "").lower() in ("1", "true")


def _get_path(tracking_store: TrackingStore, result: Result, prefix: str) -> Path:
    return tracking_store.store.run_folder(result.id) / f"{prefix}{tracking_store.file_suffix}"


def _read_record[T](path: Path, record_type: type[T]) -> T | None:
    """Return None if the file is missing, empty or corrupt."""
    with suppress(BenchError):
        return read_json(path, record_type, "a tracking record")
    return None
