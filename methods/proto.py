"""Prototypical networks (Snell, Swersky and Zemel 2017).

A class is the mean of its support vectors, and the nearest class wins.
"""

from collections.abc import Sequence
from typing import ClassVar, Literal

from pydantic import Field
from torch import Tensor
from torch.nn.functional import dropout, normalize

from relshot.episodes.instances import Instance
from relshot.episodes.settings import Settings
from relshot.methods.embedding import EmbeddingMethod
from relshot.methods.episodic import TOOLKIT, EpisodicConfig


class DistanceSettings(Settings):
    distance: Literal["cosine", "euclidean", "dot"] = "cosine"
    scale: float = Field(15.0, gt=0)
    dropout: float = Field(0.0, ge=0, lt=1)


class ProtoConfig(EpisodicConfig, DistanceSettings):
    vector: Literal["means", "markers", "cls"] = "means"


class Proto(EmbeddingMethod):
    Config: ClassVar[type[Settings]] = ProtoConfig
    presets = {
        "quick": {},
        "paper": TOOLKIT
        | {"vector": "cls", "distance": "euclidean", "dropout": 0.5}
        | {"batch.ways": 10, "batch.shots": 5, "batch.queries": 50, "train.dev_every": 2000},
    }

    def embed(self, instances: Sequence[Instance]) -> Tensor:
        match self.config.vector:
            case "means":
                vectors = self.encoder(instances).means().flatten(1)
            case "markers":
                vectors = self.encoder.summarise(instances).entities.flatten(1)
            case "cls":
                vectors = self.encoder.summarise(instances).pooled
        return dropout(vectors, self.config.dropout, self.training)

    def score(self, support: Tensor, query: Tensor) -> Tensor:
        prototypes, query = support.mean(2), query[:, None]  # [episodes, ways or 1, width]
        match self.config.distance:
            case "cosine":
                cosine = (normalize(prototypes, dim=-1) * normalize(query, dim=-1)).sum(-1)
                return self.config.scale * cosine
            case "euclidean":
                return -(prototypes - query).square().sum(-1)
            case _:
                return (prototypes * query).sum(-1)
