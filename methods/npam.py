"""The nearest-pair addressing model, NPAM (Li et al.): PRGC with four changes.

Training places a triple at its nearest pair of occurrences. The matrix marks whole entities, and is
made of query-key products. Each tagger sees the other side's entities. A CRF adds to the loss.
"""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from relshot.episodes.addressing import Addressing
from relshot.episodes.instances import Indices
from relshot.episodes.task import Schema
from relshot.methods.bilstm import BiLstm
from relshot.methods.correspondence import Marks
from relshot.methods.crf import Crf
from relshot.methods.passages import Read
from relshot.methods.prgc import Prgc, PrgcConfig, Questions
from relshot.methods.tagging import tag_count
from relshot.methods.tensors import beside, take


class NpamConfig(PrgcConfig):
    addressing: Addressing | Literal["auto"] = "nearest"
    matrix: Literal["concatenation", "attention"] = "attention"
    marks: Marks = "block"
    entity_vectors: bool = True
    crf: bool = True


class Auxiliary(nn.Module):
    """A BiLSTM and a CRF over the words of one side's entities, which learn their boundaries."""

    def __init__(self, inputs: int, hidden: int, tags: int, dropout: float) -> None:
        super().__init__()
        self.lstm = BiLstm(inputs, hidden)
        self.emissions = nn.Sequential(nn.Linear(2 * hidden, tags), nn.Dropout(dropout))
        self.crf = Crf(tags)

    def forward(self, words: Tensor, rows: Indices, tags: Indices) -> Tensor:
        """Return the loss per entity word.

        Args:
            words: [passages, length, width].
            rows: [questions]: the passage of each question.
            tags: [questions, length].
        """
        has_entities = (tags > 0).any(1)
        if not has_entities.any():
            return words.new_zeros(())
        rows, tags = rows[has_entities], tags[has_entities]
        order = (tags == 0).argsort(1, kind="stable")[:, : (tags > 0).sum(1).max()]
        tags = np.take_along_axis(tags, order, 1)
        words = take(words.flatten(0, 1), rows[:, None] * words.shape[1] + order)
        emissions = self.emissions(self.lstm(words, beside(words, tags > 0))).float()
        return self.crf(emissions, tags, tags > 0)


class Npam(Prgc):
    Config = NpamConfig
    config: NpamConfig
    decoding = {"relation_threshold": 0.3, "pair_threshold": 0.5}
    presets = {
        "quick": {},
        "paper": {**Prgc.presets["paper"], **decoding, "epochs": 200, "train.patience": 10},
    }

    def __init__(self, config: NpamConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        width, hidden, tags = self.encoder.width, config.hidden, tag_count(len(schema.entities))
        sides = range(2 * config.entity_vectors)
        self.hints = nn.ModuleList(nn.Linear(width, hidden, bias=False) for _ in sides)
        self.auxiliaries = nn.ModuleList(
            Auxiliary(width, hidden // 2 or 1, tags, config.dropout) for _ in range(2 * config.crf)
        )

    def tagging_loss(self, read: Read, questions: Questions, tags: Indices) -> Tensor:
        """Both passes learn: the first without entity vectors, the second with the gold's."""
        loss = super().tagging_loss(read, questions, tags)
        if self.hints:
            hints = self._hints(read, questions, beside(read.words, tags))
            second = self.tag_logits(read, questions, hints)
            loss = (loss + self.tag_loss(read, questions, second, tags)) / 2
        for side, auxiliary in enumerate(self.auxiliaries):
            loss = loss + auxiliary(read.words, questions.rows, tags[:, side])
        return loss

    def tag(self, read: Read, questions: Questions) -> Tensor:
        """The entity vectors come from a first pass of predictions, never from the gold."""
        tags = super().tag(read, questions)
        if not self.hints:
            return tags
        second = self.tag_logits(read, questions, self._hints(read, questions, tags))
        return self.best_tags(read, questions, second)

    def _hints(self, read: Read, questions: Questions, tags: Tensor) -> Tensor:
        """For the subjects' tagger the objects' mean state, then the reverse."""
        inside = (tags > 0).to(read.words.dtype)
        words = take(read.words, questions.rows)
        subjects, objects = (inside @ words / inside.sum(2, keepdim=True).clamp(min=1)).unbind(1)
        return torch.cat([self.hints[0](objects), self.hints[1](subjects)], 1)
