"""Prototypes with relation descriptions (Liu et al. 2022, SimpleFSRE).

A relation's name and description go through the sentences' encoder. Their [CLS] and their mean
state, side by side, are added to the class's prototype.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Instance
from relshot.episodes.sampler import Episodes
from relshot.methods.episodic import TOOLKIT
from relshot.methods.proto import Proto, ProtoConfig


class ProtoDescConfig(ProtoConfig):
    vector: Literal["markers"] = "markers"


class ProtoDesc(Proto):
    Config = ProtoDescConfig
    descriptions = True
    presets = {
        "quick": {},
        "paper": TOOLKIT
        | {"distance": "dot", "batch.ways": 5, "batch.queries": 5, "train.lr": 1e-5},
    }

    def forward(self, episodes: Episodes) -> Tensor:
        support, query = self.embed_episodes(episodes)
        relations = self.embed_descriptions(episodes, self.embed_relations)
        return self.score(support + relations[:, :, None], query)

    def embed_relations(self, descriptions: Sequence[Instance]) -> Tensor:
        encoded = self.encoder(descriptions)
        return torch.cat([encoded.states[:, 0], encoded.means()[:, 0, 2]], -1)

    @classmethod
    def suited(cls, config: Any, task: Any) -> dict[str, Any]:
        if not task.settings["data.descriptions"]:
            raise BenchError("Without data.descriptions, this method is proto with vector=markers.")
        return {}
