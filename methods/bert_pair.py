"""BERT-PAIR (Gao et al. 2019, FewRel 2.0).

The encoder reads a support sentence and the query as one sequence, and says whether their
relations are different or the same. A class scores the mean "same" of its pairs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from relshot.episodes.instances import Indices, Instance
from relshot.episodes.sampler import Episodes
from relshot.episodes.task import Schema
from relshot.methods.pairs import PAIR_TOOLKIT, PairConfig, PairMethod


class BertPairConfig(PairConfig):
    train_none: bool = False


class BertPair(PairMethod):
    Config = BertPairConfig
    config: BertPairConfig
    presets = {
        "quick": {"train.steps": 1700, "train.dev_every": 850},
        "paper": PAIR_TOOLKIT | {"train_none": True},
    }

    def __init__(self, config: BertPairConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        self.classifier = nn.Sequential(
            nn.Dropout(config.encoder_dropout), nn.Linear(self.encoder.width, 2)
        )

    def score_pairs(self, support: Sequence[Instance], query: Sequence[Instance]) -> Tensor:
        """[pairs, 2]: different, same."""
        return self.classifier(self.encoder.summarise(support, query).pooled)

    def compute_outputs(self, episodes: Episodes) -> Tensor:
        """[episodes, ways, 2]: different, same."""
        return super().forward(episodes)

    def forward(self, episodes: Episodes) -> Tensor:
        logits = self.compute_outputs(episodes)
        return with_none(logits) if episodes.none else logits[..., 1]

    def episode_loss(self, scores: Tensor, answers: Indices) -> Tensor:
        if self.config.none_share:
            return self.none_loss(scores, answers, with_none)
        class_scores = with_none(scores) if self.config.train_none else scores[..., 1]
        return self.class_loss(class_scores, answers)

    @classmethod
    def suited(cls, config: Any, task: Any) -> dict[str, Any]:
        return {"none_share": 0.5} if task.shape.none else {}

    @classmethod
    def answers_none(cls, config: Any) -> bool:
        """Its own rule works only if training has met such queries."""
        return config.none_share > 0


def with_none(logits: Tensor) -> Tensor:
    """[episodes, ways + 1]. None-of-the-above scores the least different class."""
    different, same = logits.unbind(-1)
    return torch.cat([same, different.amin(1, keepdim=True)], 1)
