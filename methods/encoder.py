"""A pretrained encoder over marked sentences, or over pairs of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from relshot.episodes.instances import Indices, Instance
from relshot.methods.backbone import Backbone, BackboneSettings, Layout, token_budget
from relshot.methods.batching import under_budget
from relshot.methods.marking import Marked
from relshot.methods.tensors import beside

MINILM_CROSS = "cross-encoder/ms-marco-MiniLM-L6-v2"
BERT_BASE = "google-bert/bert-base-uncased"

Sides = Sequence[Sequence[Instance]]


class EncoderSettings(BackboneSettings):
    train_length: int = Field(56, ge=8)


@dataclass(frozen=True)
class Encoded:
    """Token states, and where things stand in them. A row has one side, or two for a pair."""

    states: Tensor  # [rows, tokens, width]
    markers: Indices  # [rows, sides, 4]: head start, head end, tail start, tail end
    bounds: Indices  # [rows, sides, 2]: each sentence's start and end, without special tokens

    def means(self) -> Tensor:
        """[rows, sides, 3, width]: mean states of the head, the tail and the sentence."""
        starts = np.concatenate([self.markers[..., ::2], self.bounds[..., :1]], -1)
        ends = np.concatenate([self.markers[..., 1::2] + 1, self.bounds[..., 1:]], -1)
        return self._between(starts[..., None], ends[..., None])

    def entities(self) -> Tensor:
        """[rows, sides, 2, width]: mean states of the head and the tail, without their markers."""
        return self._between(self.markers[..., ::2, None] + 1, self.markers[..., 1::2, None])

    def _between(self, starts: Indices, ends: Indices) -> Tensor:
        position = np.arange(self.states.shape[1])
        weights = ((starts <= position) & (position < ends)) / (ends - starts).clip(min=1)
        shares = beside(self.states, weights.astype(np.float32)).to(self.states.dtype)
        return torch.einsum("rspt,rtw->rspw", shares, self.states)


class Summary(NamedTuple):
    """The few states that most heads need. The last layer computes no others."""

    pooled: Tensor  # [rows, width]: [CLS], through the encoder's pooler if it has one
    entities: Tensor  # [rows, sides, 2 × width]: the head's and the tail's start markers


class Encoder(Backbone):
    def __init__(self, config: EncoderSettings, sides: int) -> None:
        super().__init__(config, sides)
        words = self.model.get_input_embeddings()
        # Markers start as brackets. They have a table of their own, which learns when words do not.
        brackets = [pieces[-1] for pieces in self._marker.pieces("[]{}")]
        self.markers = nn.Parameter(words.weight[brackets].detach().clone())

    def mark(self, instances: Sequence[Instance]) -> list[Marked]:
        limit = self.config.train_length if self.training else self.config.max_length
        return self._marker(instances, min(limit, self._room))

    def batches(self, lengths: Indices) -> Iterator[Indices]:
        """Rows of like length together, under the token budget. `lengths` omits special tokens."""
        return under_budget(lengths + self._specials, token_budget(self.config.token_budget, self))

    def forward(self, *sides: Sequence[Instance]) -> Encoded:
        layout, markers = self._arrange(sides)
        return Encoded(self._states(sides, layout, None), markers, layout.bounds)

    def summarise(self, *sides: Sequence[Instance]) -> Summary:
        layout, markers = self._arrange(sides)
        starts = markers[..., ::2].reshape(len(markers), -1)
        states = self._states(sides, layout, np.pad(starts, ((0, 0), (1, 0))))  # [CLS] is at 0.
        pooler = getattr(self.model, "pooler", None)
        # Most poolers pick [CLS] themselves; ALBERT's is a bare linear layer, and is passed over.
        pooled = pooler(states) if pooler and hasattr(pooler, "dense") else states[:, 0]
        return Summary(pooled, states[:, 1:].reshape(len(states), len(sides), -1))

    def by_word(self, instances: Sequence[Instance], encoded: Encoded, words: Indices) -> Tensor:
        """[rows, positions, width]: the mean state of each of `words`, which are as `Marked`'s.

        A word without pieces gets zeros.
        """
        states, start = encoded.states, int(encoded.bounds[0, 0, 0])
        owners = np.full(states.shape[:2], np.iinfo(np.int64).min)
        words = words.copy()
        for row, marked in enumerate(self.mark(instances)):
            owners[row, start : start + len(marked.words)] = marked.words
            is_word = words[row] >= 0  # Words that share a piece are labeled by the first of them.
            words[row, is_word] = self._marker.get_owner_tokens(instances[row])[words[row, is_word]]
        member = beside(states, words)[..., None] == beside(states, owners)[:, None]
        return (member / member.sum(-1, keepdim=True).clamp(min=1)).to(states.dtype) @ states

    def _arrange(self, sides: Sides) -> tuple[Layout, Indices]:
        """The rows, and where their markers stand."""
        rows = list(zip(*map(self.mark, sides), strict=True))
        layout = self._layout([[marked.ids for marked in row] for row in rows])
        markers = np.array([[marked.markers for marked in row] for row in rows])
        return layout, layout.bounds[..., :1] + markers

    def _states(self, sides: Sides, layout: Layout, wanted: Indices | None) -> Tensor:
        return self._run(layout, wanted)

    def _vectors(self, ids: Indices) -> Tensor:
        markers = nn.functional.embedding(beside(self.markers, (-1 - ids).clip(0)), self.markers)
        marking = beside(markers, ids < 0)[..., None]
        return torch.where(marking, markers, super()._vectors(ids.clip(0)))
