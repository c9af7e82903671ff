"""Sweeps, locally and on a real Dask cluster."""

import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from typer.testing import CliRunner

from relshot.cli import app
from relshot.episodes import BenchError
from relshot.harness import Store, run, sweep
from relshot.harness.store import get_job_key
from relshot.leaderboards import leaderboard, submit

pytestmark = pytest.mark.usefixtures("home")

METHOD = """
import os, time
from pathlib import Path
import numpy as np
from relshot.episodes.settings import Settings
from relshot.methods import Method

is_logged = False  # Each job imports this file again. Its spot check may construct further methods.

class Words(Method):
    class Config(Settings):
        noise: float = 0

    def __init__(self, config, schema):
        super().__init__(config, schema)
        global is_logged
        if not is_logged:
            with Path(__file__).with_name("built").open("a") as file:
                print(os.getppid(), file=file)  # The sweep, or a Dask worker.
        is_logged = True
        while Path(__file__).with_name("hold").exists():
            time.sleep(0.05)
        assert config.noise >= 0, "negative noise"

    def predict(self, episodes):
        words = np.array([instance.tokens[-2] for instance in episodes.instances])
        same = words[episodes.support[:, :, 0]] == words[episodes.query, None]
        return same + self.config.noise * np.random.random(same.shape)
"""

FAILING_METHODS = """
import os, resource, signal, sys
from relshot.methods import Method

class Constant(Method):
    def predict(self, episodes):
        self.check_ways(episodes.support.shape[1])
        return [[0] * episodes.support.shape[1]] * len(episodes)

    def check_ways(self, ways):
        print("Output must not corrupt the reply.", flush=True)

class Exits(Constant):
    def check_ways(self, ways):
        sys.exit(0)

class Killed(Constant):
    def check_ways(self, ways):
        os.kill(os.getpid(), signal.SIGKILL)

class CrashesOnThreeWays(Constant):
    shares_work = True

    def check_ways(self, ways):
        if ways == 3:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.raise_signal(signal.SIGSEGV)
"""


@pytest.fixture
def failing_grid(write):
    path = write("failing.py", FAILING_METHODS)
    methods = [f"{path}:{name}" for name in ("Exits", "Killed", "CrashesOnThreeWays", "Constant")]
    methods.insert(0, f"{write('broken.py', 'import os; os._exit(0)')}:Any")
    text = f"""data = "demo"\nepisodes = 9\ntask = "2w1s"
    [[grid]]\nmethod = {json.dumps(methods[:3])}
    [[grid]]\nmethod = {json.dumps(methods[3:])}\ntask = ["2w1s", "3w1s"]"""
    return write("failing.toml", text)


@pytest.fixture
def scheduler():
    """Yield the address of a cluster whose worker is a thread, which no job may crash."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        yield cluster.scheduler_address


def assert_only_failing_jobs_are_missing():
    assert sorted((r.method.rpartition(":")[2], r.task) for r in Store().results()) == [
        ("Constant", "2w1s"),
        ("Constant", "3w1s"),
        ("CrashesOnThreeWays", "2w1s"),
    ]


@pytest.fixture
def grid(write, groups):
    names = {
        "method": f"{write('words.py', METHOD)}:Words",
        "data": str(write("test.json", groups(prefix="t"))),
        "train_data": str(write("train.json", groups(30))),
    }
    top = "".join(f"{key} = {json.dumps(value)}\n" for key, value in names.items())
    return lambda text: write("grid.toml", f'{top}task = "5w1s"\nepisodes = 100\n{text}')


def built(tmp_path):
    return (tmp_path / "built").read_text().split() if (tmp_path / "built").exists() else []


def test_the_documented_grid_trains_each_model_once_and_equals_run(
    run_cli_untracked, encoders, home, write
):
    page = (Path(__file__).parents[2] / "docs" / "sweeps.md").read_text()
    text = re.search(r"```toml\n(.*?)```", page, re.S)[1] + f"encoder = '{encoders['bert']}'"
    done = run_cli_untracked(
        "sweep", (path := write("grid.toml", f"episodes = 50\n{text}")), "--json"
    )
    results = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.returncode, len(results), len(list(home.glob("models/*")))) == (0, 12, 4)
    settings = {"encoder": encoders["bert"], "vector": "markers", "train.steps": 10}
    direct = run("proto", ["5w1s", "5w5s"], "demo", episodes=50, seeds=[0, 1], settings=settings)
    assert [(r.id, r.name) for r in direct] == [
        (r["id"], "proto vector=markers") for r in results[6:]
    ]
    assert "<h2>vector</h2>\n<svg" in path.with_suffix(".html").read_text()


def test_it_goes_on_past_a_failure_and_skips_what_is_finished(grid, run_cli_untracked, tmp_path):
    rows = sweep(grid("[settings]\nnoise = [0, -1, 'loud', 3]"), quiet=True)
    assert [len(row.results) for row in rows] == [1, 0, 0, 1]
    assert "AssertionError: negative noise" in rows[1].error
    assert "noise='loud'" in rows[2].error
    before = len(built(tmp_path))
    done = run_cli_untracked("sweep", grid("[settings]\nnoise = [0, 'loud', 3, 4]"))
    assert (done.returncode, len(built(tmp_path)) - before) == (1, 1)
    assert "noise='loud'" in done.stderr


def test_exit_or_crash_fails_only_its_job(failing_grid):
    outcome = CliRunner().invoke(app, ["sweep", str(failing_grid), "--json"])
    assert (outcome.exit_code, len(outcome.stdout.splitlines())) == (1, 2)
    assert outcome.stderr.count("FAILED") == 4
    assert outcome.stderr.count("in check_ways") == 2  # The tracebacks of the exit and the crash.
    assert_only_failing_jobs_are_missing()


def test_exit_or_crash_fails_only_its_job_on_cluster(failing_grid, scheduler):
    rows = sweep(failing_grid, scheduler=scheduler, quiet=True)
    assert [bool(row.error) for row in rows] == [True, True, True, True, False]
    assert ["in check_ways" in row.traceback for row in rows] == [False, True, False, True, False]
    assert_only_failing_jobs_are_missing()


def test_run_reports_method_exit_as_failure(write):
    method = f"{write('failing.py', FAILING_METHODS)}:Exits"
    arguments = ["run", "--method", method, "--task=2w1s", "--data=demo", "--episodes=9"]
    outcome = CliRunner().invoke(app, arguments)
    assert (outcome.exit_code, outcome.stdout) == (1, "")
    assert "in check_ways" in outcome.stderr


@pytest.mark.parametrize("is_remote", [False, True])
def test_sweep_evaluates_again_when_opened_file_changes(grid, write, request, is_remote):
    address = request.getfixturevalue("scheduler") if is_remote else None
    factor = 'int(Path(__file__).with_name("sign.txt").read_text())'
    write("words.py", METHOD.replace("return same +", f"return {factor} * same +"))
    values = []
    for sign in ("1", "-1"):
        write("sign.txt", sign)
        [row] = sweep(grid(""), scheduler=address, quiet=True)
        values.append(row.results[0].value)
    assert values == [100, 0]


def test_a_search_ranks_on_dev_and_reports_the_winner_alone(grid):
    rows = sweep(grid("search = true\nseeds = [0, 1]\n[settings]\nnoise = [9, 0.5, 3]"), quiet=True)
    assert [row.headlines[0].settings["split"] for row in rows] == ["dev"] * 3 + ["test"]
    reported = [r for r in Store().results() if r.settings["split"] == "test"]
    assert [(r.settings["noise"], r.value) for r in reported] == [(0.5, 100)] * 3


def test_grids_take_what_they_lack_from_the_top(grid):
    text = "[settings]\nnoise = 2\n[[grid]]\n[[grid]]\ntask = '2w1s'\nsettings.noise = [3, 4]"
    found = [
        (r.task, r.settings["noise"]) for row in sweep(grid(text), quiet=True) for r in row.results
    ]
    assert found == [("5w1s", 2), ("2w1s", 3), ("2w1s", 4)]


def test_points_are_named_for_what_differs_between_grids(grid):
    def names(text):
        return [row.results[0].name.partition(" ")[2] for row in sweep(grid(text), quiet=True)]

    assert names("[[grid]]\n[[grid]]\nsettings.noise = 3") == ["", "noise=3"]
    assert names("settings.noise = 3") == [""]


def test_a_failed_task_spares_the_points_other_tasks(grid, write):
    path = grid("")
    path.write_text(path.read_text().replace('"5w1s"', '["2w1s", "3w1s", "4w1s"]'))
    write(
        "words.py",
        METHOD.replace(
            "        same =", "        assert episodes.support.shape[1] != 3\n        same ="
        ),
    )
    [row] = sweep(path, quiet=True)
    assert "AssertionError" in row.error
    assert [result.task for result in Store().results()] == ["2w1s", "4w1s"]


def test_each_threshold_is_scored_at_its_own_value_by_one_model(encoders, home, write):
    text = f"""method = "spert"\ntask = "extract"\ndata = "demo"
    settings = {{encoder = '{encoders["bert"]}', train.steps = 2, threshold = [0.2, 0.8]}}"""
    results = [row.results[0] for row in sweep(write("grid.toml", text), quiet=True)]
    assert [result.details["threshold"] for result in results] == [0.2, 0.8]
    assert results[0].model == results[1].model


def test_a_search_over_folds_that_hold_each_others_tests_is_refused(write, extraction_data):
    method = write("both.py", METHOD.replace("(Method):", "(Method):\n    kinds = ['extraction']"))
    text = f"method = '{method}:Words'\ntask = 'ade'\nsearch = true"
    [row] = sweep(write("grid.toml", text), quiet=True)
    assert "one data.fold at a time" in row.error


def test_a_board_gets_the_winner_and_not_the_trials(grid, tmp_path):
    sweep(grid("search = true\nsettings.noise = [9, 0.5]"), board=tmp_path / "board", quiet=True)
    [board] = [board for board in leaderboard(tmp_path / "board") if board.entries]
    assert [(e.settings["noise"], e.settings["split"]) for e in board.entries] == [(0.5, "test")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed = 1", "Did you mean seeds"),
        ("search = true\nsettings.data.split_seed = [0, 1]", "changes which items"),
        ("seeds = [0", "not readable TOML"),
        ("[grid]\nseeds = [1]", "double brackets"),
        ("[settings]\nnoise = []", r"\['settings'\]\['noise'\]"),
        ("[settings]\n" + "\n".join(f"s{i} = [0, 1]" for i in range(99)), "more than 10,000"),
    ],
    ids=range(6),
)
def test_a_faulty_file_is_refused(grid, text, message):
    with pytest.raises(BenchError, match=message):
        sweep(grid(text))


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(
    grid, write, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    path = grid("seeds = [0, 1]\n[settings]\nnoise = [1.5, 3]")

    def facts(rows):
        singles = [r for row in rows for r in row.results if not r.members]
        # The prefix of an id depends on the file `hold`, which the method checks.
        keys = [get_job_key(result.id) for result in singles]
        scores = [(r.name, r.ci) for row in rows for r in row.results]
        return keys, scores, list(map(Store().predictions, singles))

    expected = facts(sweep(path, quiet=True))
    (tmp_path / "built").unlink()
    monkeypatch.setenv("BENCH_HOME", str(tmp_path / "client"))
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    hold, apart = write("hold", ""), {"BENCH_HOME": str(tmp_path / "workers")}
    with (
        distributed.LocalCluster(n_workers=2, env=apart, **options) as cluster,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(sweep, path, scheduler=cluster.scheduler_address, quiet=True)
        try:
            while len(set(built(tmp_path))) < 2 and not running.done():
                time.sleep(0.05)
            assert str(os.getpid()) not in built(tmp_path)
            os.kill(int(built(tmp_path)[0]), signal.SIGKILL)
        finally:
            hold.unlink()
        rows = running.result(240)
    assert facts(rows) == expected
    assert len(built(tmp_path)) > 4 == len(list(tmp_path.glob("workers/runs/*/result.json")))
    assert submit(rows[0].headlines[0])[0].new
