"""The word-by-word matrix that says which subjects go with which objects."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from relshot.episodes.instances import Indices
from relshot.methods.candidates import RARE, crossed, ranges
from relshot.methods.findings import Findings
from relshot.methods.tensors import beside

Marks = Literal["first", "block"]
_CHUNK = 16_384  # Cells whose vectors exist at once, in prediction.
_LARGEST = 2**25  # Numbers in the hidden layer that exist at once, in training.


class Matrix(nn.Module):
    """A cell's logit: a ReLU layer on its two words side by side, or their scaled product."""

    def __init__(self, inputs: int, hidden: int, kind: str, dropout: float, rotary: bool) -> None:
        super().__init__()
        self.rotary = rotary
        self.subject, self.object = nn.Linear(inputs, hidden), nn.Linear(inputs, hidden)
        layers = nn.ReLU(), nn.Dropout(dropout), nn.Linear(hidden, 1, bias=False)
        self.joint = nn.Sequential(*layers) if kind == "concatenation" else None
        self.bias = nn.Parameter(torch.tensor(RARE))

    def forward(self, words: Tensor) -> Tensor:
        """[rows, subject words, object words]"""
        subjects, objects = self._sides(words)
        if self.joint:
            parts = subjects[:, :, None].split(max(1, _LARGEST // objects.numel()), 1)
            # A large matrix's hidden layer is made part by part, and again for the gradient.
            logits = (
                partial(checkpoint, self._logits, use_reentrant=False)
                if parts[1:]
                else self._logits
            )
            return torch.cat([logits(part, objects[:, None]) for part in parts], 1)
        return subjects @ objects.mT / subjects.shape[-1] ** 0.5 + self.bias

    def chances(self, words: Tensor, rows: Indices, i: Indices, j: Indices) -> Any:
        """The probabilities of these cells alone."""
        subjects, objects = (side.flatten(0, 1) for side in self._sides(words))
        length = words.shape[1]
        cells, place = np.unique((rows * length + i) * length + j, return_inverse=True)
        ends = np.stack([cells // length, cells // length**2 * length + cells % length])
        parts = beside(words, ends).split(_CHUNK, 1)
        logits = torch.cat([self._logits(subjects[a], objects[b]) for a, b in parts])
        return logits.sigmoid().cpu().numpy()[place]

    def _sides(self, words: Tensor) -> list[Tensor]:
        sides = [self.subject(words), self.object(words)]
        return list(map(_rotated, sides)) if self.rotary and not self.joint else sides

    def _logits(self, subjects: Tensor, objects: Tensor) -> Tensor:
        if self.joint:
            return self.joint(subjects + objects)[..., 0] + self.bias
        return (subjects * objects).sum(-1) / subjects.shape[-1] ** 0.5 + self.bias


def _rotated(vectors: Tensor) -> Tensor:
    """Rotary positions (Su et al. 2021): a product of two vectors then knows their distance."""
    half = vectors.shape[2] // 2
    place, number = (torch.arange(n, device=vectors.device) for n in (vectors.shape[1], half))
    angles = place[:, None] * 10_000 ** (-number / half)
    cos, sin, (x, y, odd) = angles.cos(), angles.sin(), vectors.tensor_split([half, 2 * half], 2)
    return torch.cat([x * cos - y * sin, x * sin + y * cos, odd], 2).to(vectors.dtype)


def matrix_targets(gold: Sequence[Findings], length: int, marks: Marks) -> Any:
    """[rows, words, words]: each related pair's first words, or all of their words."""
    targets = np.zeros((len(gold), length, length), np.float32)
    for target, held in zip(targets, gold, strict=True):
        for head, _, tail in held.links:
            ends = (head.end, tail.end) if marks == "block" else (head.start + 1, tail.start + 1)
            target[head.start : ends[0], tail.start : ends[1]] = 1
    return targets


def pair_scores(
    rows: Indices,
    subjects: Indices,
    objects: Indices,
    marks: Marks,
    chances: Callable[[Indices, Indices, Indices], Any],
) -> Any:
    """The mean of each pair's cells. `subjects` and `objects` are [pairs, 2]: start and end."""

    def words(spans: Indices) -> tuple[Indices, Indices]:
        sizes = spans[:, 1] - spans[:, 0] if marks == "block" else np.ones(len(spans), np.int64)
        return ranges(spans[:, 0], sizes)

    (of_subject, i), (of_object, j) = words(subjects), words(objects)
    a, b = crossed(of_subject, of_object)
    pair = of_subject[a]
    totals = np.bincount(pair, chances(rows[pair], i[a], j[b]), len(rows))
    return totals / np.bincount(pair, minlength=len(rows))
