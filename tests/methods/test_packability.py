"""The encoder's states equal the model's own, whatever its architecture or its adapters."""

import pytest
import torch
from transformers import AutoModel
from transformers.models.bert.modeling_bert import BertLayer, BertOutput

from relshot.episodes import BenchError, FewShotTask
from relshot.harness.trainer import Trainer
from relshot.methods.encoder import Encoder, EncoderSettings
from relshot.methods.packability import is_packable

TASK = FewShotTask("5w1s", "demo")
INSTANCES = TASK.reported(1).sample.corpus.instances[:9]
MOBILEBERT_SIZES = {"embedding_size": 16, "intra_bottleneck_size": 16, "true_hidden_size": 16}


def assert_states_equal_models_own(encoder, model):
    layout, _ = encoder._arrange([INSTANCES])
    brackets = torch.tensor([pieces[-1] for pieces in encoder._marker.pieces("[]{}")])
    for ids, mask, states in zip(layout.ids, layout.mask, encoder(INSTANCES).states, strict=True):
        ids = torch.tensor(ids[mask])
        ids[ids < 0] = brackets[-1 - ids[ids < 0]]
        [expected] = model(input_ids=ids[None]).last_hidden_state
        assert (states[: len(ids)] - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        ("bert", {}),
        ("bert", {"is_decoder": True}),
        ("bert", {"hidden_act": "relu", "layer_norm_eps": 0.1}),
        ("xlm-roberta", {}),
        ("camembert", {}),
        ("mobilebert", MOBILEBERT_SIZES),
        ("convbert", {"embedding_size": 32}),
        ("electra", {"embedding_size": 16}),
        ("albert", {"embedding_size": 16}),
    ],
    ids=str,
)
@torch.no_grad()
def test_batched_states_equal_model_output_for_each_row(save_encoder, model_type, options):
    directory = save_encoder(model_type, **options)
    encoder = Encoder(EncoderSettings(encoder=directory), 1).eval()
    assert_states_equal_models_own(encoder, AutoModel.from_pretrained(directory))


def scale_output(forward):
    return lambda *arguments, **options: 2 * forward(*arguments, **options)


class ScaledOutput(BertOutput):
    def forward(self, hidden_states, input_tensor):
        return 2 * super().forward(hidden_states, input_tensor)


CUSTOMIZATIONS = {
    "forward hook": lambda layer, _: layer.register_forward_hook(lambda _, __, out: 2 * out),
    "pre-hook": lambda layer, _: layer.attention.register_forward_pre_hook(
        lambda _, inputs: (inputs[0] + inputs[0][:, :1], *inputs[1:])
    ),
    "instance method": lambda layer, patch: patch.setattr(
        layer, "forward", scale_output(layer.forward)
    ),
    "class method": lambda _, patch: patch.setattr(
        BertLayer, "forward", scale_output(BertLayer.forward)
    ),
    "subclass": lambda layer, _: setattr(layer.output, "__class__", ScaledOutput),
}


@pytest.mark.parametrize("name", CUSTOMIZATIONS)
@torch.no_grad()
def test_customized_layer_takes_effect(encoders, monkeypatch, name):
    encoder = Encoder(EncoderSettings(encoder=encoders["bert"]), 1).eval()
    assert is_packable(encoder.model, encoder._structure)
    before = encoder(INSTANCES).means()
    CUSTOMIZATIONS[name](encoder.model.encoder.layer[0], monkeypatch)
    assert not torch.allclose(encoder(INSTANCES).means(), before, atol=1e-2)
    assert_states_equal_models_own(encoder, encoder.model)


def test_backward_hook_and_global_hook_fire(encoders):
    encoder, calls = Encoder(EncoderSettings(encoder=encoders["bert"]), 1), []
    layer = encoder.model.encoder.layer[1]
    with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: calls.append(m)):
        encoder(INSTANCES)
    layer.register_full_backward_hook(lambda *_: calls.append("backward"))
    encoder(INSTANCES).means().sum().backward()
    assert (calls.count(layer), calls.count("backward")) == (1, 1)


def train_adapter(build, adapter_config):
    import peft

    method = build("proto")
    method.encoder.model = peft.get_peft_model(method.encoder.model, adapter_config)
    trainable = {n: p for n, p in method.encoder.model.named_parameters() if p.requires_grad}
    initial = {name: parameter.clone() for name, parameter in trainable.items()}
    trainer = Trainer(method, TASK.training(False), 0, "cpu", "fp32")
    for step in range(2):
        trainer.step(step)
    return [(trainable[name] - value).abs().max().item() for name, value in initial.items()]


def test_peft_adapters_train_or_are_rejected(build):
    import peft

    lora = peft.LoraConfig(r=2, target_modules=["query", "value"])
    assert min(train_adapter(build, lora)) > 1e-6
    prefix = peft.PrefixTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=8)
    assert min(train_adapter(build, prefix)) > 1e-6
    prompt = peft.PromptTuningConfig(task_type="FEATURE_EXTRACTION", num_virtual_tokens=8)
    with pytest.raises(BenchError, match="virtual tokens"):
        train_adapter(build, prompt)
