"""Proto-ADV (Gao et al. 2019, FewRel 2.0): Proto-CNN, with encodings alike across domains.

A discriminator learns to tell training sentences from unlabelled ones of the new domain, and the
encoder learns to have each taken for the other.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import cross_entropy

from relshot.episodes.hashing import noise
from relshot.episodes.instances import Corpus, Instance
from relshot.episodes.sampler import Sample
from relshot.episodes.task import Schema, Training
from relshot.methods.proto_cnn import ProtoCnn, ProtoCnnConfig


class ProtoAdvConfig(ProtoCnnConfig):
    adversary: float = Field(1.0, ge=0)
    unlabelled: int = Field(32, ge=1)


class Mixed(NamedTuple):
    sample: Sample
    unlabelled: Sequence[Instance]


class ProtoAdv(ProtoCnn):
    Config = ProtoAdvConfig
    presets = {"quick": {}, "paper": {**ProtoCnn.presets["paper"], "unlabelled": 200}}
    uses_unlabelled = True

    def __init__(self, config: ProtoAdvConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        width = self.encoder.width
        self.discriminator = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Dropout(), nn.Linear(width, 2)
        )

    def batch(self, data: Training[Corpus], seed: int, index: int) -> Any:
        drawn = noise(seed, index, np.arange(self.config.unlabelled)) % len(data.unlabelled)
        return Mixed(super().batch(data, seed, index), [data.unlabelled[i] for i in drawn])

    def loss(self, batch: Any) -> Tensor:
        support, query = self.embed_episodes(batch.sample.episodes)
        source = support[0].flatten(0, 1)  # The other support sets may be copies of it.
        loss = self.episode_loss(self.score(support, query), batch.sample.answers)

        fixed = {name: p.detach() for name, p in self.discriminator.named_parameters()}
        for domain, vectors in enumerate([source, self.embed(batch.unlabelled)]):
            truth = torch.full([len(vectors)], domain, device=vectors.device)
            telling = cross_entropy(self.discriminator(vectors.detach()), truth)
            fooling = cross_entropy(functional_call(self.discriminator, fixed, vectors), 1 - truth)
            loss = loss + (telling + self.config.adversary * fooling) / 2
        return loss
