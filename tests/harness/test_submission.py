"""Predicting on files of episodes, and FewRel's zip."""

import json
from zipfile import ZipFile

import pytest

from relshot.episodes import BenchError, export_episodes, score
from relshot.harness import Store, predict, run

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def trained(encoders):
    def call(method="proto", task="5w2s"):
        options = {"encoder": encoders["bert"], "settings": {"train.steps": 2}, "quiet": True}
        return run(method, task, "demo", episodes=60, **options)[0]

    return call


@pytest.mark.parametrize("method", ["proto", "bert-pair", "pamn"])
def test_episodes_predict_and_score_give_exactly_the_runs_score(trained, tmp_path, method):
    result = trained(method)
    files = {name: tmp_path / f"{name}.json" for name in ("episodes", "gold", "pred")}
    export_episodes("5w2s", "demo", out=files["episodes"], answers=files["gold"], episodes=60)
    answers = predict(result, files["episodes"], out=files["pred"], quiet=True)
    assert [a["scores"] for a in answers] == [r["scores"] for r in Store().predictions(result)]
    scored = score("5w2s", **files)
    assert (scored.value, scored.ci) == (result.value, pytest.approx(result.ci))


def test_the_zip_has_the_official_names_at_its_root(trained, bench, write, tmp_path):
    for task, name, count in [("5w1s", "5-1", 60), ("10w5s", "10-5", 7)]:
        path = tmp_path / "inputs" / f"test_wiki_input-{name}.json"
        export_episodes(task, "demo", out=path, episodes=count)
        hidden = json.loads(path.read_text())
        write(path, [{key: e[key] for key in ("meta_train", "meta_test")} for e in hidden])
    write("inputs/README.md", "Not an input.")
    result = trained(task="5w1s")
    done = bench("predict", result.id[:6], "inputs", "--out", "submission.zip")
    assert done.returncode == 0, done.stderr
    with ZipFile(tmp_path / "submission.zip") as archive:
        answers = {name: json.loads(archive.read(name)) for name in archive.namelist()}
    assert answers.keys() == {"pred-5-1.json", "pred-10-5.json"}
    assert answers["pred-5-1.json"] == [r["predicted"] for r in Store().predictions(result)]
    assert len(answers["pred-10-5.json"]) == 7


@pytest.mark.parametrize(
    ("names", "out", "message"),
    [
        (["input-5-5.json"], "x.zip", "its name says 5-way 5-shot"),
        (["a_input-5-1.json", "b_input-5-1.json"], "x.zip", "would both be answered"),
        (["episodes.json"], "x.zip", "no file that is named like"),
        (["input-5-1.json"], "x.json", "give --out name.zip"),
    ],
)
def test_a_faulty_folder_gives_no_zip(trained, tmp_path, names, out, message):
    for name in names:
        export_episodes("5w1s", "demo", out=tmp_path / "inputs" / name, episodes=3)
    with pytest.raises(BenchError, match=message):
        predict(trained(), tmp_path / "inputs", out=tmp_path / out)
    assert not (tmp_path / out).exists()
