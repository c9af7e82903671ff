"""PAMN, the piecewise attention matching network (Dai, Sun, Shan, Lin and Liu).

The encoder reads a pair as in BERT-PAIR. Each sentence is divided at its entities, matching
segments attend to each other, and what they have in common becomes one similarity.
"""

from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import BeforeValidator, Field, PositiveInt
from torch import Tensor, nn

from relshot.episodes.instances import Corpus, Indices, Instance
from relshot.episodes.sampler import Episodes
from relshot.episodes.settings import CommaList
from relshot.episodes.task import Schema, Training
from relshot.methods.encoder import Encoded
from relshot.methods.marking import by_token, owners
from relshot.methods.pairs import PAIR_TOOLKIT, PairConfig, PairMethod, Pairs
from relshot.methods.pamn_start import start_as_similarity
from relshot.methods.segments import SEGMENTS, SegmentBatch, cut, divide
from relshot.methods.tensors import max_and_mean, take


class PamnConfig(PairConfig):
    segments: Annotated[Literal[1, 3, 4], BeforeValidator(int)] = 3
    shared_sides: bool = False
    lengths: Literal["dynamic", "fixed"] = "dynamic"
    length_factor: float = Field(1.5, ge=1)
    fixed_lengths: Annotated[tuple[PositiveInt, PositiveInt, PositiveInt], CommaList] = (20, 19, 12)
    width: PositiveInt = 128
    hidden: PositiveInt = 128
    attention_scale: float = Field(0.3, gt=0)
    dropout: float = Field(0.0, ge=0, lt=1)
    start: Literal["similarity", "xavier"] = "similarity"


class SegmentMatcher(nn.Module):
    """The layers that match one segment of the support sentence with that of the query."""

    def __init__(self, features: int, config: PamnConfig) -> None:
        super().__init__()
        width = config.width
        sides = range(1 if config.shared_sides else 2)  # Support takes the first, query the last.
        self.project = nn.ModuleList(nn.Linear(features, width) for _ in sides)
        self.compare = nn.ModuleList(nn.Linear(4 * width, width) for _ in sides)
        self.join = nn.Linear(4 * width, width)


class Pamn(PairMethod):
    Config = PamnConfig
    config: PamnConfig
    presets = {
        "quick": {},
        "paper": PAIR_TOOLKIT
        | {"width": 460, "hidden": 230, "attention_scale": 1.0, "dropout": 0.2, "start": "xavier"}
        | {"train_length": 56, "max_length": 120, "batch.shots": 5, "train.lr": 1e-5},
    }

    def __init__(self, config: PamnConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.dropout = nn.Dropout(config.dropout)
        self.matchers: Any = nn.ModuleList(
            SegmentMatcher(self.encoder.width, config) for _ in range(config.segments)
        )
        self.hidden = nn.Linear(config.segments * config.width, config.hidden)
        self.similarity = nn.Linear(config.hidden, 1)
        for layer in [*self.matchers.modules(), self.hidden, self.similarity]:
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)

    def forward(self, episodes: Episodes) -> Tensor:
        limits = self._limits(episodes)
        return self.map_pairs(episodes, lambda p: self._match(p, limits[p.episode])).mean(2)

    def _limits(self, episodes: Episodes) -> Indices:
        """[episodes, 2 sides, 4 spans]: the longest that a span may be."""
        if self.config.lengths == "fixed":
            fixed = self.config.fixed_lengths
            return np.broadcast_to([*fixed, sum(fixed)], (len(episodes), 2, 4))
        episodes = episodes.compact()
        marked = self.encoder.mark(episodes.instances)
        bounds = np.array([(0, len(sentence.ids)) for sentence in marked])
        spans = divide(np.array([sentence.markers for sentence in marked]), bounds)
        lengths = spans.end - spans.start
        support, query = lengths[episodes.support].mean((1, 2)), lengths[episodes.query]
        return np.ceil(self.config.length_factor * np.stack([support, query], 1)).astype(int)

    def _match(self, pairs: Pairs, limits: Indices) -> Tensor:
        """[uses]. A pair is encoded once, and matched once for each way in which it is cut."""
        encoded = self.encoder(pairs.support, pairs.query)
        starts, lengths = self._segments(encoded, pairs.pair, limits)
        cuts = np.column_stack([pairs.pair, lengths.reshape(len(lengths), -1)])
        _, distinct, cut_of_use = np.unique(cuts, axis=0, return_index=True, return_inverse=True)
        starts = starts + pairs.pair[:, None, None] * encoded.states.shape[1]
        with self.encoder.autocast():
            matched = self.match_segments(encoded.states, starts[distinct], lengths[distinct])
        similarity = self.similarity(self.hidden(matched.to(encoded.states.dtype)).tanh())
        return take(similarity[:, 0], cut_of_use.ravel())

    def match_segments(self, states: Tensor, starts: Indices, lengths: Indices) -> Tensor:
        """Match all segments of all pairs in one pass.

        Args:
            states: [rows, tokens, hidden size].
            starts: [pairs, 2 sides, segments]: offsets into the flattened tokens of `states`.
            lengths: [pairs, 2 sides, segments].

        Returns:
            [pairs, segments × width].
        """
        batch = SegmentBatch(states, starts, lengths)
        own, padded, weights = self._attend(batch)
        seen = batch.pack_other_side(weights @ padded)
        features = self.build_features(own, seen)
        layers = [matcher.compare[side] for side in (0, -1) for matcher in self.matchers]
        compared = batch.pad(batch.apply_layers(layers, features).tanh())
        pooled = torch.cat(max_and_mean(compared, batch.mask).unbind(), -1).unbind()
        joined = [matcher.join(part) for matcher, part in zip(self.matchers, pooled, strict=True)]
        return torch.cat(joined, -1).tanh()

    def build_features(self, own: Tensor, seen: Tensor) -> Tensor:
        """Return the comparison layer's input, from each token and its attention summary."""
        return torch.cat([own, seen, own - seen, own * seen], -1)

    def _attend(self, batch: SegmentBatch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the projected tokens, packed and padded, and the attention weights.

        The weights are [2 sides, segments, pairs, the other side's tokens, this side's tokens].
        Padded tokens are zeros, so attention to an empty segment yields zeros.
        """
        layers = [matcher.project[side] for side in (0, -1) for matcher in self.matchers]
        own = batch.apply_layers(layers, self.dropout(batch.tokens)).tanh()
        padded = batch.pad(own)
        support, query = padded.unbind()
        affinity = self.config.attention_scale * (query @ support.mT)
        logits = torch.stack([affinity, affinity.mT])
        logits = logits.masked_fill(~batch.mask[..., None, :], torch.finfo(logits.dtype).min)
        return own, padded, logits.softmax(-1)

    def _segments(self, encoded: Encoded, rows: Indices, limits: Indices) -> list[Indices]:
        """The starts and the lengths, each [rows, 2 sides, segments]."""
        spans = cut(divide(encoded.markers[rows], encoded.bounds[rows]), limits)
        return [array[..., SEGMENTS[self.config.segments]] for array in spans]

    @torch.no_grad()
    def attention(self, inputs: Episodes) -> list[list[list[list[float]]]]:
        """The share of the other sentence's attention that falls on each token."""
        rows = zip(inputs.support[:, :, 0], inputs.query, self._limits(inputs), strict=True)
        return [
            [
                self._attention([inputs.instances[i] for i in (first, query)], limits)
                for first in row
            ]
            for row, query, limits in rows
        ]

    def _attention(self, pair: list[Instance], limits: Indices) -> list[list[float]]:
        encoded = self.encoder(pair[:1], pair[1:])
        batch = SegmentBatch(encoded.states, *self._segments(encoded, np.zeros(1, int), limits))
        *_, weights = self._attend(batch)
        totals = (weights * batch.mask.flip(0)[..., None]).sum(-2)[batch.mask].cpu().numpy()
        received = np.bincount(batch.token_indices, totals, encoded.states.shape[1])
        parts = zip(pair, self.encoder.mark(pair), encoded.bounds[0].tolist(), strict=True)
        return [
            by_token(instance, owners(instance, marked.words), received[start:end])
            for instance, marked, (start, end) in parts
        ]

    def prepare(self, data: Training[Corpus]) -> None:
        if self.config.start == "similarity":
            start_as_similarity(self, data.examples.instances[:128])
