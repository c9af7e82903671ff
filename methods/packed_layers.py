"""BERT's transformer layers on a packed batch, so that no matrix product includes padding."""

from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear
from torch.utils.checkpoint import checkpoint

from relshot.methods.packed_attention import PaddedAttention, VarlenAttention

type Attention = PaddedAttention | VarlenAttention


class PackedLayers(nn.Module):
    """A view of a model's layers. It is not registered in the model, and adds no parameters.

    Args:
        layers: The model's `encoder.layer`.
        fuse_projections: Compute the queries, keys and values in one matrix product.
        compile_layers: Compile the work between two attention calls with `torch.compile`.
        checkpoint_layers: Keep only each layer's input, and recompute the rest for the gradient.
    """

    def __init__(
        self,
        layers: nn.ModuleList,
        *,
        fuse_projections: bool,
        compile_layers: bool,
        checkpoint_layers: bool,
    ) -> None:
        super().__init__()
        self.layers: Any = layers
        self.fuse_projections = fuse_projections
        self.compile_layers = compile_layers
        self.checkpoint_layers = checkpoint_layers

    def forward(
        self, states: Tensor, attention: Attention, output_indices: Tensor | None = None
    ) -> Tensor:
        """Return the last layer's states for the embeddings `states` [tokens, hidden size].

        With `output_indices`, an equal number from each sequence, the last layer computes only
        those tokens.
        """
        run_layer: Callable[..., Any] = partial(self._run_layer, attention)
        if self.checkpoint_layers:
            run_layer = partial(checkpoint, run_layer, use_reentrant=False)
        layers = [*self.layers, None]
        projections = _project(layers[0], states) if self.fuse_projections else None
        for layer, next_layer in pairwise(layers):
            indices = output_indices if next_layer is None else None
            states, projections = run_layer(layer, next_layer, states, projections, indices)
        return states

    def _run_layer(
        self,
        attention: Attention,
        layer: Any,
        next_layer: Any,
        states: Tensor,
        projections: Tensor | None,
        indices: Tensor | None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the output of `layer` and, if they are fused, the projections of `next_layer`."""
        module = layer.attention.self
        residual = states if indices is None else states.index_select(0, indices)
        if projections is None:
            queries, keys, values = module.query(residual), module.key(states), module.value(states)
        else:
            queries, keys, values = projections.chunk(3, 1)
            queries = queries if indices is None else queries.index_select(0, indices)
        shape = -1, module.attention_head_size
        context = attention(
            queries.unflatten(1, shape),
            keys.unflatten(1, shape),
            values.unflatten(1, shape),
            indices is not None,
            dropout_p=module.dropout.p if module.training else 0.0,
            scale=module.scaling,
        ).flatten(1)
        if next_layer is None or projections is None:
            return _finish_layer(layer, context, residual), None
        if not self.compile_layers:
            return advance_layer(layer, next_layer, context, residual)
        for tensor in (context, residual):  # One compilation then serves every token count.
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return _compile_advance_layer()(layer, next_layer, context, residual)


def advance_layer(
    layer: Any, next_layer: Any, context: Tensor, residual: Tensor
) -> tuple[Tensor, Tensor]:
    """Do all the work between the attention calls of `layer` and `next_layer`."""
    states = _finish_layer(layer, context, residual)
    return states, _project(next_layer, states)


@cache
def _compile_advance_layer() -> Callable[..., tuple[Tensor, Tensor]]:
    return torch.compile(advance_layer)


def _project(layer: Any, states: Tensor) -> Tensor:
    """Return the queries, keys and values, side by side."""
    module = layer.attention.self
    parts = module.query, module.key, module.value
    weight, bias = torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])
    return linear(states, weight, bias)


def _finish_layer(layer: Any, context: Tensor, residual: Tensor) -> Tensor:
    states = _add_and_normalize(layer.attention.output, context, residual)
    return _add_and_normalize(layer.output, layer.intermediate(states), states)


def _add_and_normalize(block: Any, inputs: Tensor, residual: Tensor) -> Tensor:
    """Apply an output block, and keep the dtype of `residual`, which autocast would make fp32."""
    summed, norm = block.dropout(block.dense(inputs)) + residual, block.LayerNorm
    if summed.dtype == norm.weight.dtype:
        return norm(summed)
    weight, bias = norm.weight.to(summed.dtype), norm.bias.to(summed.dtype)
    with torch.autocast(summed.device.type, enabled=False):
        return layer_norm(summed, norm.normalized_shape, weight, bias, norm.eps)
