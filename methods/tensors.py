"""Where arrays meet tensors. Layouts are worked out in NumPy, so no step waits for a GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from relshot.episodes.instances import Indices
from relshot.methods.device_profile import build_device_profile

_MAX_PAGEABLE_BYTES = 2**16
"""CUDA copies a larger block to the device asynchronously only from pinned memory."""


def beside(tensor: Tensor, array: Any) -> Tensor:
    """The array on that tensor's device. A plain `to`, or an array as an index, would wait."""
    source = torch.as_tensor(array)
    is_large = source.is_cpu and source.nbytes > _MAX_PAGEABLE_BYTES
    if is_large and build_device_profile(tensor.device).pins_memory:
        source = source.contiguous().pin_memory()
    return source.to(tensor.device, non_blocking=True)


def take(vectors: Tensor, rows: Indices) -> Tensor:
    """`vectors[rows]`, with a quicker gradient."""
    return vectors.index_select(0, beside(vectors, rows.ravel())).unflatten(0, rows.shape)


def at(rows: Tensor, places: Indices) -> Tensor:
    """[rows, few, ...]: what each row has at its `places` [rows, few]."""
    return take(rows.flatten(0, 1), np.arange(len(rows))[:, None] * rows.shape[1] + places)


def in_order(parts: Sequence[Tensor], rows: Sequence[Indices]) -> Tensor:
    """One tensor from its `parts`, each of which has those `rows` of it."""
    return take(torch.cat(list(parts)), np.concatenate(rows).argsort())


def packing(mask: Any) -> tuple[Indices, Indices]:
    """Where the real tokens are in `mask`, flattened; and where each position is among them.

    Padding stands for the token before it.
    """
    return np.flatnonzero(mask), mask.cumsum().reshape(mask.shape) - 1


def max_and_mean(states: Tensor, mask: Tensor) -> Tensor:
    """[..., 2 × width] from states [..., tokens, width] from -1 to 1. No tokens give zeros."""
    mask = mask[..., None]
    largest = states.masked_fill(~mask, -1).amax(-2) * mask.any(-2)
    return torch.cat([largest, (states * mask).sum(-2) / mask.sum(-2).clamp(min=1)], -1)
