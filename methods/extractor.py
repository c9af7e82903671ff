"""What joint extraction methods share: passages, addressing, and thresholds chosen on dev."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import islice, product
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from relshot.episodes.addressing import Addressing, address
from relshot.episodes.documents import Document, Text
from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Indices
from relshot.episodes.settings import Incidental, Settings
from relshot.episodes.task import Schema, Task, every_input
from relshot.episodes.text import is_chinese
from relshot.episodes.texts import Found
from relshot.methods.backbone import MINILM, BackboneSettings, token_budget
from relshot.methods.batching import in_batches
from relshot.methods.epochs import BatchSettings, EpochConfig, EpochMethod
from relshot.methods.findings import Findings, as_prediction, gold_findings, merge
from relshot.methods.passages import Passage, Reader
from relshot.methods.trainable import TrainSettings

Threshold = Annotated[Annotated[float, Field(gt=0, lt=1)] | Literal["auto", "dev"], Incidental]
GRID = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)

_CHINESE = "google-bert/bert-base-chinese"
_ENCODERS: dict[tuple[str, bool], dict[str, Any]] = {
    ("small", False): {"encoder": MINILM},
    ("small", True): {"encoder": _CHINESE, "encoder_layers": 3},
    ("base", False): {"encoder": "google-bert/bert-base-cased"},
    ("base", True): {"encoder": _CHINESE},
}
_MOST_EPOCHS = 14

PAPERS: dict[str, Any] = {
    "encoder_size": "base",
    "encoder_dropout": 0.1,
    "freeze_embeddings": False,
    "max_length": 510,
    "epoch_limit": 0,
    "batch.by_length": False,
    "loss_per": "decision",
    "train.lr": 5e-5,
    "train.save_every": 1000,
}
"""What the `paper` presets have in common."""


def in_chinese(task: Task[Any, Any, Any]) -> bool:
    documents = task.training(False).examples[:500]
    return is_chinese(document.text.string[:1000] for document in documents)


class Share(NamedTuple):
    document: Document
    passages: slice


class ExtractorConfig(EpochConfig, BackboneSettings):
    """docs/extraction.md describes each setting."""

    train: TrainSettings = TrainSettings(
        lr=2e-4, warmup=100, dev_items=5000, patience=0, save_every=200
    )
    encoder: str = ""
    encoder_size: Literal["small", "base"] = "small"
    max_length: int = Field(256, ge=8)
    epochs: float = Field(0, ge=0)
    word_budget: int = Field(600_000, ge=1)
    batch: BatchSettings = BatchSettings(size=8, by_length=True)
    head_lr_scale: float = Field(10.0, gt=0)
    addressing: Addressing | Literal["auto"] = "auto"
    loss_per: Literal["positive", "decision"] = "positive"
    dropout: float = Field(0.1, ge=0, lt=1)


class Extractor(EpochMethod):
    kinds = ("extraction",)
    Config: ClassVar[type[Settings]] = ExtractorConfig
    block_size = 200
    decoding: ClassVar[Mapping[str, float]] = {}
    """The settings that are thresholds, each with the value that selects checkpoints."""
    sweep: Tensor

    def __init__(self, config: Any, schema: Schema) -> None:
        super().__init__(config, schema)
        self.encoder = Reader(config)
        self._learnt: dict[int, tuple[list[Passage], list[Findings]]] = {}
        # The dev score for every combination of thresholds in GRID; below 0 until it is known.
        self.register_buffer("sweep", torch.full([len(GRID)] * len(self.decoding), -1.0))

    @abstractmethod
    def passage_loss(self, passages: Sequence[Passage], gold: Sequence[Findings]) -> Tensor: ...

    @abstractmethod
    def find(self, passages: Sequence[Passage], least: Sequence[float]) -> list[Findings]:
        """What each passage holds. Links that score below `least` may be left out."""

    def decode_labels(self, passage: Passage, gold: Findings) -> Findings:
        """What `find` would give if the model reproduced its training targets exactly."""
        return Findings(gold.entities, dict.fromkeys(gold.links, (1.0,) * len(self.decoding)))

    @classmethod
    def suited(cls, config: Any, task: Task[Any, Any, Any]) -> dict[str, Any]:
        documents = task.training(False).examples
        suited: dict[str, Any] = {}
        if not config.encoder:
            suited |= _ENCODERS[config.encoder_size, in_chinese(task)]
        positioned = all(document.positioned for document in documents)
        if config.addressing == "auto":
            suited["addressing"] = "labelled" if positioned else "nearest"
        elif config.addressing == "labelled" and not positioned:
            raise BenchError(f"{task.data} has no labelled positions. Use addressing=nearest.")
        if not config.epochs:
            units = cls.units(config, documents)[: config.epoch_limit or None]
            words = sum(min(len(unit.document.text.words), config.max_length) for unit in units)
            epochs = round(config.word_budget / max(words, 1), 1)
            suited["epochs"] = min(max(epochs, 0.1), _MOST_EPOCHS)
        held_out = task.defaults.get("train.select") != "last"
        for name, papers in cls.decoding.items():
            if getattr(config, name) == "auto":
                suited[name] = "dev" if held_out else papers
            elif getattr(config, name) == "dev" and not held_out:
                raise BenchError(
                    f"The dev data is trained on or reported, so it cannot set {name}."
                )
        return suited | super().suited(config.updated(suited), task)

    @classmethod
    def units(cls, config: Any, examples: Sequence[Document]) -> list[Share]:
        """A long text is several units, of about a passage each, so that a step stays small."""
        shares = []
        for document in examples:
            words = len(document.text.words)
            count = 1 if words <= config.max_length else 2 * words // config.max_length - 1
            shares += [Share(document, slice(i, None, count)) for i in range(count)]
        return shares

    def lengths(self, units: Sequence[Share]) -> Indices:
        return np.array([len(share.document.text.words) for share in units])

    def loss(self, batch: Sequence[Share]) -> Tensor:
        self.sweep.fill_(-1)  # One that came with `train.start` is of other weights.
        passages, gold = [], []
        for document, part in batch:
            if document.digest not in self._learnt:
                self._learnt[document.digest] = self._targets(document)
            passages += self._learnt[document.digest][0][part]
            gold += self._learnt[document.digest][1][part]
        if not passages:  # Texts without words.
            return self.sweep.new_zeros((), requires_grad=True)
        return self.passage_loss(passages, gold)

    def average(self, losses: Tensor, positives: Tensor | int) -> Tensor:
        """Per positive, a loss keeps its weight however many easy negatives there are."""
        per_positive = self.config.loss_per == "positive"
        count = torch.as_tensor(positives if per_positive else losses.numel())
        return losses.sum() / count.clamp(min=1)

    def binary_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = binary_cross_entropy_with_logits(logits.float(), targets, reduction="none")
        return self.average(losses, targets.sum())

    def predict(self, inputs: Sequence[Text]) -> list[Found]:
        thresholds = self.thresholds()
        found = self._findings(inputs, list(thresholds.values()))
        return self._predictions(inputs, found, thresholds)

    def calibrate(self, dev: Any) -> None:
        """Score every combination of thresholds, from one pass of the model."""
        texts = every_input(dev)
        found = self._findings(texts, [GRID[0]] * len(self.decoding))
        values = [
            dev.value(self._predictions(texts, found, dict(zip(self.decoding, at, strict=True))))
            for at in product(GRID, repeat=len(self.decoding))
        ]
        self.sweep.copy_(torch.tensor(values).view_as(self.sweep))

    def thresholds(self) -> dict[str, float]:
        """Those of the settings, with the best on dev for "dev". Training is blind to them."""
        given = {k: v for k in self.decoding if isinstance(v := getattr(self.config, k), float)}
        if self.sweep.min() < 0:
            return dict(self.decoding) | ({} if self.config.train.steps else given)
        grid, sweep = np.array(GRID), self.sweep.cpu().numpy()
        choices = [
            [np.abs(grid - given[name]).argmin()] if name in given else range(len(grid))
            for name in self.decoding
        ]
        # Of equals, the nearest to one half.
        best = max(product(*choices), key=lambda at: (sweep[at], -abs(grid[[*at]] - 0.5).sum()))
        return {name: GRID[i] for name, i in zip(self.decoding, best, strict=True)} | given

    def describe(self, inputs: Sequence[Text]) -> dict[str, Any]:
        windowed = sum(len(self.encoder.passages(text)) > 1 for text in inputs)
        swept = {"dev_by_threshold": self.sweep} if self.sweep.min() >= 0 else {}
        return {"windowed_texts": windowed, **self.thresholds(), **swept}

    def work(self, inputs: Sequence[Text]) -> float:
        return float(sum(len(text.words) + 2 for text in inputs))

    def ceiling(self, documents: Sequence[Document]) -> list[Found]:
        """The predictions of a model that has learnt the targets of these documents perfectly."""
        found = []
        for passages, gold in map(self._targets, documents):
            decoded = [self.decode_labels(*pair) for pair in zip(passages, gold, strict=True)]
            found.append(merge(passages, decoded))
        return self._predictions([document.text for document in documents], found, self.decoding)

    def _targets(self, document: Document) -> tuple[list[Passage], list[Findings]]:
        passages = self.encoder.passages(document.text)
        how: Addressing = "labelled" if self.config.addressing == "auto" else self.config.addressing
        return passages, gold_findings(address(document, how), passages, self.schema)

    @torch.no_grad()
    def _findings(self, texts: Sequence[Text], least: Sequence[float]) -> list[Findings]:
        if self.training:
            self.eval()
        by_text = [self.encoder.passages(text) for text in texts]
        passages = [passage for of_text in by_text for passage in of_text]
        lengths = np.array([len(passage.pieces) + 2 for passage in passages])
        budget = token_budget(self.config.token_budget, self)
        found = iter(in_batches(lambda some: self.find(some, least), passages, lengths, budget))
        return [merge(of_text, list(islice(found, len(of_text)))) for of_text in by_text]

    def _predictions(
        self, texts: Sequence[Text], found: Sequence[Findings], thresholds: Mapping[str, float]
    ) -> list[Found]:
        pairs = zip(texts, found, strict=True)
        return [as_prediction(text, findings, thresholds, self.schema) for text, findings in pairs]
