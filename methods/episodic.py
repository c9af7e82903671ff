"""What few-shot methods that learn share: training on episodes, and predicting."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Corpus, Indices
from relshot.episodes.sampler import Episodes, Sample, sample_batch
from relshot.episodes.settings import Settings
from relshot.episodes.task import Schema, Training
from relshot.methods.encoder import BERT_BASE, Encoder, EncoderSettings
from relshot.methods.tensors import at, beside
from relshot.methods.trainable import Trainable, TrainableConfig

TOOLKIT: dict[str, Any] = {
    "encoder": BERT_BASE,
    "encoder_dropout": 0.1,
    "freeze_embeddings": False,
    "train_length": 128,
    "marker_lr_scale": 1.0,
    # Four episodes to a step, one at a time, so that BERT-base fits on a common GPU.
    "batch.episodes": 1,
    "batch.rotate": False,
    "train.accumulate": 4,
    "train.steps": 30_000,
    "train.lr": 2e-5,
    "train.warmup": 300,
    "train.dev_every": 1000,
    "train.dev_items": 1000,
    "train.patience": 0,
    "train.save_every": 1000,
}
"""How the official FewRel toolkit trains BERT: the ground of every `paper` preset."""


class BatchSettings(Settings):
    """The arguments of `sample_batch`."""

    episodes: int = Field(1, ge=1)
    ways: int = Field(16, ge=2)
    shots: int = Field(1, ge=1)
    queries: int = Field(16, ge=1)
    rotate: bool = True


class EpisodeConfig(TrainableConfig):
    batch: BatchSettings = BatchSettings()
    none_share: float = Field(0.0, ge=0, lt=1)


class EpisodicConfig(EpisodeConfig, EncoderSettings):
    marker_lr_scale: float = Field(10.0, gt=0)


class EpisodicMethod(Trainable):
    Config: ClassVar[type[Settings]] = EpisodicConfig

    def __init__(self, config: Any, schema: Schema) -> None:
        super().__init__(config, schema)
        self.encoder = self.build_encoder()

    def build_encoder(self) -> Any:
        """Anything with the `mark` and the `batches` of an `Encoder`."""
        return Encoder(self.config, sides=1)

    @abstractmethod
    def forward(self, episodes: Episodes) -> Tensor:
        """[episodes, ways]: the score of each class."""

    def batch(self, data: Training[Corpus], seed: int, index: int) -> Sample:
        shape = self.config.batch.model_dump()
        # Ways are only a batch's size, so a corpus with fewer relations brings all that it has.
        ways = min(shape["ways"], len(data.examples.relations))
        shape |= {"ways": ways, "queries": max(1, shape["queries"] * ways // shape["ways"])}
        try:
            return sample_batch(data.examples, **shape, seed=seed, index=index)
        except BenchError as error:
            raise BenchError(f"{error} In training, batch.shots and batch.queries apply.") from None

    def loss(self, batch: Sample) -> Tensor:
        return self.episode_loss(self.compute_outputs(batch.episodes), batch.answers)

    def compute_outputs(self, episodes: Episodes) -> Tensor:
        """Return the input of `episode_loss`, with one row for each episode."""
        return self(episodes)

    def compute_merged_loss(self, batches: Sequence[Any]) -> Tensor | None:
        """An episode's outputs depend on no other episode, so only the loss sees each batch."""
        first = batches[0]
        if (
            getattr(self.loss, "__func__", None) is not EpisodicMethod.loss
            or any(isinstance(module, _BatchNorm) for module in self.modules())
            or not all(_can_concatenate(first, batch) for batch in batches)
        ):
            return None
        support = np.concatenate([batch.support for batch in batches])
        merged = Sample(first.corpus, support, np.concatenate([batch.query for batch in batches]))
        outputs = self.compute_outputs(merged.episodes).split([len(batch) for batch in batches])
        pairs = zip(outputs, batches, strict=True)
        return torch.stack([self.episode_loss(part, batch.answers) for part, batch in pairs]).mean()

    def episode_loss(self, scores: Tensor, answers: Indices) -> Tensor:
        if not self.config.none_share:
            return self.class_loss(scores, answers)
        # One level for the batch, halfway between its right scores and its best wrong ones.
        right, wrong = at(scores, answers[:, None])[:, 0], without(scores, answers).amax(1)
        level = (right + wrong).mean().detach() / 2
        return self.none_loss(
            scores, answers, lambda some: torch.cat([some, level.expand(len(some), 1)], 1)
        )

    def none_loss(
        self, outputs: Tensor, answers: Indices, with_none: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Without its right class, each query is a none-of-the-above one, at no further cost."""
        share, last = self.config.none_share, np.full_like(answers, outputs.shape[1] - 1)
        held = self.class_loss(with_none(outputs), answers)
        lacking = self.class_loss(with_none(without(outputs, answers)), last)
        return (1 - share) * held + share * lacking

    def class_loss(self, scores: Tensor, answers: Indices) -> Tensor:
        return torch.nn.functional.cross_entropy(scores, beside(scores, answers))

    def learning_rate(self, name: str) -> float:
        scale: float = self.config.marker_lr_scale if name == "encoder.markers" else 1
        return scale * super().learning_rate(name)

    @torch.no_grad()
    def predict(self, inputs: Episodes) -> Tensor:
        if self.training:
            self.eval()
        return self.forward(inputs)

    def describe(self, inputs: Episodes) -> dict[str, Any]:
        marked = self.encoder.mark(inputs.compact().instances)
        return {"cropped_instances": sum(sentence.cropped for sentence in marked)}


def _can_concatenate(first: Any, other: Any) -> bool:
    return (
        type(other) is Sample
        and other.corpus is first.corpus
        and other.support.shape[1:] == first.support.shape[1:]
    )


def without(outputs: Tensor, answers: Indices) -> Tensor:
    """[episodes, ways − 1, ...]"""
    others = np.arange(outputs.shape[1] - 1)
    return at(outputs, others + (others >= answers[:, None]))
