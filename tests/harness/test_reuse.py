"""A stored result is served only for the code and the files that made it."""

import importlib
import shutil
import sys

import numpy as np
import pytest

from relshot.episodes import BenchError
from relshot.episodes.settings import Settings
from relshot.harness import Store, run
from relshot.harness.jobs import method_hashes
from relshot.harness.sources import CodeDependencies
from relshot.methods import Method
from relshot.methods.registry import find_method

pytestmark = pytest.mark.usefixtures("home")

SOURCE = """
from relshot.methods import Method

class Always(Method):
    def predict(self, episodes):
        return [[position == {} for position in range(5)]] * len(episodes)
"""


def evaluate(method, **options):
    [result] = run(method, "5w1s", "demo", episodes=20, quiet=True, **options)
    return result


def choices(method, **options):
    return [record["predicted"] for record in Store().predictions(evaluate(method, **options))]


def test_a_file_edited_between_calls(tmp_path):
    for position in (1, 2):
        (tmp_path / "always.py").write_text(SOURCE.format(position))
        assert set(choices(f"{tmp_path}/always.py:Always")) == {position}
    assert evaluate(f"{tmp_path}/always.py:Always") == Store().results()[-1]
    assert len(Store().results()) == 2


def test_a_module_edited_after_it_was_imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "edited.py").write_text(SOURCE.format(1))
    module = importlib.import_module("edited")
    (tmp_path / "edited.py").write_text(SOURCE.format(2))
    assert set(choices(module.Always)) == {1}
    assert set(choices(importlib.reload(module).Always)) == {2}


def test_classes_from_a_factory_or_a_notebook():
    def from_factory(position):
        class Always(Method):
            def predict(self, episodes):
                return np.eye(5)[[position] * len(episodes)]

        return Always

    def from_notebook(position):
        code = compile(SOURCE.format(position), f"<cell-{position}>", "exec")
        exec(code, cell := {"__name__": "a_notebook"})
        return cell["Always"]

    for make in from_factory, from_notebook:
        first, second = make(1), make(2)
        assert (set(choices(first)), set(choices(second))) == ({1}, {2})
        assert evaluate(first) == evaluate(first)


class FromFile(Method):
    class Config(Settings):
        file: str = ""

    offset = 0

    def predict(self, episodes):
        return np.eye(5)[[int(np.loadtxt(self.config.file)) + self.offset] * len(episodes)]

    def describe(self, episodes):
        return {"first_query": episodes.query[0]}


def test_a_file_named_by_a_setting_and_a_class_attribute(tmp_path, monkeypatch):
    settings = {"file": str(tmp_path / "position")}
    for position, offset in (1, 0), (2, 0), (2, 1):
        (tmp_path / "position").write_text(str(position))
        monkeypatch.setattr(FromFile, "offset", offset)
        assert set(choices(FromFile, settings=settings)) == {position + offset}


@pytest.mark.parametrize(
    ("name", "settings", "stray"),
    [("spert", {"threshold": "dev"}, "dev"), ("swan", {}, "best"), ("bilstm-att", {}, "encoder")],
)
def test_a_choice_is_not_taken_for_a_file(encoders, tmp_path, monkeypatch, name, settings, stray):
    def described():
        config = method.Config().updated(settings | {"encoder": encoders["bert"]})
        return config.flat(), method_hashes(method, config)

    method = find_method(name)
    monkeypatch.chdir(tmp_path)
    before = described()
    assert stray in before[0].values()
    (tmp_path / stray).write_text("Nothing to do with the run.")
    assert described() == before


class Guess(Method):
    def predict(self, episodes):
        return np.random.rand(len(episodes), 5)


def test_a_method_that_draws_random_numbers_follows_the_seed(home):
    first = choices(Guess)
    shutil.rmtree(home / "runs")
    assert choices(Guess) == first != choices(Guess, seeds=[1])


def test_a_damaged_result_does_not_hide_the_others():
    kept, damaged = evaluate(Guess), evaluate(Guess, seeds=[1])
    (Store().run_folder(damaged.id) / "result.json").write_text("{")
    with pytest.warns(UserWarning, match=damaged.id):
        assert Store().results() == [kept]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"predict": Method.predict}, "must define predict"),
        ({"Config": dict}, "must extend Settings"),
        ({"__init__": lambda self: None}, r"must take \(config, schema\)"),
    ],
)
def test_a_misshapen_method_is_told_what_it_lacks(body, message):
    with pytest.raises(BenchError, match=message):
        evaluate(type("Mine", (Guess,), body))


def test_late_imports_are_followed_unrun_and_libraries_anywhere_are_not(tmp_path, monkeypatch):
    (tmp_path / "elsewhere" / "a_library-1.dist-info").mkdir(parents=True)
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "__init__.py").write_text("raise SystemExit")
    (tmp_path / "late.py").write_text(
        "def f():\n    import a_library\n    from own.part import X\n    return X, a_library.X"
    )
    seen = []
    for library, part in (1, 1), (2, 1), (2, 2):
        (tmp_path / "elsewhere" / "a_library.py").write_text(f"X = {library}")
        (tmp_path / "own" / "part.py").write_text(f"X = {part}")
        for folder in tmp_path, tmp_path / "elsewhere":
            monkeypatch.syspath_prepend(folder)
        seen.append(CodeDependencies(Guess, ["late"]).compute_hash())
    assert seen[0] == seen[1] != seen[2]
