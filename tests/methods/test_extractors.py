"""What must hold for every extractor. Each is trained a little first, so that it finds things."""

from copy import deepcopy
from functools import cache

import numpy as np
import pytest
import torch

from relshot.episodes.documents import Document, Mention, Relation
from relshot.episodes.tasks import TaskMaker
from relshot.episodes.text import as_text
from relshot.harness.checkpoints import load_checkpoint, save_checkpoint
from relshot.harness.trainer import Trainer
from relshot.methods import find_method

[TASK] = TaskMaker(settings={"data.symmetric": "fixed_to"})("extract", "demo")
DATA, TEST = TASK.training(False), TASK.reported(40)
TEXTS = TEST.inputs(np.arange(40))
NAMES = ["spert", "prgc", "npam"]
ABLATIONS = [
    ("spert", {"context": "sentence", "negative_spans": 0}),
    ("spert", {"context": "cls", "negative_pairs": 0, "width_size": 0}),
    ("prgc", {"addressing": "nearest", "negative_relations": 0}),
    ("npam", {"crf": False, "matrix": "concatenation"}),
    ("npam", {"entity_vectors": False, "addressing": "first", "marks": "first"}),
]
SCHEDULE = {"train.steps": 300, "train.lr": 5e-3, "train.warmup": 5, "head_lr_scale": 2}
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture(scope="module")
def make(build):
    return lambda name, **settings: build(name, schema=TASK.schema, **settings)


@pytest.fixture(scope="module")
def trained(make):
    @cache
    def train(name):
        method = make(name, max_length=24, **SCHEDULE)
        trainer = Trainer(method, DATA, 0, "cpu", "fp32")
        for step in range(SCHEDULE["train.steps"]):
            trainer.step(step)
        method.calibrate(TEST)  # The larger split, so that the thresholds differ in effect.
        return method

    return train


def assert_same(ours, theirs):
    for a, b in zip(ours, theirs, strict=True):
        assert a["entities"] == [pytest.approx(entity, abs=1e-4) for entity in b["entities"]]
        scores = [r | {"scores": pytest.approx(r["scores"], abs=1e-4)} for r in b["relations"]]
        assert a["relations"] == scores


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("name", NAMES)
def test_it_learns_and_predicts_the_same_alone_and_in_a_batch(trained, name, device):
    together = deepcopy(trained(name)).to(device).predict(TEXTS)
    TEST.check(range(40), together)
    assert TEST.value(together) > 50
    assert_same(together, [trained(name).predict([text])[0] for text in TEXTS])


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_restores_predictions_and_thresholds(trained, make, name, tmp_path):
    save_checkpoint(tmp_path / "weights", trained(name))
    fresh = make(name, max_length=24)
    load_checkpoint(tmp_path / "weights", fresh)
    assert fresh.predict(TEXTS) == trained(name).predict(TEXTS)


@pytest.mark.parametrize("name", NAMES)
def test_the_sweep_equals_predicting_at_each_threshold(trained, name):
    method = deepcopy(trained(name))
    assert TEST.value(method.predict(TEXTS)) == pytest.approx(method.sweep.max())
    assert method.sweep.min() < method.sweep.max()
    for place in ((0, 8), (8, 2)):
        at = {key: (i + 1) / 10 for key, i in zip(method.decoding, place, strict=False)}
        method.config = method.config.updated(at)
        assert TEST.value(method.predict(TEXTS)) == pytest.approx(method.sweep[place[: len(at)]])


@pytest.mark.parametrize("name", NAMES)
def test_a_long_text_is_read_to_its_end(trained, name):
    text = as_text("  ".join(text.string for text in TEXTS * 3))
    [found] = trained(name).predict([text])
    late = {text.string[e["start"] : e["end"]] for e in found["entities"] if e["start"] > 4000}
    assert len(late & {e.text for document in TEST.documents for e in document.entities}) > 5
    assert trained(name).describe([text, TEXTS[0]])["windowed_texts"] == 1


@pytest.mark.parametrize("name", NAMES)
def test_labels_decode_back_to_the_gold_also_through_windows(make, name):
    assert TEST.value(make(name).ceiling(TEST.documents)) == 100
    text = as_text("word " * 300 + "the kettle has a lid " + "word " * 300)
    blank = Document(text)
    head, tail = blank.mention(1504, 1510, "Device"), blank.mention(1517, 1520, "Part")
    document = Document(text, (head, tail), (Relation(head, "has_part", tail),))
    [found] = make(name, max_length=32).ceiling([document])
    assert [(e["start"], e["end"]) for e in found["entities"]] == [head.span, tail.span]
    assert [(r["head"], r["type"], r["tail"]) for r in found["relations"]] == [(0, "has_part", 1)]


def test_an_epoch_trains_on_every_passage_of_a_long_text(make, monkeypatch):
    method, seen = make("prgc", max_length=16), []
    document = Document(as_text("the lid " * 100))
    monkeypatch.setattr(method, "passage_loss", lambda passages, _: seen.append(passages))
    for unit in method.units(method.config, [document]):
        method.loss([unit])
    assert max(map(len, seen)) == 1
    assert [passage.first for [passage] in seen] == list(range(0, 185, 8))


def test_a_label_that_training_lacks_is_a_miss(make):
    [document, *_] = (d for d in TEST.documents if d.relations)
    renamed = tuple(relation._replace(type="new") for relation in document.relations)
    [found] = make("spert").ceiling([Document(document.text, document.entities, renamed)])
    assert (len(found["entities"]), found["relations"]) == (len(document.entities), [])


def test_a_span_too_wide_is_a_miss(make):
    assert 0 < TEST.value(make("spert", max_width=1).ceiling(TEST.documents)) < 90


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, find_method(name).presets[p]) for name in NAMES for p in ("quick", "paper")),
        *ABLATIONS,
    ],
)
def test_every_variant_trains_and_predicts_on_awkward_texts(make, name, settings, precision):
    method = make(name, **settings)
    absent = Relation(Mention("none", type="Part"), "made_of", Mention("a", type="Part"))
    awkward = [
        Document(as_text(text), (), (absent,)) for text in ("", " ", "a", "\u200b" + "z" * 999)
    ]
    for batch in (awkward[:2], awkward, [*awkward, *DATA.examples[:4]]):
        with torch.autocast("cpu", enabled=precision != torch.float32):
            loss = method.train().loss(method.units(method.config, batch))
        loss.backward()
        assert loss.isfinite()
    unreached = [n for n, p in method.named_parameters() if p.requires_grad and p.grad is None]
    assert [name for name in unreached if "pooler" not in name] == []
    assert all(p.grad.isfinite().all() for p in method.parameters() if p.grad is not None)
    assert method.predict([d.text for d in awkward])[0] == {"entities": [], "relations": []}


def test_each_of_npams_taggers_sees_only_the_other_sides_entities(make):
    from relshot.methods.prgc import Questions

    method, questions = make("npam"), Questions(np.array([0]), np.array([1]))
    read = method.encoder(method.encoder.passages(as_text("the kettle has a lid")), "mean")

    def logits(subject, thing):
        tags = torch.eye(5, dtype=torch.long)[[subject, thing]][None]
        return method.tag_logits(read, questions, method._hints(read, questions, tags))[0]

    assert [a.equal(b) for a, b in zip(logits(1, 4), logits(0, 4), strict=True)] == [True, False]
    assert [a.equal(b) for a, b in zip(logits(1, 4), logits(1, 3), strict=True)] == [False, True]
