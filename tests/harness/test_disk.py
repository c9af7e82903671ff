"""`bench clean` deletes what is named, and lists it."""

import json

import pytest
from typer.testing import CliRunner

from relshot.cli import app
from relshot.episodes import BenchError
from relshot.harness import Store, clean, run


@pytest.fixture
def train_seeds(home, encoders):
    settings = {"encoder": encoders["bert"], "train.steps": 1, "train.dev_items": 5}
    options = {"episodes": 5, "settings": settings, "quiet": True}
    return lambda *seeds: run("proto", "5w1s", "demo", seeds=seeds, **options)


def list_paths(home):
    return {path for kind in ("runs", "models") for path in (home / kind).rglob("*")}


def test_clean_deletes_only_named_runs_and_lists_them(train_seeds, home):
    *_, old_mean = train_seeds(0, 1)
    first, *others, new_mean = train_seeds(0, 1, 2)
    paths = list_paths(home)
    with pytest.raises(BenchError):
        clean(old_mean, weights_only=True)
    output = CliRunner().invoke(app, ["clean", old_mean.id[:6]]).stdout
    assert f"runs/{old_mean.id}" in output
    assert list_paths(home) == {path for path in paths if old_mean.id not in path.parts}

    output = CliRunner().invoke(app, ["clean", first.id, "--json"]).stdout
    entries = {entry["path"]: entry["action"] for entry in json.loads(output)["entries"]}
    assert {path: action for path, action in entries.items() if "artifacts" not in path} == {
        f"runs/{first.id}": "deleted",
        f"models/{first.model}": "deleted",
        f"runs/{new_mean.id}": "kept",
    }
    assert Store().results() == [*others, new_mean]
    assert {path.name for path in home.glob("models/*")} == {result.model for result in others}


def test_clean_keeps_model_that_unfinished_run_may_use(train_seeds, home):
    [result] = train_seeds(0)
    Store().run_folder("0" * 16).mkdir()
    clean(result)
    assert Store().model_folder(result.model).exists()
    clean(unfinished=True)
    assert list_paths(home) == set()
