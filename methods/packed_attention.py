"""Self-attention within each sequence of a packed batch, whose tokens form one flat list."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from relshot.episodes.instances import Flags
from relshot.methods.tensors import beside, packing


class PaddedAttention(NamedTuple):
    """Pads the sequences for the attention call alone. It runs on any device and in any dtype."""

    token_indices: Tensor  # [tokens]: the flat position of each token in the padded batch
    padded_indices: Tensor  # [rows × max length]: the token at each padded position
    key_mask: Tensor  # [rows, 1, 1, max length]

    @classmethod
    def from_mask(cls, mask: Flags, states: Tensor) -> PaddedAttention:
        token_indices, padded_indices = packing(mask)
        arrays = token_indices, padded_indices.ravel(), mask[:, None, None]
        return cls(*(beside(states, array) for array in arrays))

    def __call__(
        self, queries: Tensor, keys: Tensor, values: Tensor, is_subset: bool, **options: Any
    ) -> Tensor:
        """Attend. All tensors are [tokens, heads, head size].

        Args:
            is_subset: Whether `queries` holds an equal number of selected tokens from each row.
            options: `dropout_p` and `scale`.
        """
        if not is_subset:
            queries = queries.index_select(0, self.padded_indices)
        keys, values = (part.index_select(0, self.padded_indices) for part in (keys, values))
        row_count = len(self.key_mask)
        parts = [p.unflatten(0, (row_count, -1)).transpose(1, 2) for p in (queries, keys, values)]
        if queries.is_cpu and queries.requires_grad and queries.dtype != torch.float32:
            # On a CPU, the backward pass of attention can take four times as long in bf16.
            with torch.autocast("cpu", enabled=False):
                parts = [part.float() for part in parts]
                context = scaled_dot_product_attention(*parts, self.key_mask, **options)  # type: ignore[call-arg]
            context = context.to(queries.dtype)
        else:
            context = scaled_dot_product_attention(*parts, self.key_mask, **options)  # type: ignore[call-arg]
        context = context.transpose(1, 2).flatten(0, 1)
        return context if is_subset else context.index_select(0, self.token_indices)


class VarlenAttention(NamedTuple):
    """FlashAttention on the packed tokens themselves, in bf16 or fp16."""

    boundaries: Tensor  # [rows + 1], int32: the offset of each sequence, then the token count
    max_length: int

    @classmethod
    def from_lengths(cls, lengths: Any, max_length: int, states: Tensor) -> VarlenAttention:
        return cls(beside(states, np.cumsum([0, *lengths], dtype=np.int32)), max_length)

    def __call__(
        self, queries: Tensor, keys: Tensor, values: Tensor, is_subset: bool, **options: Any
    ) -> Tensor:
        """Attend, with the arguments of `PaddedAttention`."""
        query_boundaries, query_length = self
        if is_subset:
            query_length = len(queries) // (len(self.boundaries) - 1)
            query_boundaries = torch.arange(
                0, len(queries) + 1, query_length, dtype=torch.int32, device=queries.device
            )
        # torch.nn.attention.varlen.varlen_attn wraps this operator, but has no dropout.
        return torch.ops.aten._flash_attention_forward(
            queries,
            keys,
            values,
            query_boundaries,
            self.boundaries,
            query_length,
            self.max_length,
            is_causal=False,
            return_debug_mask=False,
            **options,
        )[0]


def supports_varlen_attention(states: Tensor, head_size: int) -> bool:
    """Check FlashAttention's limits. `sdpa_kernel` disables it, as second derivatives require."""
    is_half = states.dtype in (torch.bfloat16, torch.float16)
    is_supported_size = head_size % 8 == 0 and head_size <= 128
    return is_half and is_supported_size and torch.backends.cuda.flash_sdp_enabled()
