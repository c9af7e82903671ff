import json
import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pytest
from mlflow import MlflowClient
from typer.testing import CliRunner

from relshot.cli import app
from relshot.episodes import BenchError
from relshot.harness import Store, clean, open_page, run, tracking, upload_runs
from relshot.methods import Method

PRIVATE_WORD = "CONFIDENTIAL"
CLASSIFIER_SOURCE = """
from relshot.methods import Method

class FirstLabel(Method):
    kinds = ("classification",)

    def predict(self, items):
        return [self.schema.relations[0]] * len(items)
"""


class First(Method):
    def predict(self, episodes):
        return np.zeros(episodes.support.shape[:2])


def logged(home):
    client = MlflowClient(f"sqlite:///{home / 'mlflow.db'}")
    return client, client.search_runs([e.experiment_id for e in client.search_experiments()])


def test_a_run_is_logged_once_with_settings_curves_scores_and_files(home, encoders, tmp_path):
    options = {"encoder": encoders["bert"], "episodes": 30, "settings": {"train.steps": 4}}
    [result] = run("proto", "5w1s", "demo", **options)
    run("proto", "5w1s", "demo", **options, name="mine")
    client, [entry] = logged(home)

    assert (entry.info.status, entry.info.run_name) == ("FINISHED", "mine 5w1s demo (seed 0)")
    assert (entry.data.params["train.steps"], entry.data.params["preset"]) == ("4", "quick")
    scores = [entry.data.metrics[name] for name in ("accuracy", "accuracy_low", "accuracy_high")]
    assert scores == [result.value, *result.ci]
    curve = client.get_metric_history(entry.info.run_id, "train_loss")
    assert sorted((point.step, point.value) for point in curve) == result.curves["train_loss"]
    assert len(curve) == 4
    files = Path(client.download_artifacts(entry.info.run_id, "", str(tmp_path)))
    assert json.loads((files / "result.json").read_text())["id"] == result.id
    assert len((files / "predictions.jsonl").read_text().splitlines()) == 30


def test_seeds_nest_under_their_mean(home):
    run(First, "5w1s", "demo", episodes=9, seeds=[0, 1])
    parents = {e.data.params["seed"]: e for e in logged(home)[1]}
    for seed in "01":
        assert parents[seed].data.tags["mlflow.parentRunId"] == parents["None"].info.run_id


def test_each_board_is_an_experiment_that_sorts_by_its_metric(home):
    results = [run(First, "5w1s", "demo", episodes=count)[0] for count in (9, 30, 70)]
    run(First, "5w2s", "demo", episodes=9)
    client, _ = logged(home)
    board = client.get_experiment_by_name(tracking.experiment_name(results[0]))
    assert board.name.startswith("5w1s on demo: accuracy")
    ranked = client.search_runs([board.experiment_id], order_by=["metrics.accuracy DESC"])
    assert [r.data.metrics["accuracy"] for r in ranked] == sorted(r.value for r in results)[::-1]


def test_a_deleted_database_is_filled_again(home):
    run(First, ["5w1s", "5w5s"], "demo", episodes=9)
    (home / "mlflow.db").unlink()
    assert len(Store().results()) == 2
    code = "from relshot.harness import Store, tracking\n"
    code += "for result in Store().results(): tracking.log(Store(), [result])"
    subprocess.run([sys.executable, "-c", code], check=True)
    with closing(sqlite3.connect(home / "mlflow.db")) as database:
        assert database.execute("select count(*) from runs").fetchone() == (2,)


def test_a_result_that_was_deleted_and_redone_replaces_its_entry(home, monkeypatch):
    [first] = run(First, "5w1s", "demo", episodes=50)
    shutil.rmtree(Store().run_folder(first.id))
    monkeypatch.setattr(First, "predict", lambda _, episodes: [[0, 1, 0, 0, 0]] * len(episodes))
    [second] = run(First, "5w1s", "demo", episodes=50)
    assert (second.id, second.value != first.value) == (first.id, True)
    assert [entry.data.metrics["accuracy"] for entry in logged(home)[1]] == [second.value]


@pytest.fixture
def run_private(write):
    """Return a function that evaluates texts containing PRIVATE_WORD, and returns the results."""
    rows = (f"{PRIVATE_WORD} jar{i} has a lid.,jar{i},lid,label{i % 2}" for i in range(30))
    method = f"{write('inputs/method.py', CLASSIFIER_SOURCE)}:FirstLabel"
    path = write("inputs/private.csv", "\n".join(["text,head,tail,relation", *rows]))
    return lambda *seeds: run(method, "classify", str(path), seeds=seeds, quiet=True)


@pytest.fixture
def shared_uri(tmp_path, empty_database, monkeypatch):
    shutil.copy(empty_database, tmp_path / "shared.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{tmp_path / 'shared.db'}")
    return uri


@pytest.fixture
def switch_user(tmp_path, monkeypatch):
    def set_user(name):
        monkeypatch.setenv("LOGNAME", name)
        monkeypatch.setenv("BENCH_HOME", str(tmp_path / name))
        return tmp_path / name

    return set_user


@pytest.fixture
def server(tmp_path, empty_database):
    """Start an MLflow server on loopback, and yield its URI and its directory."""
    (directory := tmp_path / "server").mkdir()
    shutil.copy(empty_database, directory / "mlflow.db")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    uri = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", "--backend-store-uri=sqlite:///mlflow.db"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(
        command, cwd=directory, env=environment, start_new_session=True
    ) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), urlopen(f"{uri}/health", timeout=30):
                    break
                time.sleep(0.1)
            yield uri, directory
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def search_all_runs(uri):
    client = MlflowClient(uri)
    return client.search_runs([e.experiment_id for e in client.search_experiments()])


def list_result_ids(uri):
    return sorted(entry.data.tags["relshot_id"] for entry in search_all_runs(uri))


def find_private_files(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return sorted(path for path in files if PRIVATE_WORD.encode() in path.read_bytes())


def test_server_receives_only_requested_runs_and_text(home, run_private, server, monkeypatch):
    uri, directory = server
    *_, local_mean = local_results = run_private(0, 1)
    # Release 0.4.0 marked a result that it could not log with an empty file, for any store.
    (Store().run_folder(local_mean.members[0]) / ".unlogged").touch()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    open_page(browser=False)
    assert [e.name for e in MlflowClient(uri).search_experiments()] == ["Default"]

    [result] = run_private(2)
    [entry] = search_all_runs(uri)
    assert entry.data.metrics[result.metric] == result.value
    assert find_private_files(directory) == []

    with pytest.raises(BenchError):
        upload_runs()
    assert CliRunner().invoke(app, ["upload", local_mean.id[:6]]).exit_code == 0
    assert list_result_ids(uri) == sorted(r.id for r in [*local_results, result])
    assert find_private_files(directory) == []

    upload_runs(result, include_text=True)
    [path] = find_private_files(directory)
    assert path.parts[-3:] == (entry.info.run_id, "artifacts", "predictions.jsonl")
    monkeypatch.setenv("BENCH_UPLOAD_TEXT", "1")
    run_private(3)
    assert (len(search_all_runs(uri)), len(find_private_files(directory))) == (5, 2)

    entries = []
    clean(result, on_entry=entries.append)
    assert [entry.path for entry in entries if entry.action == "kept"] == [uri]

    # A server in front of another user's own database must not write to that user's BENCH_HOME.
    other_artifacts = directory / "other_home" / "artifacts"
    tags = {"mlflow.experimentKind": "custom_model_development"}
    MlflowClient(uri).create_experiment("other", other_artifacts.as_uri(), tags)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "other")
    run_private(4)
    assert (len(search_all_runs(uri)), other_artifacts.parent.exists()) == (6, False)


def test_pending_run_keeps_its_store_and_options(home, run_private, shared_uri, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(tracking, "catch_up", lambda store: None)
        [pending] = run_private(0)
        patch.delenv("MLFLOW_TRACKING_URI")
        run_private(1)
    monkeypatch.setenv("BENCH_UPLOAD_TEXT", "1")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    [later] = run_private(2)
    client = MlflowClient(shared_uri)
    assert {
        entry.data.tags["relshot_id"]: (
            client.get_experiment(entry.info.experiment_id).name,
            len(client.list_artifacts(entry.info.run_id)),
        )
        for entry in search_all_runs(shared_uri)
    } == {pending.id: (tracking.experiment_name(pending), 1), later.id: ("team", 3)}


def test_unreachable_server_warning_omits_password(home, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))  # Bound and not listening, so connections are refused.
        uri = f"http://me:secret@127.0.0.1:{reserved.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        with pytest.warns(UserWarning, match="The result is safe") as caught:
            [result] = run(First, "5w1s", "demo", episodes=9)
    assert "secret" not in str(caught[0].message)

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    for _ in range(2):
        tracking.log(Store(), Store().results(), verify=True)
    assert [entry.data.tags["relshot_id"] for entry in logged(home)[1]] == [result.id]


def test_parallel_runs_share_one_timeout(home, run_private, monkeypatch):
    results = run_private(0, 1, 2)
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(4) as pool:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{listener.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2")
        futures = [pool.submit(tracking.log, Store(), [result]) for result in results]
        assert [type(future.exception()) for future in futures] == [BenchError] * 4
        listener.setblocking(False)
        listener.accept()[0].close()
        with pytest.raises(BlockingIOError):  # There was no second connection.
            listener.accept()


@pytest.mark.parametrize("is_in_first_home", [False, True])
def test_users_of_one_database_keep_their_runs_and_files(
    run_private, shared_uri, switch_user, empty_database, monkeypatch, is_in_first_home
):
    monkeypatch.setenv("BENCH_UPLOAD_TEXT", "1")
    (first_home := switch_user("ann")).mkdir()
    if is_in_first_home:
        shared_uri = f"sqlite:///{shutil.copy(empty_database, first_home / 'mlflow.db')}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", shared_uri)
    *_, first_mean = run_private(0, 1)
    first_files = find_private_files(first_home)
    second_home = switch_user("bob")
    *_, second_mean = run_private(0, 1)
    assert first_mean.id == second_mean.id
    assert find_private_files(first_home) == first_files
    assert len(find_private_files(second_home)) == len(first_files) == 6  # 3 for each seed.

    entries = {entry.info.run_id: entry for entry in search_all_runs(shared_uri)}
    user_pairs = [
        (entry.info.user_id, entries[parent_id].info.user_id)
        for entry in entries.values()
        if (parent_id := entry.data.tags.get("mlflow.parentRunId"))
    ]
    assert sorted(user_pairs) == [("ann", "ann")] * 2 + [("bob", "bob")] * 2

    switch_user("ann")
    clean(first_mean, *first_mean.members)
    assert find_private_files(first_home) == []
    run_private(0, 1)
    assert [entry.info.user_id for entry in search_all_runs(shared_uri)].count("bob") == 3


def test_local_run_in_named_experiment_is_logged_once(home, run_private, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
        [result] = run_private(0)
    tracking.log(Store(), [result], verify=True)
    client, [entry] = logged(home)
    assert client.get_experiment(entry.info.experiment_id).name == "team"
    clean(result)
    assert logged(home)[1] == []


def test_force_option_replaces_result_and_local_entry(home, write):
    method = f"{write('method.py', CLASSIFIER_SOURCE)}:FirstLabel"
    arguments = ["run", "--method", method, "--task=classify", "--data=demo", "--json"]
    first, reused, forced = (
        json.loads(CliRunner().invoke(app, arguments + options).stdout)["created"]
        for options in ([], [], ["--force"])
    )
    assert first == reused != forced
    [result], [entry] = Store().results(), logged(home)[1]
    assert entry.info.end_time == int(1000 * result.created.timestamp())


@pytest.mark.parametrize("name", ["new", "a b?c#d%41"])
def test_moved_home_writes_nowhere_else(home, run_private, tmp_path, monkeypatch, name):
    [first] = run_private(0)
    for receipt in home.glob("runs/*/.mlflow"):  # Release 0.4.0 wrote none of these.
        receipt.unlink()
    new_home = home.rename(tmp_path / name)
    monkeypatch.setenv("BENCH_HOME", str(new_home))
    monkeypatch.chdir(tmp_path)
    [second] = run_private(1)
    tracking.log(Store(), Store().results(), verify=True)

    entries = search_all_runs(tracking.tracking_uri(Store()))
    directories = [Path.from_uri(entry.info.artifact_uri) for entry in entries]
    assert len(directories) == 2
    assert sorted(path / "predictions.jsonl" for path in directories) == find_private_files(
        new_home / "artifacts"
    )
    clean(first, second)
    assert find_private_files(new_home) == []
    assert {path.name for path in tmp_path.iterdir()} == {name, "inputs"}


def test_database_is_created_in_home_with_uri_characters(run_private, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_HOME", str(tmp_path / "x%41?y#z"))
    monkeypatch.chdir(tmp_path)
    [result] = run_private(0)
    assert list_result_ids(tracking.tracking_uri(Store())) == [result.id]
    assert {path.name for path in tmp_path.iterdir()} == {"x%41?y#z", "inputs"}
