"""None-of-the-above and descriptions, from training to a submission."""

import json
from zipfile import ZipFile

import numpy as np
import pytest

from relshot.episodes import BenchError, export_episodes, score
from relshot.harness import Store, check, predict, run
from relshot.leaderboards import compare, report, submit, verify
from relshot.methods import Method

pytestmark = pytest.mark.usefixtures("home")


class SameWord(Method):
    """In `groups`, a sentence's last word but one is its relation's."""

    seen = set()

    def predict(self, episodes):
        assert not episodes.none
        words = np.array([instance.tokens[-2] for instance in episodes.instances])
        self.seen.update(word[0] for word in words)
        return 3.0 + (words[episodes.support[:, :, 0]] == words[episodes.query, None])


@pytest.fixture
def tiny(encoders):
    def call(method, task="5w1s-nota50", settings=(), **options):
        settings = {"encoder": encoders["bert"], "train.steps": 3, **dict(settings)}
        return run(method, task, "demo", episodes=60, settings=settings, quiet=True, **options)[0]

    return call


def test_a_method_without_a_rule_gets_one_from_the_training_relations(groups, write, tmp_path):
    data, train = write("test.json", groups(prefix="t")), write("train.json", groups(30))
    [result] = run(SameWord, "5w1s-nota50", data, train_data=train, episodes=200, quiet=True)
    assert (result.value, result.details["f1"], SameWord.seen) == (100, 100, {"r", "t"})
    assert {record["predicted"] for record in Store().predictions(result)} == set(range(-1, 5))
    submit(result)
    assert [verdict.fault for verdict in verify(Store().home / "board")] == [None]
    assert "(none)" in report(result, out=tmp_path / "r.html").read_text()

    write("train.json", groups(30, seed=1))
    assert run(SameWord, "5w1s-nota50", data, train_data=train, episodes=200)[0].id != result.id
    with pytest.raises(BenchError, match="must evaluate new ones"):
        run(SameWord, "5w1s-nota50", data, train_data=data)


def test_predict_uses_the_rule_fitted_without_evaluated_texts(groups, write, tmp_path):
    class Overlap(Method):
        def predict(self, episodes):
            words = [set(instance.tokens) for instance in episodes.instances]
            pairs = zip(episodes.support[:, :, 0], episodes.query, strict=True)
            return [[len(words[i] & words[query]) for i in shots] for shots, query in pairs]

    evaluated, training = groups(prefix="t"), groups(30)
    for index, records in enumerate(training.values()):
        records += evaluated[f"t{index % 8}"][index // 8 :: 4]
    data, train = write("test.json", evaluated), write("train.json", training)
    [result] = run(Overlap, "5w1s-nota50", data, train_data=train, episodes=20, quiet=True)
    export_episodes(result.task, data, out=tmp_path / "in.json", episodes=20)
    answers = predict(result, tmp_path / "in.json", method=Overlap, quiet=True)
    assert [a["scores"] for a in answers] == [r["scores"] for r in Store().predictions(result)]


@pytest.mark.parametrize("method", ["proto", "bert-pair", "proto-desc"])
def test_predict_and_score_give_the_runs_score(tiny, tmp_path, method):
    result = tiny(method)
    assert ("none_rule" in result.hashes) == (method != "bert-pair")
    files = {name: tmp_path / f"{name}.json" for name in ("episodes", "gold", "pred")}
    export_episodes(result.task, "demo", out=files["episodes"], answers=files["gold"], episodes=60)
    answers = predict(result, files["episodes"], out=files["pred"], quiet=True)
    for ours, record in zip(answers, Store().predictions(result), strict=True):
        assert ours["scores"] == pytest.approx(record["scores"], abs=1e-4)
    scored = score(result.task, **files)
    assert (scored.value, scored.ci) == (result.value, pytest.approx(result.ci))
    assert scored.details["f1"] == result.details["f1"]


def test_any_run_answers_a_submission_at_each_files_rate(tiny, tmp_path):
    for rate in (15, 50):
        path = tmp_path / "in" / f"test_wiki_input-5-1-{rate / 100}.json"
        export_episodes(f"5w1s-nota{rate}", "demo", out=path, episodes=60)
    predict(tiny("proto", "5w1s"), tmp_path / "in", out=tmp_path / "x.zip", quiet=True)
    with ZipFile(tmp_path / "x.zip") as archive:
        answers = {name: json.loads(archive.read(name)) for name in archive.namelist()}
    assert list(answers) == ["pred-5-1-0.15.json", "pred-5-1-0.5.json"]
    expected = [record["predicted"] for record in Store().predictions(tiny("proto"))]
    assert answers["pred-5-1-0.5.json"] == expected
    assert answers["pred-5-1-0.15.json"].count(-1) < expected.count(-1)


@pytest.mark.parametrize("method", ["proto", "bert-pair", "pamn", "mlman"])
def test_a_method_trained_with_none_queries_conforms(encoders, method):
    options = {"encoder": encoders["bert"], "settings": {"none_share": 0.3}}
    assert all(one.passed for one in check(method, "4w2s-nota50", **options))


def test_descriptions_are_extra_information_and_can_be_switched_off(tiny, write, tmp_path):
    described = tiny("anchor", "5w1s")
    bare = tiny("anchor", "5w1s", {"data.descriptions": "false"})
    assert (described.extra_information, bare.extra_information) == (["relation descriptions"], [])
    assert described.model != bare.model
    assert "--set data.descriptions=False" in bare.command
    assert compare(described, bare)[0].n == 60

    export_episodes("5w1s", "demo", out=(path := tmp_path / "in.json"), episodes=3)
    write("in.json", [episode | {"relation": []} for episode in json.loads(path.read_text())])
    assert len(predict(bare, path, quiet=True)) == 3
    with pytest.raises(BenchError, match="does not name its episodes' classes"):
        predict(described, path)


def test_a_model_is_selected_again_if_a_dev_relations_description_changes(tiny, write):
    def model(text):
        file = str(write("descriptions.json", text))
        settings = {"data.dev_relations": "hunts,pays", "data.descriptions": file}
        return tiny("proto-desc", "5w1s", settings).model

    assert model({"hunts": "eats"}) == model({"hunts": "eats"}) != model({"hunts": "chases"})


def test_a_masked_run_is_paired_with_a_whole_one_and_predicts_as_it_ran(tiny, tmp_path):
    whole, hidden = tiny("proto", "5w1s"), tiny("proto", "5w1s", {"data.mask": "context"})
    assert "context masked" in hidden.notes
    assert (compare(whole, hidden)[0].n, whole.model != hidden.model) == (60, True)
    export_episodes("5w1s", "demo", out=tmp_path / "in.json", episodes=60)
    answers = predict(hidden, tmp_path / "in.json", quiet=True)
    assert [a["scores"] for a in answers] == [r["scores"] for r in Store().predictions(hidden)]
