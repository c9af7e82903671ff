"""What must hold for every classifier, and what each adds."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from relshot.episodes import BenchError, Instance, Span
from relshot.episodes.tasks import TaskMaker
from relshot.harness.checkpoints import load_checkpoint, save_checkpoint
from relshot.harness.trainer import Trainer
from relshot.methods import find_method
from relshot.methods.batching import epoch
from relshot.methods.windows import WINDOWS

[TASK] = TaskMaker()("classify", "demo")
DATA = TASK.training(False)
AWKWARD = [
    Instance(("a",), Span(0, 1), Span(0, 1)),
    Instance((" ", ""), Span(0, 1), Span(1, 2)),
    Instance(("a", "b", "c"), Span(0, 3), Span(1, 2)),
    Instance(("b", "a"), Span(1, 2), Span(0, 1)),
    Instance(("word",) * 3000, Span(0, 1000), Span(2999, 3000)),
]
SENTENCES = [*TASK.reported(6).inputs(np.arange(6)), *AWKWARD]
NAMES = ["bilstm-att", "swan", "r-bert"]
VARIANTS = [
    *((name, {"encoder": kind}) for name in NAMES for kind in ("bert", "roberta", "distilbert")),
    *(("swan", {"window": kind, "windows": 3, "window_size": 4}) for kind in WINDOWS),
    ("bilstm-att", {"mask": False, "max_words": 16}),
    ("bilstm-att", {"scorer": "linear", "position_width": 0}),
]
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


@pytest.fixture
def make(build):
    return lambda name, **settings: build(name, schema=TASK.schema, **settings)


def numbers(answers):
    return np.concatenate([[*a["scores"].values(), *a.get("attention", ())] for a in answers])


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_a_prediction_is_the_same_alone_and_in_a_padded_batch(make, name, settings, device):
    together = make(name, token_budget=10**6, **settings).to(device).predict(SENTENCES)
    method = make(name, **settings)
    alone = [answer for one in SENTENCES for answer in method.predict([one])]
    assert np.ptp([answer["scores"]["Other"] for answer in alone]) > 1e-3
    np.testing.assert_allclose(numbers(together), numbers(alone), atol=1e-5)


@pytest.mark.parametrize(("name", "settings"), VARIANTS, ids=str)
def test_awkward_sentences_get_finite_gradients(make, name, settings):
    method = make(name, **settings)
    assert method.describe(AWKWARD)["cropped_instances"] == 1
    method.train().loss([replace(DATA.examples[0], instance=i) for i in AWKWARD]).backward()
    assert all(p.grad.isfinite().all() for p in method.parameters() if p.grad is not None)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("preset", ["quick", "paper"])
@pytest.mark.parametrize("name", NAMES)
def test_each_preset_trains_and_its_checkpoint_restores(
    make, write, tmp_path, name, preset, precision
):
    settings = {k: v for k, v in find_method(name).presets[preset].items() if k != "encoder"}
    if "vectors" in settings:
        settings["vectors"] = str(write("glove.txt", "the 1 2 3\nof 0 1 -1\n"))
    trained, fresh = make(name, **settings), make(name, **settings)
    trained.prepare(DATA)
    trainer = Trainer(trained, DATA, 0, "cpu", precision)
    for step in range(3):
        trainer.step(step)
    expected = numbers(trained.predict(SENTENCES))
    assert not np.array_equal(numbers(fresh.predict(SENTENCES)), expected)
    save_checkpoint(tmp_path / "weights", trained)
    load_checkpoint(tmp_path / "weights", fresh)
    np.testing.assert_array_equal(numbers(fresh.predict(SENTENCES)), expected)


@pytest.mark.parametrize("name", ["bilstm-att", "swan"])
def test_attention_is_a_share_for_each_of_the_users_tokens(make, name):
    answers = make(name).predict(SENTENCES)
    for instance, answer in zip(SENTENCES, answers, strict=True):
        assert len(answer["attention"]) == len(instance.tokens)
        assert sum(answer["attention"]) == pytest.approx(1, abs=1e-4)
    cropped = answers[-1]["attention"]
    assert min(cropped[0], cropped[999], cropped[2999]) > cropped[2000] == 0


@pytest.mark.parametrize("encoder", ["bert", "roberta"])
def test_a_words_state_is_the_mean_of_its_pieces(make, encoder):
    method = make("swan", encoder=encoder)
    instance = Instance(("a", "zqx", "", "b"), Span(1, 2), Span(3, 4))
    encoded, words = method.encoder([instance]), method.words([instance])
    assert words.ids.tolist() == [[0, -1, 1, -2, 2, -3, 3, -4]]
    states = method.encoder.by_word([instance], encoded, words.ids)[0]
    start, end, *_ = encoded.markers[0, 0]
    assert end - start > 3
    torch.testing.assert_close(states[1], encoded.states[0, start])
    torch.testing.assert_close(states[2], encoded.states[0, start + 1 : end].mean(0))
    torch.testing.assert_close(states[2], encoded.entities()[0, 0, 0])
    assert not states[4].any()


def test_r_bert_equals_its_equations(make):
    method = make("r-bert")
    instance = Instance(("the", "storm", "rain", "caused", "fire"), Span(4, 5), Span(1, 3))
    states = method.encoder([instance]).states[0]  # [CLS] the { storm rain } caused [ fire ]
    head, tail = (method.entity(states[span].mean(0).tanh()) for span in ([8], [3, 4]))
    expected = method.output(torch.cat([method.sentence(states[0].tanh()), head, tail]))
    torch.testing.assert_close(method([instance])[0], expected)


def test_the_null_label_can_weigh_less(make):
    null, real = (
        next(e for e in DATA.examples if (e.relation == "Other") == wanted) for wanted in (1, 0)
    )
    method = make("bilstm-att", null_weight=0.5)
    expected = (0.5 * method.loss([null]) + method.loss([real])) / 1.5
    torch.testing.assert_close(method.loss([null, real]), expected)


@pytest.mark.parametrize("by_length", [False, True])
def test_an_epoch_holds_every_example_once(by_length):
    lengths = np.random.default_rng(0).integers(5, 60, 1001)
    first, again, second = (epoch(lengths, 8, by_length, 3, number) for number in (0, 0, 1))
    assert sorted(np.concatenate(first)) == list(range(1001))
    assert (len(first), max(map(len, first))) == (126, 8)
    assert np.array_equal(np.concatenate(first), np.concatenate(again))
    assert len({*map(frozenset, first)} & {*map(frozenset, second)}) < 5
    assert (np.median([np.ptp(lengths[batch]) for batch in first]) < 4) == by_length


def test_heads_must_divide_the_width(make):
    with pytest.raises(BenchError, match="width=10 must be a multiple of heads=4"):
        make("swan", width=10, heads=4)
