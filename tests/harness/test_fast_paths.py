"""Work that is shared or cheapened, against the same work done plainly."""

import numpy as np
import pytest
import torch

from relshot.episodes import BenchError, FewShotTask
from relshot.episodes.tasks import TaskMaker
from relshot.harness import Store, predict, run
from relshot.harness.hardware import check_inference
from relshot.harness.runner import plan
from relshot.harness.trainer import Trainer
from relshot.methods import find_method
from relshot.methods.backbone import Backbone, BackboneSettings
from relshot.methods.int8 import Int8Linear

NESTED = ["3w1s", "6w3s", "3w3s", "6w1s"]


@pytest.fixture
def encoded(monkeypatch):
    """The number of rows in each pass of an encoder."""
    rows, plain = [], Backbone._run

    def counted(self, layout, wanted=None):
        rows.append(len(layout.ids))
        return plain(self, layout, wanted)

    monkeypatch.setattr(Backbone, "_run", counted)
    return rows


def scores(result):
    return np.array([record["scores"] for record in Store().predictions(result)])


@pytest.mark.parametrize("name", ["bert-pair", "pamn"])
def test_nested_settings_cost_the_largest_and_score_as_alone(
    encoders, home, encoded, monkeypatch, name
):
    options = {"episodes": 80, "settings": {"encoder": encoders["bert"], "train.steps": 0}}
    monkeypatch.setattr(find_method(name), "attention", lambda *_: None)  # It encodes a few more.
    monkeypatch.setattr("relshot.harness.worker.Worker._check_predictions", lambda *_: None)
    results = run(name, NESTED, "demo", quiet=True, **options)
    largest = FewShotTask("6w3s", "demo").reported(80).episodes
    assert sum(encoded) == len(np.unique(largest.support * 1000 + largest.query[:, None, None]))

    for result, job in zip(results, plan(name, NESTED, "demo", **options), strict=True):
        alone = job.construct().eval()(
            job.setup.split.episodes
        )  # With gradients, it keeps nothing.
        np.testing.assert_allclose(scores(result), alone.detach(), atol=1e-4)


def test_a_lasting_word_gradient_trains_as_a_fresh_one(build):
    data, trained = FewShotTask("5w1s", "demo").training(False), []
    for lasting in (True, False):
        method = build("proto", freeze_embeddings=False, **{"train.accumulate": 2})
        trainer = Trainer(method, data, 0, "cpu", "fp32")
        method.encoder.keep_gradient &= lasting
        norms = torch.stack([trainer.step(step) for step in range(3)])
        assert method.encoder.model.get_input_embeddings().sparse == lasting
        trained.append([norms, method.encoder.model.get_input_embeddings().weight])
    torch.testing.assert_close(*trained)


def test_a_frozen_encoder_reads_each_training_sentence_once(build, encoded):
    [task] = TaskMaker()("classify", "demo")
    examples = task.training(False).examples
    frozen, plain = (build("r-bert", schema=task.schema, freeze_encoder=f) for f in (True, False))
    for batch in (examples[:8], examples[4:12], examples[11::-1]):
        instances = [example.instance for example in batch]
        ours = frozen.eval().train().encoder(instances).means()
        count = len(encoded)
        torch.testing.assert_close(ours, plain.train().encoder(instances).means())
        del encoded[count:]
    assert encoded == [8, 4]


def test_no_encoder_remembers_states_past_a_change_of_weights(build):
    [task] = TaskMaker()("classify", "demo")
    some = [example.instance for example in task.training(False).examples[:3]]
    frozen = build("r-bert", schema=task.schema, freeze_encoder=True).encoder.train()
    for encoder, sides in (frozen, [some]), (build("bert-pair").encoder, [some, some]):
        with torch.no_grad():
            before = encoder(*sides).states
        encoder.markers.requires_grad_()
        encoder(*sides).states.square().sum().backward()
        with torch.no_grad():
            encoder.markers.requires_grad_(False).add_(encoder.markers.grad.sign())
            assert not torch.allclose(encoder(*sides).states, before, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_int8_is_near_fp32_and_blind_to_batch_mates(seed):
    torch.manual_seed(seed)
    layer = torch.nn.Linear(24 + 13 * seed, 7 + seed, bias=seed > 0)
    inputs = (torch.randn(3, 5, layer.in_features) + seed) * torch.logspace(-2, 2, 5)[:, None]
    inputs[0, 0] = 1
    ours, exact = Int8Linear(layer)(inputs), layer(inputs).detach()
    assert ((ours - exact).abs().amax(2) < 0.02 * inputs.abs().amax(2)).all()
    torch.testing.assert_close(Int8Linear(layer)(inputs[1, 2:3]), ours[1, 2:3])


def test_int8_does_not_overflow_at_the_extremes():
    layer = torch.nn.Linear(64, 4, bias=False)
    torch.nn.init.ones_(layer.weight)
    inputs = torch.ones(1, 64).index_fill(1, torch.tensor([0]), 0)
    torch.testing.assert_close(Int8Linear(layer)(inputs), torch.full((1, 4), 63.0))


@pytest.mark.parametrize("encoder", ["bert", "distilbert"])
def test_a_lower_precision_reuses_the_model_and_says_so(encoders, home, tmp_path, encoder):
    def with_inference(precision):
        settings = {"encoder": encoders[encoder], "train.steps": 2, "train.dev_items": 5}
        settings["inference"] = precision
        return run("r-bert", "classify", "demo", settings=settings, device="cpu", quiet=True)[0]

    def table(records):
        return np.array([list(record["scores"].values()) for record in records])

    rough, half, exact = map(with_inference, ["int8", "bf16", "fp32"])
    assert rough.model == half.model == exact.model
    assert "inference=int8" in " ".join(rough.notes)
    for result in (rough, half):
        gap = np.abs(table(Store().predictions(result)) - table(Store().predictions(exact))).max()
        assert 1e-5 < gap < 0.03
    text = ["The <e1>jar</e1> holds <e2>honey</e2>."]
    again = [table(predict(one.id, text, device="cpu", quiet=True)) for one in (rough, exact)]
    assert 1e-5 < np.abs(again[0] - again[1]).max() < 0.03


def test_int8_is_refused_on_a_gpu():
    with pytest.raises(BenchError, match="needs --device cpu"):
        check_inference(BackboneSettings(inference="int8"), "cuda")
