import json
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from relshot.harness import Store, run

FIELDS = {"id", "method", "task", "data", "preset", "seed", "metric", "value", "ci", "n"}
FIELDS |= {"fingerprint", "seconds", "details"}


def test_run_episodes_and_score_agree(bench, encoders, tmp_path):
    """In an empty home, so this also covers the making of MLflow's database."""
    common = "--task=5w5s", "--data=demo", "--episodes=40", "--episode-seed=2", "--json"
    done = bench(
        "run", "--method=pamn", f"--encoder={encoders['bert']}", "--set=train.steps=2", *common
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result.keys() >= FIELDS
    assert result["seconds"].keys() == {"train", "evaluate"}
    assert "shortened: first 40 of 10,000" in result["notes"]
    for announced in ("preset quick", "train.steps=2 (30000)", "Estimated time"):
        assert announced in " ".join(done.stderr.split())
    assert "Warning" not in done.stderr

    written = bench("episodes", *common, "--out=in.json", "--answers=gold.json")
    assert json.loads(written.stdout)["fingerprint"] == result["fingerprint"]
    records = Store().predictions(Store().finished(result["id"]))
    (tmp_path / "pred.json").write_text(json.dumps([record["predicted"] for record in records]))
    files = "--gold=gold.json", "--pred=pred.json", "--input=in.json"
    scored = json.loads(bench("score", "--task=5w5s", *files, "--json").stdout)
    assert (scored["value"], scored["n"]) == (result["value"], 40)
    assert scored["ci"] == pytest.approx(result["ci"])
    assert "too narrow" in " ".join(bench("score", "--task=5w5s", *files[:2]).stdout.split())
    assert json.loads(bench("list", "runs", "--json").stdout) == result


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --method pman --task 5w5s --data demo", "Did you mean pamn"),
        ("run --method nowhere.py:Mine --task 5w5s --data demo", "no method file"),
        ("run --method nowhere:Mine --task 5w5s --data demo", "No module 'nowhere'"),
        ("run --method pamn --task 5w5 --data demo", "Did you mean 5w5s"),
        ("run --method pamn --task 5w5s --data demo --set steps", "key=value"),
        ("run --method pamn --task 5w5s --data demo --seeds 1,1", "different numbers"),
        ("episodes --task 5w5s --data demo --out e.json --episodes 0", "from 1 to"),
        ("episodes --task 5w5s --data demo --out .", "Cannot write"),
        ("episodes --task semeval --out e.json", "has no episodes"),
        ("run --method proto --task semeval", "Methods that can: bilstm-att, swan, r-bert."),
        ("run --method swan --task 5w5s", "Methods that can: proto, bert-pair, pamn, proto-cnn"),
        ("run --method swan --task conll04", "Methods that can: spert, prgc, npam."),
        ("run --method npam --task perd", "--task patent-zh"),
        ("run --method swan --task SemEval2010", "Did you mean semeval"),
        ("predict abc123 in.txt --out o.txt", "There is no run 'abc123'"),
        ("score --task 5w5s --gold g.json --pred p.json", "Cannot read g.json"),
    ],
)
def test_a_users_mistake_exits_2_with_a_message(bench, arguments, message):
    done = bench(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "shown", "unloaded"),
    [("--help", "episodes", "numpy"), ("list", "bert-pair", "torch")],
)
def test_light_commands_import_nothing_heavy(bench, monkeypatch, arguments, shown, unloaded):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = bench(arguments)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert shown in done.stdout
    assert "typer" in imported
    assert not imported & {unloaded, "mlflow", "transformers"}


def test_ui_serves_the_runs_on_loopback(home, encoders):
    [result] = run("proto", "5w1s", "demo", encoder=encoders["bert"], settings={"train.steps": 0})
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("bench"), "ui", f"--port={port}", "--no-browser"]
    search = Request(
        f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/search",
        json.dumps({"experiment_ids": ["1"]}).encode(),
        {"Content-Type": "application/json"},
    )
    with subprocess.Popen(command) as page:
        try:
            reply = None
            for _ in range(240):
                with suppress(OSError):
                    reply = json.load(urlopen(search, timeout=30))
                    break
                time.sleep(0.5)
        finally:
            page.terminate()
    assert {"key": "relshot_id", "value": result.id} in reply["runs"][0]["data"]["tags"]
