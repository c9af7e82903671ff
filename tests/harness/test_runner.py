import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from relshot.episodes import BenchError, Instance, Span
from relshot.episodes.instances import Example
from relshot.episodes.sheets import LabelSheet
from relshot.episodes.task import Schema, Training
from relshot.harness import Store, run, run_tasks
from relshot.harness.display import Display
from relshot.harness.runner import plan
from relshot.harness.worker import Worker
from relshot.methods import Method
from relshot.methods.trainable import Trainable

pytestmark = pytest.mark.usefixtures("home")

OVERLAP = """
import numpy as np
from relshot.methods import Method
from overlap_sign import SIGN

class Overlap(Method):
    def predict(self, episodes):
        words = [set(instance.tokens) for instance in episodes.instances]
        return [
            [SIGN * np.mean([len(words[i] & words[query]) for i in row]) for row in support]
            for support, query in zip(episodes.support, episodes.query)
        ]
"""


class Lengths(Method):
    """Picks the class whose first sentence is most like the query in length."""

    block_size = 20

    def predict(self, episodes):
        lengths = np.array([len(instance.tokens) for instance in episodes.instances])
        return -abs(lengths[episodes.support[:, :, 0]] - lengths[episodes.query, None])


@pytest.fixture
def tiny(encoders):
    def call(method="proto", task="5w1s", settings=None, **options):
        defaults = {"encoder": encoders["bert"], "episodes": 30, "device": "cpu", "quiet": True}
        settings = {"train.steps": 3, "train.dev_items": 10} | (settings or {})
        return run(method, task, **{"data": "demo"} | defaults | options, settings=settings)

    return call


@pytest.mark.parametrize("method", ["proto", "bert-pair", "pamn"])
def test_the_same_command_gives_the_same_predictions(tiny, home, method):
    [first] = tiny(method)
    records = Store().predictions(first)
    assert first.value == pytest.approx(
        100 * np.mean([r["gold"] == r["predicted"] for r in records])
    )
    assert len(records) == first.n == 30
    shutil.rmtree(home / "runs")
    shutil.rmtree(home / "models")
    [second] = tiny(method)
    assert second.created > first.created
    assert Store().predictions(second) == records


def test_training_learns_what_carries_over_to_new_relations(tiny, groups, write):
    def by_word(prefix, count):  # The relation's word is the head.
        content = groups(count, 12, prefix)
        for name, records in content.items():
            for record in records:
                record["h"] = [name, "", [[len(record["tokens"]) - 2]]]
        return write(f"{prefix}.json", content)

    files = {"data": by_word("t", 8), "train_data": by_word("r", 24), "episodes": 500}
    [untrained] = tiny(settings={"train.steps": 0}, **files)
    [trained] = tiny(settings={"train.steps": 80, "train.lr": 3e-3}, **files)
    assert "untrained" in untrained.notes
    assert (untrained.model, untrained.seconds.train) == (None, 0)
    assert trained.ci[0] > untrained.ci[1]


def test_one_model_serves_every_task_and_data_set(tiny, home, groups, write):
    results = tiny(task=["5w1s", "10w5s"])
    results += tiny(data=write("other.json", groups()), train_data="demo", episode_seed=3)
    assert len({result.id for result in results}) == 3
    assert {result.model for result in results} == {p.name for p in (home / "models").iterdir()}
    assert len({result.seconds.train for result in results}) == 1


def test_a_finished_result_is_reused_only_if_all_is_the_same(tiny, encoders, tmp_path):
    folder = shutil.copytree(encoders["bert"], tmp_path / "encoder")
    [first] = tiny(encoder=folder)
    assert tiny(encoder=folder) == [first]
    others = tiny(encoder=folder, settings={"train.lr": 1e-3}) + tiny(encoder=folder, seeds=[1])
    shutil.copytree(encoders["distilbert"], folder, dirs_exist_ok=True)
    others += tiny(encoder=folder)
    assert len({result.model for result in [first, *others]}) == 4
    assert {result.fingerprint for result in others} == {first.fingerprint}


def test_a_smaller_token_budget_keeps_the_model_and_is_noted(tiny):
    [first], [second] = tiny(), tiny(settings={"token_budget": 40})
    assert second.model == first.model
    assert (
        "changed from the preset: token_budget=40, train.steps=3, train.dev_items=10"
        in second.notes
    )


def test_changed_data_is_evaluated_again(groups, write):
    first, second = (
        run(Lengths, "5w1s", write("data.json", groups(seed=seed)), episodes=30)[0]
        for seed in (0, 1)
    )
    assert first.id != second.id
    assert first.fingerprint != second.fingerprint


def test_changed_code_is_evaluated_again(run_cli_untracked, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def result(source, sign):
        (tmp_path / "mine.py").write_text(source)
        (tmp_path / "overlap_sign.py").write_text(f"SIGN = {sign}")
        done = run_cli_untracked(
            "run",
            "--method=mine.py:Overlap",
            "--task=5w5s",
            "--data=demo",
            "--episodes=200",
            "--json",
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    first = result(OVERLAP, 1)
    assert result(f"{OVERLAP}\n# A comment changes nothing.", 1) == first
    assert result(OVERLAP, -1)["value"] != first["value"]
    assert result(OVERLAP.replace("np.mean", "np.max"), 1)["id"] != first["id"]


def test_evaluation_resumes_from_its_last_block(monkeypatch):
    [expected] = run(Lengths, "5w1s", "demo", episodes=100)
    records = Store().predictions(expected)
    shutil.rmtree(Store().run_folder(expected.id))
    predict, sizes = Lengths.predict, []

    def interrupted_once(self, episodes):
        sizes.append(len(episodes))
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return predict(self, episodes)

    monkeypatch.setattr(Lengths, "predict", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        run(Lengths, "5w1s", "demo", episodes=100)
    [resumed] = run(Lengths, "5w1s", "demo", episodes=100)
    assert sum(size for size in sizes if size > 4) - sizes[2] == 100  # Smaller calls are checks.
    assert Store().predictions(resumed) == records


def test_identical_runs_at_once_do_the_work_once():
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(run, Lengths, "5w1s", "demo", quiet=True) for _ in range(2)]
    assert futures[0].result() == futures[1].result() == Store().results()


def test_every_task_is_checked_before_training(tiny, home):
    with pytest.raises(BenchError, match=r"10 distinct instances, .* need 11"):
        tiny(task=["5w1s", "5w10s"])
    assert not (home / "models").exists()


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda count: np.full((count, 5), np.nan), "gave nan"),
        (lambda count: np.zeros((count + 1, 5)), "one prediction for each"),
        (lambda count: np.zeros((count, 4)), "must give 5 scores"),
        (lambda count: [[None, 1, 2, 3, 4]] * count, "must give 5 scores"),
        (lambda count: [0] * count, "must give 5 scores"),
    ],
)
def test_a_faulty_answer_gets_no_score(monkeypatch, answer, message):
    monkeypatch.setattr(Lengths, "predict", lambda _, episodes: answer(len(episodes)))
    with pytest.raises(BenchError, match=message):
        run(Lengths, "5w1s", "demo", episodes=9)
    assert Store().results() == []


def test_seeds_are_followed_by_their_mean(tiny):
    *members, mean = tiny(seeds=[0, 1, 2])
    assert [result.seed for result in [*members, mean]] == [0, 1, 2, None]
    assert len({json.dumps(Store().predictions(result)) for result in members}) == 3
    assert mean.value == pytest.approx(np.mean([result.value for result in members]))
    assert mean in Store().results()


def test_a_misspelt_setting_gets_the_nearest(tiny):
    with pytest.raises(BenchError, match=r"Did you mean train\.steps"):
        tiny(settings={"train.step": 1})
    with pytest.raises(BenchError, match=r"train\.lr='fast'"):
        tiny(settings={"train.lr": "fast"})


class Signs:
    """A supervised task, and its split: is a number negative or positive?"""

    kind, name, data, default_items, fingerprint = "classification", "signs", "numbers", 20, "20"
    schema = Schema(relations=("negative", "positive"))
    defaults = settings = changes = {}
    notes, layout = (), ""
    numbers = np.arange(-9.5, 10, dtype=np.float32)

    def training(self, unlabelled):
        return Training([(-3.0, "negative"), (2.0, "positive")], "two")

    def dev(self, count):
        return self

    reported = dev

    def __len__(self):
        return len(self.numbers)

    def blocks(self, size):
        return [np.arange(len(self))]

    def inputs(self, items):
        return self.numbers[items]

    def check(self, items, predictions):
        assert set(predictions) <= set(self.schema.relations)

    def score(self, predictions):
        return self.sheet(predictions).score()

    def sheet(self, predictions):
        examples = [
            Example(
                "", Instance((str(x),), Span(0, 1), Span(0, 1)), self.schema.relations[int(x > 0)]
            )
            for x in self.numbers
        ]
        return LabelSheet.of(self.fingerprint, examples, predictions, None, False)

    def records(self, predictions, attention):
        return ({"predicted": label} for label in predictions)


class SignClassifier(Trainable):
    kinds = ("classification",)

    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.weights = torch.nn.Parameter(torch.zeros(len(schema.relations)))

    def batch(self, data, seed, index):
        return data.examples[index % 2]

    def loss(self, batch):
        return -(batch[0] * self.weights).log_softmax(0)[self.schema.relations.index(batch[1])]

    def predict(self, inputs):
        return [self.schema.relations[(float(x) * self.weights).argmax()] for x in inputs]


def test_a_supervised_task_takes_the_same_path():
    [result] = run_tasks(SignClassifier, [Signs()], settings={"train.steps": 4}, device="cpu")
    assert (result.kind, result.value) == ("classification", 100)
    assert Store().predictions(result)[0] == {"predicted": "negative"}
    with pytest.raises(BenchError, match="cannot do classification"):
        run_tasks("proto", [Signs()])


@pytest.mark.parametrize(("minutes", "is_suggested"), [(119, False), (120, True)])
def test_long_paper_run_suggests_quick_preset(encoders, monkeypatch, capsys, minutes, is_suggested):
    monkeypatch.setattr("relshot.harness.worker.estimate_seconds", lambda *_: 60 * minutes)
    jobs = plan("proto", "5w1s", "demo", preset="paper", encoder=encoders["bert"], episodes=5)
    Worker(Store(), Display(False)).announce(jobs)
    assert ("--preset quick" in capsys.readouterr().err) == is_suggested
