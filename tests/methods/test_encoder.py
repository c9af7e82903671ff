import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer

from relshot.episodes import BenchError, FewShotTask, Instance, Span
from relshot.methods.encoder import Encoder, EncoderSettings
from relshot.methods.pretrained import revision

INSTANCES = FewShotTask("5w1s", "demo").reported(1).sample.corpus.instances


def bracketed(instance):
    """Untrained markers are brackets, so the library can encode the same thing from text."""
    words = list(instance.tokens)
    for span, (opening, closing) in (instance.head, "[]"), (instance.tail, "{}"):
        words[span.start] = f"{opening} {words[span.start]}"
        words[span.end - 1] += f" {closing}"
    return " ".join(words)


@pytest.mark.parametrize("sides", [1, 2])
@pytest.mark.parametrize("kind", ["bert", "distilbert"])
@torch.no_grad()
def test_states_equal_the_librarys_on_each_text_alone(encoders, kind, sides):
    encoder = Encoder(EncoderSettings(encoder=encoders[kind]), sides).eval()
    tokenizer = AutoTokenizer.from_pretrained(encoders[kind])
    model = AutoModel.from_pretrained(encoders[kind])
    columns = [INSTANCES[:9], INSTANCES[9:18]][:sides]
    encoded, summary = encoder(*columns), encoder.summarise(*columns)
    for r, row in enumerate(zip(*columns, strict=True)):
        texts = map(bracketed, row)
        inputs = tokenizer(*texts, return_tensors="pt", return_token_type_ids=kind == "bert")
        output = model(**inputs)
        [states] = output.last_hidden_state
        torch.testing.assert_close(encoded.states[r, : len(states)], states, atol=1e-4, rtol=0)

        pieces = np.array(inputs.tokens())
        markers = np.stack([np.flatnonzero(pieces == bracket) for bracket in "[]{}"], 1)
        assert encoded.markers[r].tolist() == markers.tolist()
        pooled = output.pooler_output[0] if kind == "bert" else states[0]
        torch.testing.assert_close(summary.pooled[r], pooled, atol=1e-4, rtol=0)
        entities = states[markers[:, ::2]].flatten(1)
        torch.testing.assert_close(summary.entities[r], entities, atol=1e-4, rtol=0)
        if sides == 1:
            [[a, b, c, d]] = markers
            means = [states[a : b + 1].mean(0), states[c : d + 1].mean(0), states[1:-1].mean(0)]
            torch.testing.assert_close(encoded.means()[r, 0], torch.stack(means), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_packed_layers_equal_the_librarys_with_their_gradients(encoders, kind):
    encoder = Encoder(EncoderSettings(encoder=encoders[kind]), 2)

    def outcome():
        summary = encoder.summarise(INSTANCES[:7], INSTANCES[7:14])
        means = encoder(INSTANCES[:7], INSTANCES[7:14]).means()
        loss = summary.pooled.sin().mean() + summary.entities.sin().mean() + means.sin().mean()
        trained = [p for p in encoder.parameters() if p.requires_grad]
        return [*summary, means, *torch.autograd.grad(loss, trained)]

    packed = outcome()
    encoder.model.register_forward_hook(lambda *_: None)  # A hook needs the model's own pass.
    torch.testing.assert_close(packed, outcome(), atol=1e-4, rtol=0)


def test_a_gradient_in_bf16_stays_near_the_exact_one(encoders):
    encoder = Encoder(EncoderSettings(encoder=encoders["bert"]), 2)
    attention = encoder.model.encoder.layer[0].attention.self

    def gradients(rough):
        with torch.autocast("cpu", enabled=rough):
            loss = encoder(INSTANCES[:7], INSTANCES[7:14]).means().float().sin().mean()
        parts = attention.query, attention.key, attention.value
        return torch.autograd.grad(loss, [part.weight for part in parts])

    for rough, exact in zip(gradients(True), gradients(False), strict=True):
        assert 0 < (rough - exact).norm() < 0.05 * exact.norm()


def test_a_roberta_pair_has_its_own_layout_and_fits_its_positions(encoders):
    encoder = Encoder(EncoderSettings(encoder=encoders["roberta"], max_length=500), 2).eval()
    long = Instance(("word",) * 900, Span(0, 1), Span(899, 900))
    encoded = encoder([long], [long])
    assert encoded.bounds.tolist() == [[[1, 63], [65, 127]]]  # <s> a </s></s> b </s>
    assert encoded.states.shape[1] == 128


def test_batches_respect_the_token_budget(encoders):
    encoder = Encoder(EncoderSettings(encoder=encoders["bert"], token_budget=100), 1).eval()
    lengths = np.random.default_rng(0).integers(4, 120, 200)
    batches = list(encoder.batches(lengths))
    assert sorted(np.concatenate(batches)) == list(range(200))
    assert all(len(b) == 1 or len(b) * (lengths[b].max() + 2) <= 100 for b in batches)
    assert max(map(len, batches)) > 5


def test_missing_weights_are_an_error_and_change_the_revision(encoders, tmp_path):
    folder = shutil.copytree(encoders["bert"], tmp_path / "copy")
    assert revision(str(folder)) == revision(encoders["bert"])
    weights = load_file(folder / "model.safetensors")
    del weights["encoder.layer.1.output.dense.weight"]
    save_file({k: v.clone() for k, v in weights.items()}, tmp_path / "cut", {"format": "pt"})
    (tmp_path / "cut").replace(folder / "model.safetensors")
    assert revision(str(folder)) != revision(encoders["bert"])
    with pytest.raises(BenchError, match=r"lacks 1 weights, such as encoder\.layer\.1"):
        Encoder(EncoderSettings(encoder=str(folder)), 1)


def test_a_folder_without_a_tokenizer_is_an_error(encoders, tmp_path):
    ignore = shutil.ignore_patterns("tokenizer*", "vocab*")
    folder = shutil.copytree(encoders["bert"], tmp_path / "copy", ignore=ignore)
    with pytest.raises(BenchError, match="no vocabulary"):
        Encoder(EncoderSettings(encoder=str(folder)), 1)
