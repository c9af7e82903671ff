"""BiLSTM-Attention (after Zhou et al. 2016), with entity markers and position embeddings.

A BiLSTM reads word vectors. Attention, vᵀ tanh(Wh + b), pools its states for a linear layer.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from pydantic import Field
from torch import nn

from relshot.episodes.instances import Example, Instance
from relshot.episodes.task import Schema, Task, Training
from relshot.methods.bilstm import BiLstm
from relshot.methods.classifier import (
    Attended,
    Classifier,
    ClassifierConfig,
)
from relshot.methods.epochs import BatchSettings
from relshot.methods.trainable import TrainSettings
from relshot.methods.words import GLOVE, WordInputs, WordSettings, unused_encoder, vector_resources


class BiLstmAttentionConfig(ClassifierConfig, WordSettings):
    train: TrainSettings = TrainSettings(
        lr=2e-3, warmup=100, clip=5, dev_items=5000, patience=0, save_every=500
    )
    epochs: float = Field(30, gt=0)
    batch: BatchSettings = BatchSettings(by_length=True)
    hidden: int = Field(100, ge=1)
    scorer: Literal["tanh", "linear"] = "tanh"
    mask: bool = True
    input_dropout: float = Field(0.5, ge=0, lt=1)
    lstm_dropout: float = Field(0.5, ge=0, lt=1)
    dropout: float = Field(0.3, ge=0, lt=1)


class BiLstmAttention(Classifier):
    Config = BiLstmAttentionConfig
    config: BiLstmAttentionConfig
    presets = {
        "quick": {},
        "paper": {
            "vectors": GLOVE,
            "tuned_words": 25_000,
            "epochs": 30,
            "epoch_limit": 0,
            "train.lr": 1e-3,
            "train.warmup": 0,
            "train.decay": "none",
            "train.weight_decay": 0.0,
            "train.patience": 5,
        },
    }

    def __init__(self, config: BiLstmAttentionConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        width = 2 * config.hidden
        self.words = WordInputs(config)
        self.lstm = BiLstm(self.words.width, config.hidden)
        inner = [nn.Linear(width, width), nn.Tanh()] if config.scorer == "tanh" else []
        self.scorer = nn.Sequential(*inner, nn.Linear(width, 1, bias=False))
        self.output = nn.Linear(width, len(schema.relations))

    def forward(self, instances: Sequence[Instance]) -> Attended:
        config = self.config
        # Unmasked padding has a fixed length, or a prediction would depend on its batch mates.
        words = self.words(instances, 0 if config.mask else config.max_words)
        mask = words.mask if config.mask else torch.ones_like(words.mask)
        states = self.lstm(self.drop(words.vectors, config.input_dropout), mask)
        states = self.drop(states, config.lstm_dropout)  # [rows, positions, 2 × hidden]
        attention = self.scorer(states)[..., 0].masked_fill(~mask, -torch.inf).softmax(1)
        sentence = (attention[..., None] * states).sum(1)
        return Attended(self.output(self.drop(sentence, config.dropout)), attention, words.owners)

    @classmethod
    def suited(cls, config: Any, task: Task[Any, Any, Any]) -> dict[str, Any]:
        return super().suited(config, task) | unused_encoder(config)

    @classmethod
    def resources(cls, config: Any) -> dict[str, str]:
        return vector_resources(config)

    def prepare(self, data: Training[Sequence[Example]]) -> None:
        self.words.prepare(example.instance for example in data.examples)

    def describe(self, inputs: Sequence[Instance]) -> dict[str, Any]:
        cropped = sum(self.words.mark(instance).cropped for instance in inputs)
        return {"cropped_instances": cropped} | self.words.describe(inputs)
