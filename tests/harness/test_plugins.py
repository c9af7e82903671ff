"""Users' methods: where they come from, what they may read, and whose weights they start from."""

import json
import shutil

import numpy as np
import pytest
import torch

from relshot.episodes import BenchError, export_episodes
from relshot.episodes.catalogue import DATASETS
from relshot.harness import Store, predict, run
from relshot.harness.runner import plan
from relshot.methods import Method
from relshot.methods.extractor import Extractor
from relshot.methods.findings import Entity, Findings, Link
from relshot.methods.proto import Proto

pytestmark = pytest.mark.usefixtures("home")

SOURCE = """
from relshot.methods import Method

class First(Method):
    def predict(self, episodes):
        return 0 * episodes.support[:, :, 0]
"""


class ByTopic(Method):
    fields = ("topic",)

    def predict(self, episodes):
        assert {tuple(instance.extra) for instance in episodes.instances} == {("topic",)}
        topics = np.array([instance.extra["topic"] for instance in episodes.instances])
        return 1 * (topics[episodes.support[:, :, 0]] == topics[episodes.query, None])


class ByHint(Method):
    kinds, fields = ("classification",), ("hint",)

    def predict(self, instances):
        return [instance.extra["hint"] for instance in instances]


class FirstTwoWords(Extractor):
    def passage_loss(self, passages, gold):
        return self.encoder(passages, "mean").words.square().mean()

    def find(self, passages, least):
        return [Findings({}, {Link(Entity(0, 1, 0), 0, Entity(1, 2, 0)): ()})] * len(passages)


class Projected(Proto):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.layer = torch.nn.Linear(3 * self.encoder.width, 8)

    def embed(self, instances):
        return self.layer(super().embed(instances))


@pytest.fixture
def tiny(encoders):
    def call(method="proto", settings=(), data="demo", **options):
        settings = {"encoder": encoders["bert"], "train.steps": 3, **dict(settings)}
        return run(method, "5w1s", data, episodes=30, settings=settings, quiet=True, **options)[0]

    return call


def scores(result):
    return np.array([record["scores"] for record in Store().predictions(result)])


@pytest.mark.parametrize("name", ["plugged.py:First", "plugged:First", "theirs"])
def test_a_method_comes_from_a_file_a_module_or_an_entry_point(
    run_cli_untracked, write, monkeypatch, name
):
    write("plugged.py" if ":" in name else "site/plugged.py", SOURCE)
    write("site/theirs-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: theirs\nVersion: 1\n")
    points = write(
        "site/theirs-1.dist-info/entry_points.txt", "[relshot.methods]\ntheirs = plugged:First\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(points.parents[1]))
    done = run_cli_untracked(
        "run", f"--method={name}", "--task=5w1s", "--data=demo", "--episodes=9", "--json"
    )
    assert json.loads(done.stdout)["method"] == name, done.stderr


def test_a_method_reads_the_fields_that_it_names_and_the_result_says_so(groups, write, tmp_path):
    content = groups()
    for relation, records in content.items():
        for record in records:
            record |= {"topic": relation, "secret": 1}
    data = write("data.json", content)
    [result] = run(ByTopic, "5w1s", data, episodes=50, quiet=True)
    assert (result.value, result.extra_information) == (100, ["the fields topic"])

    out, settings = tmp_path / "in.json", {"data.fields": "topic"}
    sample = export_episodes("5w1s", data, out=out, episodes=50, settings=settings)
    answers = predict(result, out, method=ByTopic, quiet=True)
    assert [answer["predicted"] for answer in answers] == sample.answers.tolist()

    for records in content.values():
        records[0]["topic"] = "other"
    assert run(ByTopic, "5w1s", write("data.json", content), episodes=50)[0].value < 100
    with pytest.raises(BenchError, match="no field 'topic'"):
        run(ByTopic, "5w1s", "demo")
    with pytest.raises(BenchError, match="holds the gold"):
        run(ByTopic, "5w1s", data, settings={"data.fields": "Relation"})


def test_a_method_with_fields_answers_none_of_the_above_in_a_file(groups, write, tmp_path):
    def with_topics(name, content):
        return write(name, {k: [r | {"topic": k} for r in v] for k, v in content.items()})

    data = with_topics("data.json", groups())
    options = {"train_data": str(with_topics("train.json", groups(20, 9, "t"))), "episodes": 50}
    [result] = run(ByTopic, "5w1s-nota50", data, quiet=True, **options)
    out, settings = tmp_path / "in.json", {"data.fields": "topic"}
    sample = export_episodes("5w1s-nota50", data, out=out, settings=settings, **options)
    answers = predict(result, out, method=ByTopic, quiet=True)
    assert [answer["predicted"] for answer in answers] == sample.answers.tolist()


def test_an_extractor_needs_only_a_loss_and_findings(encoders):
    settings = {"encoder": encoders["bert"], "train.steps": 2}
    [job] = plan(FirstTwoWords, "extract", "demo", settings=settings)
    split = job.setup.split
    assert split.value(job.construct().ceiling(split.documents)) == 100
    [result] = run(FirstTwoWords, "extract", "demo", settings=settings, quiet=True)
    assert {len(record["relations"]) for record in Store().predictions(result)} == {1}


def test_a_classifier_reads_fields_too(write):
    records = (
        {"token": ["a", str(i)], "h": {"pos": [0, 1]}, "t": {"pos": [1, 2]}}
        | dict.fromkeys(["relation", "hint"], "xy"[i % 2])
        for i in range(40)
    )
    data = write("data.jsonl", "\n".join(map(json.dumps, records)))
    assert run(ByHint, "classify", data, quiet=True)[0].value == 100


def test_a_run_starts_from_anothers_weights(tiny):
    first = tiny(settings={"train.steps": 10, "train.lr": 1e-2})
    same = tiny(settings={"train.steps": 0, "train.start": first.id[:6]})
    assert scores(same).tolist() == scores(first).tolist()
    assert first.id[:6] in same.extra_information[0]
    assert "untrained" not in same.notes

    nudged = tiny(settings={"train.lr": 1e-7, "train.start": first.id})
    assert 0 < np.abs(scores(nudged) - scores(first)).max() < 0.01
    assert np.abs(scores(tiny()) - scores(first)).max() > 0.1
    assert tiny(Projected, {"train.start": first.id}).model
    with pytest.raises(BenchError, match=r"lacks 2 weights, such as layer\."):
        tiny(Projected, {"train.start": first.id, "train.steps": 0})


def test_starting_weights_must_fit_and_must_not_know_the_evaluated_relations(tiny, encoders):
    first = tiny()
    with pytest.raises(BenchError, match="another encoder"):
        tiny(settings={"train.start": first.id, "encoder": encoders["roberta"]})
    swapped = {"data": DATASETS["demo"].train, "train_data": DATASETS["demo"].evaluated}
    with pytest.raises(BenchError, match="was trained on 15 of the evaluated relations"):
        tiny(settings={"train.start": first.id}, **swapped)


def test_starting_weights_must_not_know_the_scored_texts(encoders):
    def fold(number, **more):
        settings = {"encoder": encoders["bert"], "train.steps": 1, "data.folds": 3} | more
        options = {"split": "dev", "settings": settings | {"data.fold": number}, "quiet": True}
        return run("r-bert", "classify", "demo", **options)[0]

    second = fold(0, **{"train.start": fold(0).id})
    with pytest.raises(BenchError, match=r"trained on 5\d of the texts that this one is scored on"):
        fold(1, **{"train.start": second.id})


def test_a_runs_folder_works_on_another_machine(tiny, encoders, home, tmp_path, edit):
    there = shutil.copytree(encoders["bert"], tmp_path / "gpu-encoder")
    result = tiny(settings={"encoder": str(there)})
    expected, copy = scores(result), shutil.copytree(Store().run_folder(result.id), tmp_path / "r")
    edit(copy / "result.json", lambda stored: stored["environment"].update(device="cuda"))
    for gone in (home / "runs", home / "models", there):
        shutil.rmtree(gone)

    export_episodes("5w1s", "demo", out=tmp_path / "in.json", episodes=30)
    answers = predict(copy, tmp_path / "in.json", encoder=encoders["bert"], quiet=True)
    assert [answer["scores"] for answer in answers] == expected.tolist()
    again = tiny(settings={"train.start": str(copy), "train.steps": 0})
    assert scores(again).tolist() == expected.tolist()
