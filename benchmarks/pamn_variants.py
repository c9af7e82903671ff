"""PAMN with another reading of each point that its paper leaves open, or that we changed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from relshot.episodes.instances import Indices
from relshot.episodes.sampler import Episodes
from relshot.methods.encoder import Encoded
from relshot.methods.pairs import Pairs
from relshot.methods.pamn import Pamn
from relshot.methods.segments import SEGMENTS, divide
from relshot.methods.tensors import beside, take


class ConcatenationOnly(Pamn):
    """The comparison layer reads a token and its summary, with no difference and no product."""

    def build_features(self, own: Tensor, seen: Tensor) -> Tensor:
        zeros = torch.zeros_like(own)
        return torch.cat([own, seen, zeros, zeros], -1)


class CutAtEnd(Pamn):
    """Every segment that is too long loses its end, even where that is an entity."""

    def _segments(self, encoded: Encoded, rows: Indices, limits: Indices) -> list[Indices]:
        starts = divide(encoded.markers[rows], encoded.bounds[rows]).start
        lengths = super()._segments(encoded, rows, limits)[1]
        return [starts[..., SEGMENTS[self.config.segments]], lengths]


class BatchQueryLengths(Pamn):
    """The query side's limits follow the mean over all queries of a batch, as in the paper."""

    transductive = True

    def _limits(self, episodes: Episodes) -> Indices:
        limits = super()._limits(episodes).copy()
        limits[:, 1] = np.ceil(limits[:, 1].mean(0))
        return limits


class UnmaskedPadding(Pamn):
    """A segment is padded to its limit with zero vectors, which attention and pooling include."""

    def _match(self, pairs: Pairs, limits: Indices) -> Tensor:
        encoded: Any = self.encoder(pairs.support, pairs.query)
        starts, lengths = self._segments(encoded, pairs.pair, limits)
        starts = starts + pairs.pair[:, None, None] * encoded.states.shape[1]
        sizes = limits[..., SEGMENTS[self.config.segments]]
        padded_starts = sizes.cumsum().reshape(sizes.shape) - sizes
        offsets = np.arange(sizes.sum()) - padded_starts.repeat(sizes.ravel())
        is_token = offsets < lengths.repeat(sizes.ravel())
        indices = is_token * (starts.repeat(sizes.ravel()) + offsets)
        tokens = take(encoded.states.flatten(0, 1), indices)
        tokens = tokens * beside(tokens, is_token)[:, None]
        with self.encoder.autocast():
            matched = self.match_segments(tokens[None], padded_starts, sizes)
        return self.similarity(self.hidden(matched.to(tokens.dtype)).tanh())[:, 0]
