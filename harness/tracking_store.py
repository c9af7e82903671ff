"""Connecting to an MLflow tracking store, and choosing where its artifacts are written."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit
from uuid import uuid4

from filelock import FileLock
lazy from mlflow import MlflowClient
lazy from mlflow.entities import Run
lazy from sqlalchemy import Connection, NullPool, create_engine, text

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_text, replacing, write_text
from relshot.episodes.hashing import fingerprint
from relshot.episodes.places import ARTIFACTS, DATABASE
from relshot.harness.store import Store

_SQLITE_PREFIX = "sqlite:///"
_PROXY_SCHEME = "mlflow-artifacts"
_ENVIRONMENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # A retry doubles the timeout; the next run retries.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # Standard output is for results.
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # Starts several processes that stay idle.
}


@dataclass(frozen=True)
class TrackingStore:
    """The local database in BENCH_HOME, or an external database or server."""

    store: Store
    uri: str

    @classmethod
    def create_local(cls, store: Store) -> TrackingStore:
        return cls(store, _build_sqlite_uri(store.home / DATABASE))

    @classmethod
    def read_environment(cls, store: Store) -> TrackingStore:
        """Return the store that MLFLOW_TRACKING_URI names, or the local one if it is unset."""
        uri = os.environ.get("MLFLOW_TRACKING_URI")
        return cls(store, uri) if uri else cls.create_local(store)

    @property
    def sqlite_path(self) -> Path | None:
        if not self.uri.startswith(_SQLITE_PREFIX):
            return None
        return Path(unquote(self.uri.removeprefix(_SQLITE_PREFIX).partition("?")[0])).resolve()

    @property
    def is_local(self) -> bool:
        return self.sqlite_path == (self.store.home / DATABASE).resolve()

    @property
    def is_database(self) -> bool:
        return self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http:", "https:", "databricks"))

    @property
    def redacted_uri(self) -> str:
        return _redact_credentials(self.uri).partition("?")[0].rstrip("/")

    @property
    def file_suffix(self) -> str:
        """Identifies the store in file names. Empty for the local one, so BENCH_HOME can move."""
        if self.is_local:
            return ""
        return f"-{fingerprint(str(self.sqlite_path or _redact_credentials(self.uri).rstrip('/')))}"

    @property
    def artifact_root(self) -> Path:
        return self.store.home / ARTIFACTS

    @property
    def experiment_artifact_location(self) -> str | None:
        """For a new experiment. Other users share an external one, so it names no BENCH_HOME."""
        if self.is_local:
            return self.artifact_root.as_uri()
        return f"{_PROXY_SCHEME}:/relshot" if self.is_database else None

    @contextmanager
    def connect(self) -> Iterator[MlflowClient]:
        """Yield a client, while holding this BENCH_HOME's lock on the tracking store.

        Raises:
            BenchError: The connection or the block failed. Processes that were waiting for the
                lock when a connection failed get the same error without a timeout of their own.
        """
        lock_name = f"mlflow{self.file_suffix}"
        failure_path = self.store.home / "locks" / f"{lock_name}.failure"
        previous_failure = _read_failure(failure_path)
        with self.store.lock(lock_name):
            if (failure := _read_failure(failure_path)) != previous_failure:
                raise BenchError(failure.partition("\n")[2])
            client = None
            try:
                client = self._open_client()
                yield client
            except Exception as error:  # Each MLflow backend raises its own exception types.
                message = f"Could not log to MLflow: {_redact_credentials(str(error))[:300]}."
                if client is None or is_connection_error(error):
                    with suppress(BenchError):
                        write_text(failure_path, f"{uuid4()}\n{message}")
                raise BenchError(message) from error

    def log_artifacts(self, client: MlflowClient, run: Run, paths: Sequence[Path]) -> None:
        """Attach the files at `paths` to `run`, without writing to another user's directory.

        A run inherits the artifact location of its experiment. In a database without a server,
        that is a directory of whoever created the experiment, so the run gets one in BENCH_HOME.
        """
        run_id, location = run.info.run_id, urlsplit(run.info.artifact_uri)
        is_directory = location.scheme in ("", "file")
        if self.is_database and (is_directory or location.scheme == _PROXY_SCHEME):
            with self._begin_transaction() as connection:
                directory = self._relocate_run(connection, run_id)
            directory.mkdir(parents=True, exist_ok=True)
            for path in paths:
                shutil.copyfile(path, directory / path.name)
        elif is_directory and self._is_in_other_home(client, run):
            reason = "Not stored: the experiment's artifact location is another BENCH_HOME."
            client.set_tag(run_id, "relshot_artifacts", reason)
        else:
            for path in paths:
                client.log_artifact(run_id, str(path))

    def _is_in_other_home(self, client: MlflowClient, run: Run) -> bool:
        """Whether a server's `run` is in an experiment that another BENCH_HOME created as local."""
        experiment = client.get_experiment(run.info.experiment_id)
        return (
            experiment.artifact_location.endswith(f"/{ARTIFACTS}")
            and experiment.artifact_location != self.artifact_root.as_uri()
            and "mlflow.experimentKind" in experiment.tags
        )

    def _open_client(self) -> MlflowClient:
        set_environment_defaults()
        if (path := self.sqlite_path) and not path.exists():
            _create_database(path)
        client = _create_client(self.uri)
        client.search_experiments(max_results=1)  # An unreachable server fails here.
        if self.is_local:
            self._update_artifact_locations()
        return client

    def _update_artifact_locations(self) -> None:
        """Rewrite the absolute paths in the local database, if BENCH_HOME was moved or copied."""
        root = self.artifact_root.as_uri()
        outdated = "artifact_location LIKE :pattern AND artifact_location != :root"
        parameters = {"pattern": f"file:%/{ARTIFACTS}", "root": root}
        with self._begin_transaction() as connection:
            update = f"UPDATE experiments SET artifact_location = :root WHERE {outdated}"
            connection.execute(text(update), parameters)
            select = "SELECT run_uuid FROM runs WHERE instr(artifact_uri, :prefix) != 1"
            for run_id in connection.scalars(text(select), {"prefix": f"{root}/"}).all():
                if (self.artifact_root / run_id).is_dir():  # Otherwise it is another user's run.
                    self._relocate_run(connection, run_id)

    def _relocate_run(self, connection: Connection, run_id: str) -> Path:
        """Point the run at a directory in BENCH_HOME. MLflow's client has no call for this."""
        directory = self.artifact_root / run_id / "artifacts"
        update = text("UPDATE runs SET artifact_uri = :uri WHERE run_uuid = :run_id")
        connection.execute(update, {"uri": directory.as_uri(), "run_id": run_id})
        return directory

    @contextmanager
    def _begin_transaction(self) -> Iterator[Connection]:
        with create_engine(self.uri, poolclass=NullPool).begin() as connection:
            yield connection


def set_environment_defaults() -> None:
    """Set MLflow's variables. It reads some on import, so call this before its first use."""
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)


def is_connection_error(error: BaseException | None) -> bool:
    """Whether a timeout or a lost connection caused `error`, so that other requests would fail."""
    while error and not isinstance(error, TimeoutError | ConnectionError):
        error = error.__cause__ or error.__context__
    return error is not None


def _build_sqlite_uri(path: Path) -> str:
    return f"{_SQLITE_PREFIX}{quote(path.as_posix(), safe='/:')}"


def _create_client(uri: str) -> MlflowClient:
    client_type = MlflowClient  # Triggers the import, which resets the levels of MLflow's loggers.
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    return client_type(uri)


def _create_database(path: Path) -> None:
    """Create it atomically: MLflow's own creation survives neither a kill nor a second process."""
    with FileLock(f"{path}.lock"):
        if not path.exists():
            with replacing(path) as partial:
                _create_client(_build_sqlite_uri(partial)).search_experiments()


def _read_failure(path: Path) -> str:
    return read_text(path) if os.path.exists(path) else ""


def _redact_credentials(message: str) -> str:
    return re.sub(r"//[^/\s]*@", "//", message)
