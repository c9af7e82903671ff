"""Kills, full disks, damaged files, parallel runs and a tracking server that is down."""

import json
import multiprocessing
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import pytest
from mlflow import MlflowClient

from relshot.episodes import BenchError
from relshot.harness import Store, clean, disk_use, run
from relshot.harness.store import BEST, LAST
from relshot.leaderboards import leaderboard, submit

BENCH = Path(sys.executable).with_name("bench")
FIRST = """
from relshot.methods import Method

class First(Method):
    def predict(self, episodes):
        return 0 * episodes.support[:, :, 0]
"""


@pytest.fixture
def tiny(encoders):
    def call(episodes=30, seeds=(0,), **settings):
        settings = {"encoder": encoders["bert"], "train.steps": 4} | settings
        options = {"episodes": episodes, "seeds": seeds, "device": "cpu", "quiet": True}
        return run("proto", "5w1s", "demo", settings=settings, **options)[-1]

    return call


def logged(uri):
    client = MlflowClient(uri)
    runs = client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )
    assert {entry.info.status for entry in runs} <= {"FINISHED"}
    return sorted(entry.data.tags["relshot_id"] for entry in runs)


def forked(action):
    process = multiprocessing.get_context("fork").Process(target=action)
    process.start()
    return process


def test_a_run_killed_at_ten_random_moments_ends_as_an_unbroken_one(
    tiny, home, monkeypatch, tmp_path
):
    schedule = {"train.steps": 60, "train.save_every": 2, "train.dev_every": 9, "train.keep": 0.8}

    def long():
        return tiny(20_000, encoder_dropout=0.1, **schedule)

    tiny()  # So that no time below is spent on imports.
    started, expected = time.perf_counter(), long()
    whole, records = time.perf_counter() - started, Store().predictions(expected)
    rng, kills = random.Random(0), 0
    while kills < 10:
        monkeypatch.setenv("BENCH_HOME", str(broken := tmp_path / f"broken-{rng.random()}"))
        while True:
            process = forked(long)
            process.join(rng.uniform(0.02, 0.4) * whole * (1 + kills / 10))
            if process.exitcode is not None:
                break
            process.kill()
            process.join()
            kills += 1
        assert process.exitcode == 0
        assert Store().predictions(long()) == records
        assert logged(f"sqlite:///{broken / 'mlflow.db'}") == [expected.id]
        clean()
        assert not list(broken.glob("[rm]*/**/.*.partial"))


def test_ctrl_c_gives_no_traceback_and_the_run_goes_on(encoders, home):
    command = [BENCH, "run", "--method=proto", "--task=5w1s", "--data=demo", "--episodes=9"]
    command += [
        f"--encoder={encoders['bert']}",
        "--set=train.steps=9999",
        "--set=train.save_every=2",
    ]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        while not list(home.glob(f"models/*/{LAST}")) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        said = process.communicate()[1]
    assert (process.returncode, "Traceback" in said) == (130, False)
    assert not list(home.rglob("*.partial"))
    assert disk_use()[0].what.endswith("unfinished")
    assert clean() == 0 < clean(unfinished=True)


@pytest.mark.parametrize("room", [2000, 30_000, 400_000])
def test_a_full_disk_is_named_and_loses_nothing(tiny, home, tmp_path, room):
    expected = Store().predictions(tiny(2000))
    clean(Store().results()[0])

    def cramped():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        try:
            tiny(2000)
        except BenchError as error:
            (tmp_path / "said").write_text(str(error))

    forked(cramped).join()
    assert "Cannot write" in (tmp_path / "said").read_text()
    assert Store().predictions(tiny(2000)) == expected


@pytest.mark.parametrize("file", [BEST, LAST])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:]]
)
def test_a_damaged_checkpoint_is_trained_again(tiny, home, file, damage):
    expected = Store().predictions(first := tiny())
    shutil.rmtree(home / "runs")
    folder = Store().model_folder(first.model)
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    if file == LAST:
        (folder / "model.json").unlink()
    with pytest.warns(UserWarning, match="is damaged.* Training starts again"):
        assert Store().predictions(tiny()) == expected


def test_a_damaged_block_is_predicted_again(tiny, home):
    expected = Store().predictions(first := tiny())
    (Store().run_folder(first.id) / "result.json").unlink()
    (Store().run_folder(first.id) / "blocks").mkdir()
    (Store().run_folder(first.id) / "blocks" / "0.json").write_text('{"predictions": [')
    assert Store().predictions(tiny()) == expected


def test_a_damaged_result_is_made_again_or_cleaned_away(tiny, home):
    path = Store().run_folder((first := tiny()).id) / "result.json"
    with pytest.warns(UserWarning, match="Left out"):
        path.write_text("{")
        clean(unfinished=True)
        assert tiny().seconds.train == first.seconds.train
        path.write_text("{")
        clean(first.id[:6])
    assert not path.parent.exists()


def test_cleaning_leaves_the_users_own_folders(home, write):
    own = [write(f"home/{name}/mine/file", "x") for name in ("runs", "models", "downloads")]
    fetched = write("home/downloads/fewrel/val_wiki.json", "x")
    assert clean(unfinished=True, caches=True) == 1
    assert [path.exists() for path in [*own, fetched]] == [True, True, True, False]


def test_four_runs_at_once_in_an_empty_home_all_reach_mlflow(bare_home, write):
    common = [BENCH, "run", f"--method={write('mine.py', FIRST)}:First", "--data=demo", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [subprocess.Popen([*common, "--task=5w1s", f"--seed={i}"], **pipes) for i in range(4)]
    outputs = [process.communicate() for process in started]
    assert [said for _, said in outputs if "Warning" in said or "Error" in said] == []
    ids = sorted(json.loads(shown)["id"] for shown, _ in outputs)
    assert logged(f"sqlite:///{bare_home / 'mlflow.db'}") == ids


def test_a_run_outlives_a_server_that_is_down_and_the_next_one_logs_it(tiny, home, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
    with pytest.warns(UserWarning, match="The result is safe") as caught:
        mean = tiny(seeds=[0, 1])
    assert len(caught) == 1

    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}"]
    command += ["--workers=1", f"--backend-store-uri=sqlite:///{home / 'mlflow.db'}"]
    with subprocess.Popen(command, cwd=home, start_new_session=True) as server:
        try:
            for _ in range(480):
                with suppress(OSError), urlopen(f"{uri}/health", timeout=30):
                    break
                time.sleep(0.25)
            later = tiny(9)
            assert logged(uri) == sorted([mean.id, *mean.members, later.id])
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@pytest.mark.parametrize("content", ["large", "nested", "long", "endless"])
def test_input_past_a_limit_is_refused_under_a_memory_cap(write, content):
    texts = {"nested": '{"a":' * 10**6, "long": json.dumps({"text": "a " * 10**7})}
    path = write("data.json", texts.get(content, ""))
    if content == "large":
        os.truncate(path, 5 * 2**30)
    elif content == "endless":
        os.mkfifo(path := path.with_name("pipe.json"))

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))

    command = [BENCH, "data", "check", path]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=120)
    assert done.returncode == 2
    assert any(cause in done.stderr for cause in ("limit of", "nested too deeply", "a pipe"))


def test_cleaning_frees_what_is_named_and_nothing_that_is_needed(tiny, home, tmp_path):
    first, same_model, mean = tiny(), tiny(9), tiny(seeds=[1, 2])
    submit(first)
    models = [use for use in disk_use() if use.runs]
    assert sorted(len(use.runs) for use in models) == [1, 1, 2]
    assert sum(use.bytes for use in disk_use()) < sum(p.stat().st_size for p in home.rglob("*"))

    assert (
        clean() == sum(use.bytes for use in models) - sum(u.bytes for u in disk_use() if u.runs) > 0
    )
    assert tiny(10).seconds.train == first.seconds.train
    clean(first, mean, mean.members[0])
    assert {r.id for r in Store().results()} == {same_model.id, tiny(10).id, mean.members[1]}
    assert len(list(home.glob("models/*"))) == 2
    assert logged(f"sqlite:///{home / 'mlflow.db'}") == sorted(r.id for r in Store().results())
    assert leaderboard(home / "board")[0].entries[0].id == first.id

    with Store().lock(same_model.id):
        clean(same_model, weights_only=True)
    assert (Store().run_folder(same_model.id) / "weights.safetensors").exists()
    clean(mean.members[1], weights_only=True)
    assert (len(Store().results()), len(list(home.glob("models/*")))) == (3, 1)
    with pytest.raises(BenchError, match="yours to delete"):
        clean(shutil.copytree(Store().run_folder(same_model.id), tmp_path / "copy"))
