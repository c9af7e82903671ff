"""A pretrained encoder as methods use it: loaded, cut to size, and run without padding."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import groupby
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint
lazy from transformers.modeling_layers import GradientCheckpointingLayer

from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Indices
from relshot.episodes.settings import Incidental, Settings
from relshot.methods.cuda_graphs import GraphCache
from relshot.methods.device_profile import get_device_profile
from relshot.methods.int8 import quantise
from relshot.methods.marking import Marker
from relshot.methods.packability import is_packable, record_structure
from relshot.methods.packed_attention import (
    PaddedAttention,
    VarlenAttention,
    supports_varlen_attention,
)
from relshot.methods.packed_layers import Attention, PackedLayers
from relshot.methods.pretrained import load_pretrained
from relshot.methods.tensors import at, beside, in_order, packing, take

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MIN_COMPILED_TOKENS = 8192
"""In a smaller pass, compilation saves too little time to repay its own."""

InferencePrecision = Literal["auto", "fp32", "bf16", "fp16", "int8"]
_HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class BudgetSettings(Settings):
    token_budget: Annotated[int, Incidental] = Field(0, ge=0)


class BackboneSettings(BudgetSettings):
    """docs/running.md describes each setting."""

    encoder: str = MINILM
    encoder_layers: int = Field(0, ge=0)
    max_length: int = Field(128, ge=8)
    encoder_dropout: float = Field(0.0, ge=0, lt=1)
    freeze_embeddings: bool = True
    inference: Annotated[InferencePrecision, Incidental] = "auto"
    cuda_graphs: Annotated[bool, Incidental] = True


def token_budget(chosen: int, module: nn.Module) -> int:
    """The setting, or for 0 what suits the module's device. Training has no use for the setting."""
    return chosen if chosen and not module.training else get_device_profile(module).token_budget


class Layout(NamedTuple):
    """Texts between the tokenizer's special tokens, padded on the right."""

    ids: Indices  # [rows, tokens]
    types: Indices
    mask: Any
    bounds: Indices  # [rows, sides, 2]: where each text starts and ends


class Backbone(nn.Module):
    """It reads `sides` texts as one sequence."""

    gpu_precision: ClassVar[InferencePrecision] = "fp32"
    """What `inference=auto` means with `prefers_half`, for BERT's layers and no gradient."""

    def __init__(self, config: BackboneSettings, sides: int) -> None:
        super().__init__()
        self.config: Any = config
        tokenizer, model = load_pretrained(config.encoder, config.encoder_layers)
        self.model: Any = model
        self.width: int = model.config.hidden_size
        self._marker = Marker(tokenizer)
        self._unknown: int = tokenizer.unk_token_id or 0
        self._template = _template(tokenizer, sides)
        self._specials = sum(side is None for side, _, _ in self._template)
        # RoBERTa's positions start after its padding index.
        self._first_position: int = getattr(self.model.embeddings, "padding_idx", -1) + 1
        position_count = model.config.max_position_embeddings - self._first_position
        self._room = (position_count - self._specials) // sides
        self._structure = record_structure(model)
        self._is_padding_masked = self._structure is not None or _masks_padding(model)
        self._graphs: GraphCache | None = None
        self._recompute = self.compile_layers = False
        self.precision: InferencePrecision = "fp32"
        self.keep_gradient, self._gradient = False, torch.empty(0)
        # Once it has freed a block this large, glibc keeps smaller ones for the next batch, which
        # then has no pages to fault in. See M_MMAP_THRESHOLD in mallopt(3).
        torch.empty(31 * 2**20, dtype=torch.uint8)

        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = config.encoder_dropout
        model.get_input_embeddings().requires_grad_(not config.freeze_embeddings)

    def before_training(self, compile_layers: bool) -> None:
        """Enable the optimizations that rely on the trainer's order of passes."""
        self.keep_gradient, self.compile_layers = True, compile_layers
        self._graphs = GraphCache() if self.config.cuda_graphs else None

    def economise(self) -> None:
        """From now on, compute each layer again for its gradient."""
        self._recompute, self._graphs = True, None

    def after_training(self) -> None:
        """Free the training buffers, and switch to the precision of the `inference` setting."""
        self.keep_gradient, self._gradient, self._graphs = False, torch.empty(0), None
        self.precision = self.config.inference
        if self.precision == "int8":
            was_packable = is_packable(self.model, self._structure)
            quantise(self.model)
            self._structure = record_structure(self.model) if was_packable else None

    def autocast(self) -> AbstractContextManager[None]:
        """Return the context that applies `precision` in evaluation mode."""
        precision = self.precision
        if precision == "auto" and self._structure and not torch.is_grad_enabled():
            precision = self.gpu_precision if get_device_profile(self).prefers_half else "fp32"
        if self.training or precision not in _HALF_DTYPES:
            return nullcontext()
        return torch.autocast(next(self.parameters()).device.type, _HALF_DTYPES[precision])

    def _layout(self, rows: Sequence[Sequence[Indices]]) -> Layout:
        """Each row has the word pieces of each side."""
        sides, special_ids, part_types = zip(*self._template, strict=True)
        is_text = np.array([side is not None for side in sides])
        lengths = np.ones((len(rows), len(sides)), np.int64)  # Of each part of the template.
        lengths[:, is_text] = [[len(pieces) for pieces in row] for row in rows]
        ends = lengths.cumsum(1)
        parts = np.tile(np.arange(len(sides)), len(rows)).repeat(lengths.ravel())
        packed_ids = np.array(special_ids)[parts]
        packed_ids[is_text[parts]] = np.concatenate([pieces for row in rows for pieces in row])
        mask = np.arange(ends.max()) < ends[:, -1:]
        ids, types = np.zeros((2, *mask.shape), np.int64)
        ids[mask], types[mask] = packed_ids, np.array(part_types)[parts]
        return Layout(ids, types, mask, np.stack([ends - lengths, ends], -1)[:, is_text])

    def _vectors(self, ids: Indices) -> Tensor:
        table = self.model.get_input_embeddings()
        weight = table.weight
        # On a CPU, a new dense gradient costs more than a small batch. So add to a lasting one.
        learning = self.training and weight.requires_grad and isinstance(weight, nn.Parameter)
        table.sparse = learning and weight.is_cpu and self.keep_gradient
        if table.sparse and weight.grad is None:
            self._gradient = self._gradient.resize_as_(weight).zero_()
            weight.grad = self._gradient
        return table(beside(weight, ids))

    def _run(self, layout: Layout, wanted: Indices | None = None) -> Tensor:
        """Return the last layer's states: all, or those at the positions `wanted` [rows, few].

        The states at padded positions are arbitrary.
        """
        with self.autocast():
            if is_packable(self.model, self._structure):
                return self._run_packed(layout, wanted)
            run_rows = self._run_model if self._is_padding_masked else self._run_model_by_length
            states = run_rows(layout.ids, layout.types, layout.mask)
        return states if wanted is None else at(states, wanted)

    def _embed_inputs(self, ids: Indices, types: Indices) -> dict[str, Tensor]:
        inputs = {"inputs_embeds": self._vectors(ids)}
        if getattr(self.model.config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = beside(inputs["inputs_embeds"], types)
        return inputs

    def _run_packed(self, layout: Layout, wanted: Indices | None) -> Tensor:
        model, mask, profile = self.model, layout.mask, get_device_profile(self)
        inputs = self._embed_inputs(layout.ids[mask][None], layout.types[mask][None])
        vectors, lengths = inputs["inputs_embeds"], mask.sum(1)
        positions = beside(vectors, mask.nonzero()[1][None] + self._first_position)
        states = model.embeddings(**inputs, position_ids=positions).squeeze(0)
        if profile.prefers_half and torch.is_autocast_enabled(states.device.type):
            states = states.to(torch.get_autocast_dtype(states.device.type))

        head_size = self.width // model.config.num_attention_heads
        is_varlen = profile.has_flash_attention and supports_varlen_attention(states, head_size)
        is_training = is_varlen and self.training and states.requires_grad
        can_compile = is_training and self.compile_layers and profile.has_compiler
        layers = PackedLayers(
            model.encoder.layer,
            fuse_projections=profile.is_gpu,
            compile_layers=can_compile and len(states) >= MIN_COMPILED_TOKENS,
            checkpoint_layers=self._recompute,
        )
        indices = packing(mask)[1]
        indices = indices if wanted is None else np.take_along_axis(indices, wanted, 1)
        if is_training and self._graphs is not None and len(states) <= profile.max_graph_tokens:
            output = self._graphs.run_layers(layers, states, lengths)
            if output is not None:
                return take(output, indices).to(vectors.dtype)

        attention: Attention
        if is_varlen:
            attention = VarlenAttention.from_lengths(lengths, int(lengths.max()), states)
        else:
            attention = PaddedAttention.from_mask(mask, states)
        if wanted is None:
            return take(layers(states, attention), indices).to(vectors.dtype)
        output = layers(states, attention, beside(states, indices.ravel()))
        return output.unflatten(0, indices.shape).to(vectors.dtype)

    def _run_model(self, ids: Indices, types: Indices, mask: Any) -> Tensor:
        """Run the model's own forward pass."""
        for layer in self.model.modules() if self._recompute else ():
            is_wrapped = getattr(layer.forward, "func", None) is checkpoint
            if isinstance(layer, GradientCheckpointingLayer) and not is_wrapped:
                layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        inputs = self._embed_inputs(ids, types)
        vectors = inputs["inputs_embeds"]
        states = self.model(**inputs, attention_mask=beside(vectors, mask).long()).last_hidden_state
        if states.shape[:2] != ids.shape:
            raise BenchError(
                f"The encoder returns {states.shape[1]} states for {ids.shape[1]} tokens, so the "
                "entity positions would be wrong. Remove the states of any virtual tokens."
            )
        return states.to(vectors.dtype)

    def _run_model_by_length(self, ids: Indices, types: Indices, mask: Any) -> Tensor:
        """Run the model's own forward pass on rows of equal length, with no padding."""
        lengths, outputs, groups = mask.sum(1), [], []
        for length in np.unique(lengths).tolist():
            groups.append(rows := np.flatnonzero(lengths == length))
            states = self._run_model(*(array[rows, :length] for array in (ids, types, mask)))
            outputs.append(pad(states, (0, 0, 0, mask.shape[1] - length)))
        return in_order(outputs, groups)


@torch.no_grad()
def _masks_padding(model: Any) -> bool:
    """Test whether padding leaves the states unchanged. MobileBERT and ConvBERT read neighbors."""
    vectors = model.get_input_embeddings()(torch.arange(5, 13)[None])
    mask = (torch.arange(8) < 5).long()[None]
    padded = model(inputs_embeds=vectors, attention_mask=mask).last_hidden_state[:, :5]
    alone = model(inputs_embeds=vectors[:, :5], attention_mask=mask[:, :5]).last_hidden_state
    return bool((padded - alone).abs().max() <= 1e-5 * alone.abs().max())


def _template(tokenizer: Any, sides: int) -> list[tuple[int | None, int, int]]:
    """The tokenizer's own layout as (side, token, type). A special token has no side."""
    example = tokenizer(*["a"] * sides, return_token_type_ids=True)
    parts = zip(example.sequence_ids(), example.input_ids, example.token_type_ids, strict=True)
    template: list[tuple[int | None, int, int]] = []
    for side, run in groupby(parts, key=lambda part: part[0]):
        template += list(run)[: None if side is None else 1]
    return template
