"""PAMN's segments: where a sentence is divided, and what is kept of a segment that is too long."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from relshot.episodes.instances import Indices
from relshot.methods.tensors import beside, take

SEGMENTS = {1: [3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}
"""For each number of segments, which of the four spans of `divide` they are."""


class Spans(NamedTuple):
    start: Indices  # [..., 4]
    end: Indices
    hold: Indices
    """A cut keeps the tokens just before this position, where an entity ends."""


def divide(markers: Indices, bounds: Indices) -> Spans:
    """Up to the first entity's end, up to the second's, the rest, and the whole sentence."""
    first, second = np.moveaxis(np.sort(markers[..., 1::2] + 1), -1, 0)
    start, end = np.moveaxis(bounds, -1, 0)
    return Spans(
        start=np.stack([start, first, second, start], -1),
        end=np.stack([first, second, end, end], -1),
        hold=np.stack([first, second, second, second], -1),
    )


def cut(spans: Spans, limits: Indices) -> tuple[Indices, Indices]:
    """The start and length of each span under its limit. It loses its end, then its start."""
    return np.maximum(spans.start, spans.hold - limits), np.minimum(spans.end - spans.start, limits)


class SegmentBatch:
    """The segments of many pairs, as packed tokens ordered by side, then segment, then pair.

    Args:
        states: [rows, tokens, hidden size].
        starts: [pairs, 2 sides, segments]: offsets into the flattened tokens of `states`.
        lengths: [pairs, 2 sides, segments].
    """

    def __init__(self, states: Tensor, starts: Indices, lengths: Indices) -> None:
        starts, lengths = (np.moveaxis(array, 0, -1)[..., None] for array in (starts, lengths))
        offsets = np.arange(-(-lengths.max(initial=1) // 8) * 8)  # Tensor cores need alignment.
        mask = offsets < lengths
        positions = np.flatnonzero(mask)
        self.token_indices: Indices = (starts + offsets)[mask]
        self.tokens = take(states.flatten(0, 1), self.token_indices)
        self.mask = beside(states, mask)  # [2 sides, segments, pairs, max length]
        self._group_sizes = lengths.sum((2, 3)).ravel().tolist()
        self._positions = beside(states, positions)
        self._mirrored_positions = beside(states, (positions + mask.size // 2) % mask.size)

    def apply_layers(self, layers: Sequence[nn.Module], tokens: Tensor) -> Tensor:
        """Apply one of `layers` to the packed `tokens` of each side and segment."""
        groups = zip(layers, tokens.split(self._group_sizes), strict=True)
        return torch.cat([layer(group) for layer, group in groups])

    def pad(self, tokens: Tensor) -> Tensor:
        """Return [2 sides, segments, pairs, max length, width], padded with zeros."""
        padded = tokens.new_zeros(self.mask.numel(), tokens.shape[1])
        return padded.index_copy_(0, self._positions, tokens).unflatten(0, self.mask.shape)

    def pack_other_side(self, padded: Tensor) -> Tensor:
        """Return, for each packed token, the value at its position on the other side."""
        return padded.flatten(0, -2).index_select(0, self._mirrored_positions)
