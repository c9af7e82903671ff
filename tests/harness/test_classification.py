"""Classification through the runner, the store, MLflow and the command line."""

import json
import shutil
from functools import partial
from statistics import fmean

import pytest
from mlflow import MlflowClient

from relshot.episodes import BenchError
from relshot.episodes.catalogue import DEMO
from relshot.harness import Store, predict, run
from relshot.harness.tracking import tracking_uri
from relshot.leaderboards.runs import find_run
from relshot.methods import Method

pytestmark = pytest.mark.usefixtures("home")
TEST = DEMO / "classify_test.txt"


class ByLength(Method):
    kinds = ("classification",)

    def predict(self, inputs):
        return [self.schema.relations[len(i.tokens) % len(self.schema.relations)] for i in inputs]


@pytest.fixture
def short(encoders):
    def call(method="bilstm-att", settings=None, **options):
        settings = {"encoder": encoders["bert"], "train.steps": 3} | (settings or {})
        return run(method, "classify", "demo", settings=settings, quiet=True, **options)

    return call


def parents():
    """For each result's id, that of the run it is nested in."""
    tags = {
        r.info.run_id: r.data.tags for r in MlflowClient(tracking_uri(Store())).search_runs("1")
    }
    return {
        t["relshot_id"]: tags.get(t.get("mlflow.parentRunId"), {}).get("relshot_id")
        for t in tags.values()
    }


def test_run_predict_and_score_agree(run_cli_untracked, encoders, tmp_path):
    options = f"--encoder={encoders['bert']}", "--set=epochs=6", "--set=train.warmup=5", "--json"
    done = run_cli_untracked(
        "run", "--method=bilstm-att", "--task=classify", "--data=demo", *options
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["metric"], result["n"], result["details"]["steps"]) == ("macro_f1", 54, 150)
    assert result["value"] > 30  # Guessing gives about 12.

    lines = TEST.read_text().split("\n")[::3]
    (tmp_path / "new.txt").write_text("\n".join(lines))
    assert (
        run_cli_untracked("predict", result["id"][:6], "new.txt", "--out=answers.txt").returncode
        == 0
    )
    records = Store().predictions(find_run(result["id"]).result)
    expected = [f"{i}\t{record['predicted']}\n" for i, record in enumerate(records, 153)]
    assert (tmp_path / "answers.txt").read_bytes().decode() == "".join(expected)
    assert len(records[0]["attention"]) == len(records[0]["tokens"])

    arguments = "score", "--task=classify", f"--gold={TEST}", "--pred=answers.txt"
    scored = json.loads(run_cli_untracked(*arguments, "--json").stdout)
    assert scored["details"].items() <= result["details"].items()
    assert (scored["value"], scored["ci"]) == (result["value"], result["ci"])
    assert "Maker-Product" in run_cli_untracked(*arguments).stdout


def test_seeds_nest_under_their_mean(short):
    *seeds, mean = short("swan", seeds=[0, 1, 2])
    assert [result.seed for result in (*seeds, mean)] == [0, 1, 2, None]
    assert len({json.dumps(Store().predictions(result)) for result in seeds}) == 3
    assert mean.value == pytest.approx(fmean(result.value for result in seeds))
    assert mean.ci[0] < mean.value < mean.ci[1]
    assert parents() == {result.id: mean.id for result in seeds} | {mean.id: None}
    with pytest.raises(BenchError, match="Name one of its runs"):
        predict(mean, TEST)


def test_folds_nest_under_their_seed(short):
    results = short(settings={"data.folds": 2}, seeds=[0, 1], split="dev")
    a0, a1, a, b0, b1, b, mean = results
    assert [r.part for r in (a0, b1, a, mean)] == [
        "0, fold 0",
        "1, fold 1",
        "0, all folds",
        "mean, all folds",
    ]
    assert (a0.n, a1.n, a.n, mean.n) == (76, 76, 152, 152)
    assert a0.fingerprint == b0.fingerprint != a1.fingerprint
    assert mean.value == pytest.approx(fmean(r.value for r in (a0, a1, b0, b1)))
    nested = [parents()[result.id] for result in results]
    assert nested == [a.id, a.id, mean.id, b.id, b.id, mean.id, None]
    assert short(settings={"data.folds": 2, "data.fold": 1}, split="dev") == [a1]


def test_dev_and_test_share_a_model_and_the_papers_protocol_has_its_own(short):
    [test], [dev] = short(), short(split="dev")
    assert test.model == dev.model
    assert dev.value == max(value for _, value in dev.curves["dev_macro_f1"])
    [paper] = short(
        "r-bert", settings={"train.dev_every": 1, "train.patience": 1}, protocol="paper"
    )
    assert (paper.details["train_examples"], paper.details["best_step"]) == (152, 3)


def test_epochs_follow_the_size_of_the_data(write, marked, encoders):
    data = write("many.txt", marked(["a", "b"] * 100))
    settings = {"encoder": encoders["bert"], "batch.size": 4, "epochs": 0.5}
    quick = partial(run, "bilstm-att", "classify", data, preset="quick", quiet=True)
    [result] = quick(settings=settings)
    assert result.details["train_examples"] == 144
    assert (result.details["steps"], result.settings["train.dev_every"]) == (18, 36)
    [limited] = quick(settings=settings | {"epoch_limit": 120})
    assert limited.details["steps"] == 15


def test_a_model_needs_its_vector_file_as_it_was(write):
    settings = {"vectors": str(write("glove.txt", "the 1 2\nof 2 1\n")), "train.steps": 2}
    [result] = run("bilstm-att", "classify", "demo", preset="paper", settings=settings, quiet=True)
    assert result.encoder is None
    assert 50 < result.details["words_without_vector"] < 100
    kept = [record["scores"] for record in Store().predictions(result)]
    assert [answer["scores"] for answer in predict(result, TEST, quiet=True)] == kept

    write("glove.txt", "the 1 2\nof 2 2\n")
    with pytest.raises(BenchError, match="has changed since this run"):
        predict(result, TEST)
    [again] = run("bilstm-att", "classify", "demo", preset="paper", settings=settings, quiet=True)
    assert again.model != result.model


def test_a_stored_result_never_chooses_the_code_that_runs(write, tmp_path):
    [result] = run(ByLength, "classify", "demo", quiet=True)
    code = write("theirs.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    named = dict.fromkeys(["method", "source"], f"{code}:Theirs")
    path = write("result.json", result.model_dump(mode="json") | named)
    with pytest.raises(BenchError, match="never runs code"):
        predict(path, TEST)
    assert not (tmp_path / "ran").exists()
    for other in ("bilstm-att", "proto", ByLength):
        with pytest.raises(BenchError, match="This run's method is"):
            predict(path, TEST, method=other)
    labels = [answer["label"] for answer in predict(result, TEST, method=ByLength)]
    assert labels == [record["predicted"] for record in Store().predictions(result)]


def test_predict_accepts_harmless_code_change_and_rejects_changed_encoder(
    short, encoders, tmp_path
):
    folder = shutil.copytree(encoders["bert"], tmp_path / "encoder")
    [result] = short(settings={"encoder": str(folder)})
    expected = predict(result, TEST)
    Store().save(result.model_copy(update={"hashes": result.hashes | {"method_code": "other"}}))
    assert predict(result, TEST) == expected
    Store().save(result)
    (folder / "tokenizer.json").write_text("{}")
    with pytest.raises(BenchError, match=r"encoder=.* has changed"):
        predict(result, TEST)


def test_predict_refuses_to_lose_the_input_or_to_go_without_weights(short, write):
    [result] = short()
    source = write("new.txt", TEST.read_text())
    with pytest.raises(BenchError, match="overwrite the input"):
        predict(result, source, out=source)
    (Store().run_folder(result.id) / "weights.safetensors").unlink()
    with pytest.raises(BenchError, match=r"has no weights\.safetensors"):
        predict(result, source)
