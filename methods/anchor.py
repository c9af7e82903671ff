"""Anchor, our own few-shot method; docs/methods/anchor.md says what each part gave.

A prototypical network whose classes are anchored by their descriptions, and whose vectors are
centred on the episode's support set, so that what a whole domain has in common drops out.
"""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from relshot.episodes.instances import Instance
from relshot.episodes.sampler import Episodes
from relshot.methods.embedding import EmbeddingMethod
from relshot.methods.episodic import EpisodicConfig


class AnchorConfig(EpisodicConfig):
    encoder: str = "intfloat/e5-small-v2"
    scale: float = Field(15.0, gt=0)
    centring: float = Field(0.5, ge=0, le=1)
    description_shots: float = Field(1.0, ge=0)


class Anchor(EmbeddingMethod):
    Config = AnchorConfig
    config: AnchorConfig
    descriptions = True
    chosen_on = ("fewrel-semeval",)

    def embed(self, instances: Sequence[Instance]) -> Tensor:
        return normalize(self.encoder(instances).means().flatten(1), dim=-1)

    def forward(self, episodes: Episodes) -> Tensor:
        support, query = self.embed_episodes(episodes)
        if episodes.descriptions is None:
            return self.score(support, query)
        return self.score(support, query, self.embed_descriptions(episodes, self.embed))

    def score(self, support: Tensor, query: Tensor, anchors: Tensor | None = None) -> Tensor:
        centre = self.config.centring * support.mean((1, 2))[:, None]
        prototypes = (support - centre[:, None]).sum(2)
        if anchors is not None:
            anchors = anchors - self.config.centring * anchors.mean(1, keepdim=True)
            prototypes = prototypes + self.config.description_shots * anchors
        return self.config.scale * torch.cosine_similarity(prototypes, query[:, None] - centre, -1)
