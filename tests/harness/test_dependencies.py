"""What a stored model or result depends on, and what `force` replaces."""

import os
import sys
import time
from importlib import import_module
from pathlib import Path
from types import ModuleType

import pytest

from relshot.episodes import BenchError, export_episodes
from relshot.episodes.catalogue import DEMO
from relshot.harness import Store, predict, run
from relshot.harness.reference_outputs import REFERENCE_OUTPUTS
from relshot.harness.runner import plan
from relshot.methods.file_access import ModuleRecord, module_records

CONSTANT = """
import functools, json, os, sys
from pathlib import Path
from relshot.methods import Method

{prelude}

class Constant(Method):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        {construction}

    def predict(self, episodes):
        return [[i == int({index}) for i in range(5)]] * len(episodes)
"""
BAG = """
import os, zlib
from pathlib import Path
import torch
from relshot.methods.classifier import Classifier

SIZE = 64

def normalize(token):
    return token.lower()

class Bag(Classifier):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.table = torch.nn.Embedding(SIZE, len(schema.relations))

    def prepare(self, data):
        if Path("scale.txt").exists():
            self.table.weight.data *= float(Path("scale.txt").read_text())

    def describe(self, instances):
        return {"divisor": 1 / int(os.environ.get("DIVISOR_KEY", 1))}

    def forward(self, instances):
        ids = [[zlib.crc32(normalize(t).encode()) % SIZE for t in i.tokens] for i in instances]
        return torch.stack([self.table(torch.tensor(row)).mean(0) for row in ids])
"""
BAG_OPTIONS = {"settings": {"train.steps": 2, "train.dev_items": 4}, "device": "cpu"}
READ = 'Path("index.txt").read_text()'


@pytest.fixture(autouse=True)
def isolate_run(tmp_path, monkeypatch):
    monkeypatch.setattr("relshot.harness.tracking.catch_up", lambda store: None)
    monkeypatch.chdir(tmp_path)


def write_constant(index, prelude="", construction="pass", directory="."):
    Path(directory).mkdir(exist_ok=True)
    source = CONSTANT.format(index=index, prelude=prelude, construction=construction)
    Path(directory, "constant.py").write_text(source)


def run_constant(directory=".", **options):
    return run(
        f"{directory}/constant.py:Constant", "5w1s", "demo", episodes=9, quiet=True, **options
    )


def get_choices(result):
    return {record["predicted"] for record in Store().predictions(result)}


def train_bag(source=BAG, quiet=True, **options):
    Path("bag.py").write_text(source)
    return run("bag.py:Bag", "classify", "demo", quiet=quiet, **BAG_OPTIONS, **options)[0]


def get_model_id(source):
    Path("bag.py").write_text(source)
    return plan("bag.py:Bag", "classify", "demo", **BAG_OPTIONS)[0].model_id


def execute_main(monkeypatch, source, has_source_file):
    """Execute `source` as a script or as a notebook's cell, and return its globals."""
    module = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    if has_source_file:
        module.__file__ = str(Path("script.py").absolute())
        Path(module.__file__).write_text(source)
        monkeypatch.setitem(module_records, module.__file__, ModuleRecord(source.encode()))
    exec(compile(source, "<cell>", "exec"), vars(module))
    return vars(module)


def read_home(home):
    paths = [path for name in ("runs", "models") for path in (home / name).rglob("*")]
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.parametrize(
    "parts",
    [
        {"index": READ},
        {"index": "INDEX", "prelude": f"INDEX = {READ}"},
        {"index": "self.index", "construction": f"self.index = {READ}"},
        {"index": "load()", "prelude": f"load = functools.cache(lambda: {READ})"},
        {"index": "INDEX", "prelude": f"def load():\n global INDEX; INDEX = {READ}\nload()"},
        {"index": 'os.popen("cat index.txt").read()'},
    ],
)
def test_result_follows_edited_file(parts):
    write_constant(**parts)
    results = []
    for index in (1, 2, 1):
        Path("index.txt").write_text(str(index))
        *members, mean = run_constant(seeds=[0, 1])
        assert [get_choices(member) for member in members] == [{index}, {index}]
        results.append(mean)
    assert results[0] == results[2]
    assert len(Store().results()) == 6


@pytest.mark.parametrize(
    "index", ['Path("rules/a").exists()', 'len(list(Path("rules").glob("*")))']
)
def test_result_follows_added_file(index):
    write_constant(index)
    Path("rules").mkdir()
    assert get_choices(*run_constant()) == {0}
    Path("rules/a").touch()
    assert get_choices(*run_constant()) == {1}


@pytest.mark.parametrize(
    "table",
    [
        'pq.read_table(DIRECTORY / "part.parquet")',
        'pq.read_table(f"{DIRECTORY}/part.parquet")',
        "pq.read_table(DIRECTORY)",
    ],
)
def test_result_follows_file_that_native_code_reads(table):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    prelude = "import pyarrow.parquet as pq\nDIRECTORY = Path('tables')"
    write_constant("self.index", prelude, f"self.index = {table}['index'][0].as_py()")
    Path("tables").mkdir()
    for index in (1, 2):
        parquet.write_table(pyarrow.table({"index": [index]}), "tables/part.parquet")
        [result] = run_constant()
        assert get_choices(result) == {index}
    assert run_constant() == [result]


@pytest.mark.parametrize("has_source_file", [False, True], ids=["notebook", "script"])
@pytest.mark.parametrize(
    ("definition", "index", "change"),
    [
        ("INDEX = 1", "INDEX", "INDEX = 2"),
        ("OPTIONS = {'index': 1}", "OPTIONS['index']", "OPTIONS['index'] = 2"),
        ("args = argparse.Namespace(index=1)", "args.index", "args.index = 2"),
        (
            "from sklearn.dummy import DummyClassifier\nmodel = DummyClassifier().fit([[0]], [1])",
            "model.predict([[0]])[0]",
            "model.fit([[0]], [2])",
        ),
    ],
    ids=["number", "dict", "namespace", "estimator"],
)
def test_result_follows_global_variable(monkeypatch, has_source_file, definition, index, change):
    source = CONSTANT.format(
        index=index, prelude=f"import argparse\n{definition}", construction="pass"
    )
    namespace = execute_main(monkeypatch, source, has_source_file)
    [first] = run(namespace["Constant"], "5w1s", "demo", episodes=9, quiet=True)
    assert run(namespace["Constant"], "5w1s", "demo", episodes=9, quiet=True) == [first]
    exec(change, namespace)
    [second] = run(namespace["Constant"], "5w1s", "demo", episodes=9, quiet=True)
    assert (get_choices(first), get_choices(second)) == ({1}, {2})


@pytest.mark.parametrize("has_source_file", [True, False])
def test_result_follows_environment_variable(monkeypatch, has_source_file):
    index = "os.getenv('INDEX', 0) if os.environ['SLURM_JOB_ID'] else 0"
    source, results = CONSTANT.format(index=index, prelude="", construction="pass"), []
    method = execute_main(monkeypatch, source, has_source_file)["Constant"]
    for job_id, value in enumerate([1, 2, 1]):
        monkeypatch.setenv("INDEX", str(value))
        monkeypatch.setenv("SLURM_JOB_ID", str(job_id))
        results += run(method, "5w1s", "demo", episodes=9, quiet=True)
        assert get_choices(results[-1]) == {value}
    assert results[0] == results[2]


def test_result_follows_assignment_to_imported_module(monkeypatch):
    source = CONSTANT.format(index="INDEX", prelude="INDEX = 1", construction="pass")
    Path("assigned_module.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    module = import_module("assigned_module")
    for index in (1, 2):
        module.INDEX = index
        assert get_choices(*run(module.Constant, "5w1s", "demo", episodes=9, quiet=True)) == {index}


def test_result_follows_redefined_notebook_function(monkeypatch):
    source = CONSTANT.format(index="get_index()", prelude="", construction="pass")
    namespace, results = execute_main(monkeypatch, source, has_source_file=False), []
    for index in (1, 2, 1):
        exec(f"def get_index(): return (lambda: {index})()", namespace)
        results += run(namespace["Constant"], "5w1s", "demo", episodes=9, quiet=True)
        assert get_choices(results[-1]) == {index}
    assert results[0] == results[2]


def test_copied_project_reads_its_own_file(monkeypatch, tmp_path):
    for index in (1, 2):
        write_constant('Path(__file__).with_name("index.txt").read_text()', directory=f"v{index}")
        monkeypatch.chdir(f"v{index}")
        Path("index.txt").write_text(str(index))
        assert get_choices(*run_constant()) == {index}
        monkeypatch.chdir(tmp_path)


def test_written_files_are_no_dependencies():
    write_constant(1, construction='log = open("log.txt", "a+"); log.write("x"); log.close()')
    first = run_constant()
    Path("log.txt").unlink()
    assert run_constant() == first


def test_interrupted_evaluation_discards_blocks_of_edited_file():
    construction = "self.block_size, self.calls = 3, iter(range(int(os.environ['CALLS_KEY'])))"
    write_constant(f"{READ}) + 0 * (self.calls.__next__()", construction=construction)
    Path("index.txt").write_text("1")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CALLS_KEY", "7")
        with pytest.raises((StopIteration, RuntimeError)):
            run_constant()
        patch.setenv("CALLS_KEY", "999")
        Path("index.txt").write_text("2")
        assert get_choices(*run_constant()) == {2}


def test_force_replaces_results_and_their_means(monkeypatch):
    write_constant('os.environ["INDEX_KEY"]')  # No id depends on a credential.
    monkeypatch.setenv("INDEX_KEY", "1")
    *_, mean = run_constant(seeds=[0, 1])
    monkeypatch.setenv("INDEX_KEY", "2")
    [forced] = run_constant(force=True)
    assert get_choices(forced) == {2}
    assert run_constant() == [forced]
    updated = Store().finished(mean.id)
    assert updated.details["values"] == [forced.value, mean.details["values"][1]]
    assert updated.created == forced.created


def test_failed_rerun_loses_nothing(bare_home, monkeypatch):
    first, stored = train_bag(), read_home(bare_home)
    monkeypatch.setenv("DIVISOR_KEY", "0")
    with pytest.raises(ZeroDivisionError):
        train_bag(force=True)
    assert read_home(bare_home) == stored
    Path("scale.txt").write_text("2")
    with pytest.raises(ZeroDivisionError):
        train_bag()
    assert stored.items() <= read_home(bare_home).items()
    Path("scale.txt").unlink()
    monkeypatch.delenv("DIVISOR_KEY")
    forced = train_bag(force=True)
    assert (forced.id, forced.model) == (first.id, first.model)
    assert forced.seconds.train != first.seconds.train


def test_model_follows_file_read_in_training_and_reports_it(capsys):
    first = train_bag()
    Path("scale.txt").write_text("3")
    second = train_bag(quiet=False)
    assert "scale.txt" in capsys.readouterr().err
    assert second.model != first.model
    assert Store().predictions(second) != Store().predictions(first)


def test_model_id_ignores_versions_and_file_times(monkeypatch):
    expected = get_model_id(BAG)
    monkeypatch.setattr("platform.python_version", lambda: "3.15.99")
    from relshot.harness import configuring

    version = configuring.version
    monkeypatch.setattr(configuring, "version", lambda n: "99" if n == "relshot" else version(n))
    os.utime("bag.py", (time.time() + 600,) * 2)
    assert plan("bag.py:Bag", "classify", "demo", **BAG_OPTIONS)[0].model_id == expected


@pytest.mark.parametrize(
    ("addition", "matters"),
    [
        ("import json\nclass Unused(Bag):\n    def forward(self, x): return json.dumps(x)", False),
        ("def ids(): pass\nOTHER = {'a': 1}\nif __name__ == '__main__':\n    main()", False),
        ("SIZE = 32", True),
        ("def normalize(token): return token", True),
        ("Bag.forward = lambda self, instances: None", True),
        ("_ = setattr(Bag, 'extra', [])", True),
        ("def patch(f): Bag.prepare = f\n@patch\ndef prepare(self, data): pass", True),
    ],
)
def test_model_id_depends_on_reachable_user_code(addition, matters):
    assert (get_model_id(BAG) != get_model_id(f"{BAG}\n{addition}")) == matters


@pytest.mark.parametrize(
    ("module", "old", "new", "matters"),
    [
        ("harness/trainer.py", "self.optimiser.zero_grad()", "pass", True),
        ("methods/classifier.py", "logits.float()", "logits.double()", True),
        ("episodes/hashing.py", ">> 27", ">> 26", True),
        ("harness/display.py", "bar_width=20", "bar_width=30", False),
        ("leaderboards/result.py", "def summarise_folds", "def summarize_folds", False),
        ("episodes/formats/answers.py", "def read_answers", "def parse_answers", False),
    ],
)
def test_model_id_depends_on_reachable_relshot_code(monkeypatch, module, old, new, matters):
    before = get_model_id(BAG)
    [record] = [r for path, r in module_records.items() if path.endswith(f"/{module}")]
    assert old.encode() in record.source
    monkeypatch.setattr(record, "source", record.source.replace(old.encode(), new.encode()))
    assert (get_model_id(BAG) != before) == matters


def test_predict_rejects_only_edits_that_change_outputs():
    result, source = train_bag(), DEMO / "classify_test.txt"
    expected = [record["predicted"] for record in Store().predictions(result)]

    def predict_labels(code, **options):
        Path("bag.py").write_text(code)
        answers = predict(result, source, method="bag.py:Bag", out="p.csv", quiet=True, **options)
        return [answer["label"] for answer in answers]

    with pytest.raises(BenchError):
        predict_labels(BAG.replace("lower()", "upper()"))
    assert not Path("p.csv").exists()
    assert predict_labels(BAG.replace("token.lower()", "str.lower(token)")) == expected
    assert predict_labels(BAG.replace("lower()", "upper()"), force=True) != expected


@pytest.mark.parametrize("has_references", [False, True])
@pytest.mark.parametrize(
    "scores",
    [
        "[[self.generator.random() for _ in range(5)] for _ in episodes.query]",
        "[[1 + 1 / (50 + len(episodes.instances)), 0, 0, 0, 0]] * len(episodes)",
    ],
    ids=["own_generator", "batch_statistic"],
)
def test_predict_accepts_harmless_edit_if_scores_vary_between_calls(scores, has_references):
    construction = "self.generator = __import__('random').Random(0)"
    construction += "; __import__('time').sleep(0.01)"  # Too slow to repeat for every item.
    source = CONSTANT.format(index=0, prelude="", construction=construction)
    source = f"{source.rpartition('return')[0]}return {scores}"
    Path("constant.py").write_text(source)
    [result] = run_constant()
    if not has_references:
        (Store().run_folder(result.id) / REFERENCE_OUTPUTS).unlink()
    Path("constant.py").write_text(source.replace("return", "unused = 0; return"))
    export_episodes("5w1s", "demo", out="in.json", episodes=3)
    assert len(predict(result, "in.json", method="constant.py:Constant", quiet=True)) == 3


def test_predict_rejects_edited_file(tmp_path):
    write_constant(READ)
    Path("index.txt").write_text("1")
    [result] = run_constant()
    export_episodes("5w1s", "demo", out=tmp_path / "in.json", episodes=3)
    options = {"method": "constant.py:Constant", "quiet": True}
    assert [answer["predicted"] for answer in predict(result, "in.json", **options)] == [1] * 3
    Path("index.txt").write_text("2")
    with pytest.raises(BenchError):
        predict(result, "in.json", **options)
