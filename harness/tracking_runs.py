"""Writing results as MLflow runs, and finding the runs that belong to a result."""

import getpass
import os
import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlencode

lazy from mlflow import MlflowClient
lazy from mlflow.entities import Metric, Param, Run, RunTag
lazy from mlflow.exceptions import MlflowException

from relshot.harness.tracking_store import TrackingStore, is_connection_error
from relshot.leaderboards.result import Result
from relshot.leaderboards.runs import PREDICTIONS, RESULT, SHEET

_ID_TAG, _USER_TAG = "relshot_id", "mlflow.user"
_EXTERNAL_TAG = "relshot_external"
"""Set on a run that was logged from outside the BENCH_HOME that contains the database."""


class RunWriter:
    """Logs and deletes runs over one connection.

    Two users who run the same command get the same result id, so the id alone never identifies
    a run in a shared store: the user and the evaluation's start time must match too.
    """

    # Not a dataclass: that would evaluate the annotation of `client`, and so import MLflow.
    def __init__(self, tracking_store: TrackingStore, client: MlflowClient) -> None:
        self.tracking_store = tracking_store
        self.client = client

    def log_result(self, result: Result, experiment_name: str, include_text: bool) -> str:
        """Create, complete or rename the result's run, and return its experiment's id.

        The files that can contain evaluated text are attached only if `include_text` is true.
        """
        client, store = self.client, self.tracking_store.store
        experiment_id = self._get_or_create_experiment(experiment_name, result)
        run = None
        for candidate in self._search_runs([experiment_id], result.id):
            if self._is_run_of(candidate, result):
                run = candidate
            elif self._is_owned(candidate):  # The result was evaluated again.
                self._delete_run(candidate)
        run_name = format_run_name(result)
        is_complete = run and (run.info.status, run.info.run_name) == ("FINISHED", run_name)
        if is_complete and self.tracking_store.is_local:
            return experiment_id
        if not run:
            tags = {_ID_TAG: result.id, _USER_TAG: _get_user_name()}
            if not self.tracking_store.is_local:
                tags[_EXTERNAL_TAG] = "true"
            run = client.create_run(experiment_id, _compute_start_time(result), tags)

        if not is_complete:
            self._log_values(run.info.run_id, result, run_name)
        file_names = [RESULT, PREDICTIONS, SHEET] if include_text else [RESULT]
        paths = [store.run_folder(result.id) / name for name in file_names]
        self.tracking_store.log_artifacts(client, run, [path for path in paths if path.exists()])
        for member in filter(None, map(store.finished, result.members)):
            for child in self._search_runs([experiment_id], member.id):
                if self._is_run_of(child, member):
                    client.set_tag(child.info.run_id, "mlflow.parentRunId", run.info.run_id)
        client.set_terminated(run.info.run_id, end_time=_compute_end_time(result))
        return experiment_id

    def delete_runs(self, result_ids: Sequence[str]) -> None:
        """Delete the runs that this BENCH_HOME logged to its own database for `result_ids`."""
        experiment_ids, page_token = [], None
        while True:
            page = self.client.search_experiments(page_token=page_token)
            experiment_ids += [experiment.experiment_id for experiment in page]
            if not (page_token := page.token):
                break
        for result_id in result_ids:
            for run in filter(self._is_owned, self._search_runs(experiment_ids, result_id)):
                self._delete_run(run)

    def _delete_run(self, run: Run) -> None:
        self.client.delete_run(run.info.run_id)
        shutil.rmtree(self.tracking_store.artifact_root / run.info.run_id, ignore_errors=True)

    def _is_owned(self, run: Run) -> bool:
        """Whether `run` may be deleted. No run in an external store may."""
        return self.tracking_store.is_local and _EXTERNAL_TAG not in run.data.tags

    def _is_run_of(self, run: Run, result: Result) -> bool:
        user_name = _get_user_name()
        is_same_user = self._is_owned(run) or run.data.tags.get(_USER_TAG, user_name) == user_name
        return is_same_user and run.info.start_time == _compute_start_time(result)

    def _search_runs(self, experiment_ids: list[str], result_id: str) -> list[Run]:
        return self.client.search_runs(experiment_ids, f"tags.{_ID_TAG} = '{result_id}'")

    def _get_or_create_experiment(self, name: str, result: Result) -> str:
        experiment = self.client.get_experiment_by_name(name)
        if not experiment:
            try:
                return self._create_experiment(name, result)
            except MlflowException as error:  # Another user may have just created it.
                if is_connection_error(error):
                    raise
                if not (experiment := self.client.get_experiment_by_name(name)):
                    raise
        if experiment.lifecycle_stage == "deleted":  # A deleted experiment still holds its name.
            self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _create_experiment(self, name: str, result: Result) -> str:
        # The tag makes MLflow's page open on the runs, and not on traces.
        tags = {"mlflow.experimentKind": "custom_model_development"}
        location = self.tracking_store.experiment_artifact_location
        experiment_id = self.client.create_experiment(name, location, tags)
        link = f"[Best first]({build_sorted_view(experiment_id, result.metric)})"
        self.client.set_experiment_tag(experiment_id, "mlflow.note.content", link)
        return experiment_id

    def _log_values(self, run_id: str, result: Result, run_name: str) -> None:
        fields = {"method", "task", "data", "preset", "seed", "fingerprint"}
        params = result.settings | result.model_dump(include=fields)
        tags = result.environment | {"notes": "; ".join(result.notes), "mlflow.runName": run_name}
        values = result.details | {
            result.metric: result.value,
            f"{result.metric}_low": result.ci[0],
            f"{result.metric}_high": result.ci[1],
            "n": result.n,
            **{f"seconds_{part}": seconds for part, seconds in result.seconds},
        }
        scalars = {k: [(0, v)] for k, v in values.items() if isinstance(v, int | float)}
        timestamp = _compute_end_time(result)
        self.client.log_batch(
            run_id,
            [
                Metric(re.sub(r"[^\w .-]", "_", name), float(value), timestamp, step)
                for name, points in (scalars | result.curves).items()
                for step, value in points
            ],
            [Param(key, str(value)) for key, value in params.items()],
            [RunTag(key, value) for key, value in tags.items()],
        )


def format_run_name(result: Result) -> str:
    part = result.part if result.seed is None else f"seed {result.part}"
    return f"{result.name} {result.task} {result.data} ({part})"


def build_sorted_view(experiment_id: str, metric: str) -> str:
    """Return the URL fragment of MLflow's page that lists the experiment's runs, best first."""
    column = f"metrics.`{metric}`"
    query = {"orderByKey": column, "orderByAsc": "false", "selectedColumns": column}
    return f"#/experiments/{experiment_id}/runs?{urlencode(query)}"


def _get_user_name() -> str:
    with suppress(OSError):  # A container's user id may have no name.
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    return "unknown"


def _compute_end_time(result: Result) -> int:
    """In milliseconds since the epoch."""
    return int(1000 * result.created.timestamp())


def _compute_start_time(result: Result) -> int:
    return _compute_end_time(result) - int(1000 * (result.seconds.train + result.seconds.evaluate))
