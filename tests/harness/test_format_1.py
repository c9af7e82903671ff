"""A BENCH_HOME that commit 3df1c5f wrote. `create.py` beside it is how."""

import shutil
from pathlib import Path

import pytest

from relshot.episodes import BenchError, export_episodes
from relshot.episodes.catalogue import DEMO
from relshot.harness import Store, predict, run
from relshot.harness.reference_outputs import REFERENCE_OUTPUTS
from relshot.leaderboards import compare, leaderboard, submit

OVERLAP, BAG = "legacy_methods.py:Overlap", "legacy_methods.py:BagOfWords"


@pytest.fixture
def results(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    export_episodes("5w1s", "demo", out=tmp_path / "episodes.json", episodes=12)
    return {result.method: result for result in Store().results()}


def predict_again(result):
    sources = {"classification": "classify_test.txt", "extraction": "extract_en_test.json"}
    source = DEMO / sources[result.kind] if result.kind in sources else "episodes.json"
    return predict(result, source, method=result.method, device="cpu", quiet=True)[: result.n]


def test_stored_runs_open_compare_and_submit(results, bare_home):
    assert results.keys() == {"proto", "spert", OVERLAP, BAG}
    [comparison] = compare(results["proto"], results[OVERLAP])
    assert comparison.difference == pytest.approx(results["proto"].value - results[OVERLAP].value)
    submitted = submit(*results.values())
    assert [one.new for one in submitted] == [method != "proto" for method in results]
    assert [one.entry.value for one in submitted] == [r.value for r in results.values()]
    entries = {entry.id for board in leaderboard(bare_home / "board") for entry in board.entries}
    assert entries == {result.id for result in results.values()}


@pytest.mark.parametrize("method", ["proto", "spert", OVERLAP, BAG])
def test_stored_model_predicts_as_it_did(results, method):
    def select_decision(record):
        entities = [(e["start"], e["end"], e["type"]) for e in record.get("entities", ())]
        return record.get("predicted", record.get("label")), entities

    records, answers = Store().predictions(results[method]), predict_again(results[method])
    assert list(map(select_decision, answers)) == list(map(select_decision, records))


@pytest.mark.parametrize("method", [OVERLAP, BAG])
def test_stored_model_is_rejected_after_edit(results, method):
    source = Path("legacy_methods.py")
    source.write_text(source.read_text().replace(".lower()", ".upper()[:2]"))
    with pytest.raises(BenchError, match="stored outputs"):
        predict_again(results[method])


def test_run_without_references_is_rejected_if_its_subwords_changed(encoders, monkeypatch):
    monkeypatch.setattr("relshot.harness.tracking.catch_up", lambda store: None)
    settings = {"encoder": encoders["roberta"], "train.steps": 0}
    [result] = run("r-bert", "classify", "demo", episodes=4, settings=settings, quiet=True)
    texts = ["The <e1>lid</e1>'s on the <e2>jar</e2>."]
    assert len(predict(result, texts, quiet=True)) == 1
    (Store().run_folder(result.id) / REFERENCE_OUTPUTS).unlink()
    with pytest.raises(BenchError, match="tokenization"):
        predict(result, texts, quiet=True)
