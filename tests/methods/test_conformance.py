"""What must hold for every few-shot method."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from relshot.episodes import Episodes, FewShotTask, Instance, Span
from relshot.harness.checkpoints import load_checkpoint, save_checkpoint
from relshot.methods import find_method
from relshot.methods.registry import BUILT_IN

TASK = FewShotTask("4w2s", "demo", settings={"data.descriptions": True})
EPISODES = TASK.reported(12).sample.episodes
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def assert_same(ours, theirs):
    torch.testing.assert_close(ours.cpu(), theirs.cpu(), atol=1e-4, rtol=0)


@pytest.fixture(
    params=[n for n in BUILT_IN if "few-shot" in find_method(n).kinds and n not in ("llm", "maml")]
)
def name(request):
    return request.param


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("encoder", ["bert", "roberta", "distilbert"])
def test_a_prediction_is_the_same_alone_and_in_any_batch(build, name, encoder, device):
    together = build(name, encoder).to(device).predict(EPISODES)
    assert together.std(1).min() > 2e-4
    alone = build(name, encoder, token_budget=1)
    for i in range(len(EPISODES)):
        assert_same(alone.predict(EPISODES[[i]])[0], together[i])


def test_the_order_of_classes_and_shots_does_not_matter(build, name):
    method = build(name)
    about = EPISODES.descriptions[:, ::-1]
    turned = replace(EPISODES, support=EPISODES.support[:, ::-1, ::-1], descriptions=about)
    assert_same(method.predict(turned).flip(1), method.predict(EPISODES))


def test_awkward_sentences_get_finite_scores_and_gradients(build, name):
    instances = [
        Instance(("a",), Span(0, 1), Span(0, 1)),
        Instance((" ", ""), Span(0, 1), Span(1, 2)),
        Instance(("a", "b", "c"), Span(0, 3), Span(1, 2)),
        Instance(("b", "a"), Span(1, 2), Span(0, 1)),
        Instance(("word",) * 3000, Span(0, 1000), Span(2999, 3000)),
    ]
    support = np.arange(5).reshape(1, 5, 1).repeat(5, 0)
    episodes = Episodes(instances, support, np.arange(5), np.resize(EPISODES.descriptions, (5, 5)))
    method = build(name)
    assert method.predict(episodes).isfinite().all()
    assert method.describe(episodes) == {"cropped_instances": 1}
    method.train()(episodes).sum().backward()
    assert all(p.grad.isfinite().all() for p in method.parameters() if p.grad is not None)


def test_a_checkpoint_restores_the_predictions(build, name, tmp_path):
    trained, fresh = build(name), build(name)
    with torch.no_grad():
        for parameter in trained.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    save_checkpoint(tmp_path / "weights", trained)
    assert not torch.allclose(fresh.predict(EPISODES), trained.predict(EPISODES), atol=1e-3)
    load_checkpoint(tmp_path / "weights", fresh)
    assert_same(fresh.predict(EPISODES), trained.predict(EPISODES))


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("preset", ["quick", "paper"])
def test_each_preset_gives_a_loss_that_reaches_the_markers(build, name, preset, precision):
    settings = find_method(name).presets.get(preset, {})
    settings = {k: v for k, v in settings.items() if k not in ("encoder", "vectors")}
    method, data = build(name, **settings), TASK.training(True)
    method.prepare(data)
    with torch.autocast("cpu", enabled=precision != torch.float32):
        loss = method.train().loss(method.batch(data, 0, 0))
    loss.backward()
    assert loss.isfinite()
    markers = getattr(method.encoder, "words", method.encoder).markers
    assert (markers.grad.abs().sum(1) > 0).all()
