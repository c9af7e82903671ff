"""What classifiers share: the loss, and predicting a label by name."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import cross_entropy

from relshot.episodes.instances import Example, Indices, Instance
from relshot.episodes.settings import Settings
from relshot.episodes.task import Schema
from relshot.methods.backbone import token_budget
from relshot.methods.batching import in_batches
from relshot.methods.encoder import Encoder, EncoderSettings
from relshot.methods.epochs import EpochConfig, EpochMethod
from relshot.methods.marking import by_token
from relshot.methods.remembering import FrozenEncoder
from relshot.methods.tensors import beside
from relshot.methods.trainable import TrainSettings


class ClassifierConfig(EpochConfig):
    null_weight: float = Field(1.0, gt=0)


class Attended(NamedTuple):
    logits: Tensor  # [rows, labels]
    attention: Tensor  # [rows, positions]
    words: Indices  # [rows, positions]: which of the instance's tokens stands there, or below 0


class Classifier(EpochMethod):
    kinds = ("classification",)
    Config: ClassVar[type[Settings]] = ClassifierConfig

    def __init__(self, config: Any, schema: Schema) -> None:
        super().__init__(config, schema)
        self._number = {label: i for i, label in enumerate(schema.relations)}

    @abstractmethod
    def forward(self, instances: Sequence[Instance]) -> Tensor | Attended:
        """[instances, labels]: a logit for each of `schema.relations`, perhaps with attention."""

    def lengths(self, units: Sequence[Example]) -> Indices:
        return _lengths([example.instance for example in units])

    def loss(self, batch: Sequence[Example]) -> Tensor:
        output = self([example.instance for example in batch])
        logits = output.logits if isinstance(output, Attended) else output
        labels = [self._number[str(example.relation)] for example in batch]
        config, null = self.config, self.schema.null
        weights = [config.null_weight if label == null else 1.0 for label in self._number]
        return cross_entropy(logits.float(), beside(logits, labels), beside(logits, weights))

    @torch.no_grad()
    def predict(self, inputs: Sequence[Instance]) -> list[dict[str, Any]]:
        if self.training:
            self.eval()
        budget = token_budget(self.config.token_budget, self)
        return in_batches(self._answer, inputs, _lengths(inputs), budget)

    def work(self, inputs: Sequence[Instance]) -> float:
        return float(_lengths(inputs).sum())

    def _answer(self, instances: Sequence[Instance]) -> list[dict[str, Any]]:
        output, labels = self(instances), self.schema.relations
        logits = output.logits if isinstance(output, Attended) else output
        answers: list[dict[str, Any]] = [
            {
                "label": labels[scores.argmax()],
                "scores": dict(zip(labels, _kept(scores), strict=True)),
            }
            for scores in logits.softmax(1).cpu().numpy()
        ]
        if isinstance(output, Attended):
            rows = output.attention.cpu().numpy(), output.words
            for answer, instance, weights, words in zip(answers, instances, *rows, strict=True):
                answer["attention"] = by_token(instance, words, weights)
        return answers


class EncoderClassifierConfig(ClassifierConfig, EncoderSettings):
    train: TrainSettings = TrainSettings(lr=1.5e-4, warmup=60, dev_items=5000)
    epochs: float = Field(3, gt=0)
    encoder: str = "intfloat/e5-small-v2"
    train_length: int = Field(128, ge=8)
    freeze_encoder: bool = False
    head_lr_scale: float = Field(5.0, gt=0)


class EncoderClassifier(Classifier):
    """A classifier on a pretrained `encoder`."""

    Config: ClassVar[type[Settings]] = EncoderClassifierConfig

    def __init__(self, config: Any, schema: Schema) -> None:
        super().__init__(config, schema)
        self.encoder = FrozenEncoder(config) if config.freeze_encoder else Encoder(config, sides=1)

    def describe(self, inputs: Sequence[Instance]) -> dict[str, Any]:
        return {"cropped_instances": sum(marked.cropped for marked in self.encoder.mark(inputs))}


def _lengths(instances: Sequence[Instance]) -> Indices:
    """In words, with the four markers."""
    return np.array([len(instance.tokens) + 4 for instance in instances])


def _kept(values: Any) -> list[float]:
    """Digits beyond these are noise, and would treble the run's files."""
    return values.astype(float).round(6).tolist()
