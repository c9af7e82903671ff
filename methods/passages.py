"""An encoder over unmarked text, word by word. A long text is read in overlapping passages."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relshot.episodes.documents import Text
from relshot.episodes.instances import Indices
from relshot.episodes.text import get_tokens
from relshot.methods.backbone import Backbone, BackboneSettings
from relshot.methods.subwords import Subwords
from relshot.methods.tensors import beside

_MAX_WORDS_PER_SUBWORD = 4
"""Bounds a passage's word count, since any number of words can share one subword."""


class Passage(NamedTuple):
    first: int
    """The index of its first word in the text."""
    sizes: Indices  # [words]: how many pieces each has, at least one
    pieces: Indices
    overlaps: Indices | int = 0
    """[words]: 1 where a word's first piece is also the previous word's last, else 0."""

    @property
    def end(self) -> int:
        return self.first + len(self.sizes)


class Read(NamedTuple):
    words: Tensor  # [rows, words, width]
    mask: Any  # [rows, words], an array
    start: Tensor  # [rows, width]: [CLS]


class Reader(Backbone):
    def __init__(self, config: BackboneSettings) -> None:
        super().__init__(config, sides=1)

    def passages(self, text: Text) -> list[Passage]:
        """Whole words up to the length limit. Each passage starts halfway through the last."""
        limit = min(self.config.max_length, self._room)
        [subwords] = self._marker.subword_tokenizer.encode_sentences([get_tokens(text)])
        pieces, starts, ends = _bound_word_sizes(subwords, limit // 4, self._unknown)
        max_word_count = _MAX_WORDS_PER_SUBWORD * limit
        passages: list[Passage] = []
        first = end = 0
        while end < len(starts):
            offsets = starts[first] + np.array([limit // 2, limit])
            middle, end = np.searchsorted(ends, offsets, "right").tolist()
            middle, end = min(middle, first + max_word_count // 2), min(end, first + max_word_count)
            overlaps = np.concatenate([[0], ends[first : end - 1] - starts[first + 1 : end]])
            sizes = ends[first:end] - starts[first:end]
            passages.append(Passage(first, sizes, pieces[starts[first] : ends[end - 1]], overlaps))
            first = middle
        return passages

    def forward(self, passages: Sequence[Passage], pooling: Literal["amax", "mean"]) -> Read:
        """A word's state is the maximum or the mean of the states of the pieces it overlaps."""
        counts = np.array([len(passage.sizes) for passage in passages])
        layout = self._layout([[passage.pieces] for passage in passages])
        states = self._run(layout)
        max_count = int(counts.max())
        # One entry for each pair of a word and a piece, as indices into the flattened batch.
        word_parts, piece_parts = [], []
        for row, passage in enumerate(passages):
            word_indices = np.arange(counts[row]).repeat(passage.sizes)
            repeat_counts = np.broadcast_to(passage.overlaps, counts[row]).cumsum()[word_indices]
            offset = row * states.shape[1] + layout.bounds[row, 0, 0]
            word_parts.append(row * max_count + word_indices)
            piece_parts.append(offset + np.arange(len(word_indices)) - repeat_counts)
        piece_indices = np.concatenate(piece_parts)
        selected = states.flatten(0, 1).index_select(0, beside(states, piece_indices))
        selected = _distinguish_shared_states(selected, piece_indices)
        owner = beside(states, np.concatenate(word_parts))[:, None].expand_as(selected)
        words = states.new_zeros(len(passages) * max_count, self.width)
        words = words.scatter_reduce(0, owner, selected, pooling, include_self=False)
        mask = np.arange(max_count) < counts[:, None]
        return Read(words.unflatten(0, mask.shape), mask, states[:, 0])


def _bound_word_sizes(
    subwords: Subwords, max_size: int, unknown_id: int
) -> tuple[Indices, Indices, Indices]:
    """Return the `ids`, `starts` and `ends` with 1 to `max_size` subwords for every word.

    A long word loses its last subwords. A word that the tokenizer deletes shares the previous
    subword, or the first one.
    """
    ids = np.array(subwords.ids or [unknown_id], np.int64)
    starts, ends = np.array(subwords.starts, np.int64), np.array(subwords.ends, np.int64)
    ends = ends.clip(min=1)
    starts = np.minimum(starts, ends - 1)
    starts[1:] = np.maximum(starts[1:], ends[:-1] - 1)  # Adjacent words share at most one.
    if (ends - starts <= max_size).all():
        return ids, starts, ends
    ends = np.minimum(ends, starts + max_size)
    positions = np.arange(len(ids))
    is_kept = starts.searchsorted(positions, "right") > ends.searchsorted(positions, "right")
    offsets = np.concatenate([[0], is_kept.cumsum()])
    return ids[is_kept], offsets[starts], offsets[ends]


def _distinguish_shared_states(states: Tensor, piece_indices: Indices) -> Tensor:
    """Give the words that share a piece different states, so that a head can place a boundary.

    The k words of a piece divide its hidden dimensions into k consecutive slices, and each word's
    copy is lowered by 1 outside its own slice. The maximum over all k is the piece's own state.

    Args:
        states: One row for each pair of a word and a piece, shape [pair_count, hidden_size].
        piece_indices: The piece of each row, in non-decreasing order.
    """
    first_rows = piece_indices.searchsorted(piece_indices)
    word_counts = piece_indices.searchsorted(piece_indices, "right") - first_rows
    if (word_counts == 1).all():
        return states
    ranks, hidden_size = np.arange(len(states)) - first_rows, states.shape[1]
    dimensions = torch.arange(hidden_size, device=states.device)
    slice_indices = dimensions * beside(states, word_counts)[:, None] // hidden_size
    return states - (slice_indices != beside(states, ranks)[:, None]).to(states.dtype)
