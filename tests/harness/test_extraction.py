"""Extraction through the runner and the command line."""

import json
from functools import partial

import pytest

from relshot.episodes import BenchError, score
from relshot.episodes.catalogue import DEMO
from relshot.episodes.tasks import TaskMaker
from relshot.harness import Store, predict, run
from relshot.harness.configuring import configure
from relshot.methods import find_method

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def short(encoders):
    def call(method, task, data, settings=None, **options):
        schedule = {
            "train.steps": 250,
            "train.dev_every": 125,
            "train.lr": 5e-3,
            "head_lr_scale": 2,
        }
        settings = {"encoder": encoders["bert"], "train.warmup": 5} | schedule | (settings or {})
        return run(method, task, data, settings=settings, quiet=True, **options)[0]

    return call


def demo(name):
    return json.loads((DEMO / f"extract_{name}.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize(("method", "language"), [("spert", "zh"), ("npam", "en")])
def test_predict_reads_no_gold_and_scores_as_the_run_did(short, write, tmp_path, method, language):
    result = short(method, "extract", "demo-zh" if language == "zh" else "demo")
    gold, out = DEMO / f"extract_{language}_test.json", tmp_path / "out.json"
    bare = [{k: r[k] for k in r.keys() & {"text", "tokens"}} for r in demo(f"{language}_test")]
    answers = predict(result, write("bare.json", bare), out=out, quiet=True)
    assert answers == predict(result, gold, quiet=True)
    assert [a | {"gold": 0} for a in answers] == [
        r | {"gold": 0} for r in Store().predictions(result)
    ]
    scored = score("extract", gold=gold, pred=out)
    assert (scored.metric, scored.value, scored.ci) == (result.metric, result.value, result.ci)
    assert result.value > 20


def test_a_long_chinese_text_has_entities_to_its_end_at_its_own_offsets(short, write):
    result = short("spert", "extract", "demo-zh", {"max_length": 24})
    records = demo("zh_test")
    text = " \r\n".join(record["text"] for record in records * 8)
    [answer] = predict(result, write("long.json", [{"text": text}]), quiet=True)
    names = {name for record in records for h, _, t in record["triple_list"] for name in (h, t)}
    late = [text[e["start"] : e["end"]] for e in answer["entities"] if e["start"] > 5000]
    assert len(names & set(late)) > 5


def test_a_new_threshold_needs_no_new_model(short):
    fitted, fixed = (short("spert", "extract", "demo", {"threshold": t}) for t in ("dev", 0.97))
    assert (fixed.model, fixed.details["threshold"]) == (fitted.model, 0.97)
    assert fixed.details["relation_recall_strict"] < fitted.details["relation_recall_strict"]
    sweep = fitted.details["dev_by_threshold"]
    assert sweep[round(10 * fitted.details["threshold"]) - 1] == max(sweep)


def test_starting_weights_bring_no_thresholds_into_the_choice_of_a_checkpoint(short):
    spert = partial(short, "spert", "extract", "demo", device="cpu")  # A GPU's sums vary.
    more = {"train.start": spert().id, "train.steps": 2}
    # Both numbers of items are all that there are, so one training is done twice.
    usual, strict = (
        spert(more | {"threshold": threshold, "train.dev_items": items})
        for threshold, items in ((0.4, 100), (0.9999, 101))
    )
    assert usual.model != strict.model
    assert usual.curves == strict.curves
    assert usual.value > strict.value


def test_perd_gives_the_same_result_in_both_formats(short, write):
    def exported(record):
        text, triples = record["text"], record["triple_list"]
        names = sorted({name for head, _, tail in triples for name in (head, tail)})
        entities = [
            {
                "id": i,
                "label": "零件",
                "start_offset": (at := text.rindex(name)),
                "end_offset": at + len(name),
            }
            for i, name in enumerate(names)
        ]
        relations = [
            {"from_id": names.index(h), "to_id": names.index(t), "type": r} for h, r, t in triples
        ]
        return json.dumps({"text": text, "entities": entities, "relations": relations[::-1]})

    for role in ("train", "test"):
        triples = write(f"triples/{role}.json", demo(f"zh_{role}")).parent
        doccano = write(
            f"doccano/{role}.jsonl", "\n".join(map(exported, demo(f"zh_{role}")))
        ).parent
    one, other = (short("npam", "perd", folder) for folder in (triples, doccano))
    assert (one.task, one.metric, one.value > 20) == ("perd", "triple_f1", True)
    assert (one.value, one.ci, one.fingerprint) == (other.value, other.ci, other.fingerprint)


def test_the_papers_protocol_is_each_methods_own(short):
    spert, prgc = (
        short(m, "extract", "demo", {"train.steps": 2}, protocol="paper") for m in ("spert", "prgc")
    )
    assert (spert.details["train_examples"], spert.settings["threshold"]) == (120, 0.4)
    with pytest.raises(BenchError, match="cannot set threshold"):
        short("spert", "extract", "demo", {"threshold": "dev"}, protocol="paper")
    assert (prgc.details["train_examples"], prgc.settings["pair_threshold"]) == (108, "dev")


@pytest.mark.parametrize(
    ("data", "preset", "encoder", "addressing"),
    [
        ("demo", "quick", "all-MiniLM-L6-v2", "labelled"),
        ("demo", "paper", "bert-base-cased", "labelled"),
        ("demo-zh", "quick", "bert-base-chinese", "nearest"),
    ],
)
def test_defaults_suit_the_data(data, preset, encoder, addressing):
    [task] = TaskMaker()("extract", data)
    config = configure(find_method("spert"), preset, task, {})
    assert (config.encoder.split("/")[1], config.addressing) == (encoder, addressing)
    assert bool(config.encoder_layers) == (data == "demo-zh")
    assert configure(find_method("spert"), preset, task, {"addressing": "auto"}) == config
    own = configure(find_method("spert"), preset, task, {"encoder": "mine"})
    assert (own.encoder, own.encoder_layers) == ("mine", 0)


def test_ade_is_ten_folds_with_their_own_files(extraction_data):
    tasks = TaskMaker()("ade")
    assert [task.settings["data.fold"] for task in tasks] == list(range(10))
    assert sum(task.default_items for task in tasks) == 4272
