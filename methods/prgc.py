"""PRGC (Zheng et al. 2021).

Predict which relations a text holds. For each, tag its subjects and its objects. Keep the pairs
that a word-by-word correspondence matrix accepts.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from relshot.episodes.addressing import Addressing
from relshot.episodes.instances import Indices
from relshot.episodes.task import Schema, Task
from relshot.methods.candidates import MAX_LINKS, RARE, best_of_rows, crossed
from relshot.methods.correspondence import Marks, Matrix, matrix_targets, pair_scores
from relshot.methods.epochs import BatchSettings
from relshot.methods.extractor import PAPERS, Extractor, ExtractorConfig, Threshold, in_chinese
from relshot.methods.findings import Entity, Findings, Link
from relshot.methods.passages import Passage, Read
from relshot.methods.tagging import from_tags, tag_count, to_tags
from relshot.methods.tensors import beside, take
from relshot.methods.trainable import TrainSettings

MAX_RELATIONS = 20
"""The most relation types for which one passage is tagged."""
_CHINESE = {"word_budget": 1_000_000, "batch.size": 8, "outside_weight": 0.15, "rotary": True}


class PrgcConfig(ExtractorConfig):
    train: TrainSettings = TrainSettings(
        lr=3e-4, warmup=100, dev_items=5000, patience=0, save_every=200
    )
    batch: BatchSettings = BatchSettings(size=16, by_length=True)
    addressing: Addressing | Literal["auto"] = "first"
    matrix: Literal["concatenation", "attention"] = "concatenation"
    rotary: bool = False
    marks: Marks = "first"
    hidden: int = Field(128, ge=1)
    negative_relations: int = Field(1, ge=0)
    outside_weight: float = Field(1.0, gt=0)
    matrix_dropout: float = Field(0.0, ge=0, lt=1)
    relation_threshold: Threshold = "auto"
    pair_threshold: Threshold = "auto"


class Questions(NamedTuple):
    """The relations to tag, each with the row of its passage."""

    rows: Indices
    types: Indices


class Prgc(Extractor):
    Config: ClassVar[type[PrgcConfig]] = PrgcConfig
    decoding = {"relation_threshold": 0.5, "pair_threshold": 0.5}
    presets = {
        "quick": {},
        "paper": PAPERS
        | decoding
        | {"epochs": 100, "batch.size": 6, "head_lr_scale": 20.0, "warmup_share": 0.1}
        | {"dropout": 0.3, "matrix_dropout": 0.3, "hidden": 768, "negative_relations": 0}
        | {"train.clip": 2.0},
    }

    def __init__(self, config: PrgcConfig, schema: Schema) -> None:
        super().__init__(config, schema)
        width, hidden, tags = self.encoder.width, config.hidden, tag_count(len(schema.entities))
        self.relations = nn.Linear(width, len(schema.relations))
        nn.init.constant_(self.relations.bias, RARE)
        # Each side's ReLU layer over [word; relation] is a sum, so a word is projected only once.
        self.word = nn.Linear(width, 2 * hidden)
        self.relation = nn.Embedding(len(schema.relations), 2 * hidden)
        self.taggers = nn.ModuleList(nn.Linear(hidden, tags) for _ in range(2))
        self.matrix = Matrix(width, hidden, config.matrix, config.matrix_dropout, config.rotary)

    @classmethod
    def preset(cls, name: str, task: Task[Any, Any, Any]) -> Mapping[str, Any]:
        """A Chinese word is one character, so texts are long, and tags and pairs are sparse."""
        longer = name == "quick" and in_chinese(task)
        return {**super().preset(name, task), **(_CHINESE if longer else {})}

    def passage_loss(self, passages: Sequence[Passage], gold: Sequence[Findings]) -> Tensor:
        read, gold = self.encoder(passages, "mean"), list(map(self._directed, gold))
        length = read.mask.shape[1]
        held = np.zeros((len(gold), len(self.schema.relations)), np.float32)
        for row, found in enumerate(gold):
            held[row, [link.type for link in found.links]] = 1
        logits = self._relation_logits(read)
        questions = self._training_questions(held, logits)
        tags = _gold_tags(gold, questions, length)
        cells = np.flatnonzero(read.mask[:, :, None] & read.mask[:, None])
        marked = matrix_targets(gold, length, self.config.marks).ravel()[cells]
        return (
            self.binary_loss(logits, beside(logits, held))
            + self.binary_loss(take(self.matrix(read.words).ravel(), cells), beside(logits, marked))
            + self.tagging_loss(read, questions, tags)
        )

    def tagging_loss(self, read: Read, questions: Questions, tags: Indices) -> Tensor:
        """`tags` are [questions, 2, words]: of the subjects, and of the objects."""
        return self.tag_loss(read, questions, self.tag_logits(read, questions), tags)

    def tag(self, read: Read, questions: Questions) -> Tensor:
        """[questions, 2, words]"""
        return self.best_tags(read, questions, self.tag_logits(read, questions))

    def tag_logits(self, read: Read, questions: Questions, hints: Tensor | None = None) -> Tensor:
        """[questions, 2, words, tags]. `hints` [questions, 2 × hidden] add to the ReLU's input."""
        asked = take(self.relation.weight, questions.types) + (0 if hints is None else hints)
        hidden = (take(self.word(read.words), questions.rows) + asked[:, None]).relu()
        sides = zip(self.taggers, self.drop(hidden, self.config.dropout).chunk(2, -1), strict=True)
        return torch.stack([tagger(side) for tagger, side in sides], 1)

    def tag_loss(self, read: Read, questions: Questions, logits: Tensor, tags: Indices) -> Tensor:
        real = np.flatnonzero(read.mask[questions.rows, None].repeat(2, 1))
        logits, tags = take(logits.flatten(0, 2), real), tags.ravel()[real]
        losses = cross_entropy(logits.float(), beside(logits, tags), reduction="none")
        weights = np.where(tags > 0, 1, self.config.outside_weight).astype(np.float32)
        return self.average(beside(losses, weights) * losses, int((tags > 0).sum()))

    def best_tags(self, read: Read, questions: Questions, logits: Tensor) -> Tensor:
        return logits.argmax(-1) * beside(logits, read.mask[questions.rows, None])

    def find(self, passages: Sequence[Passage], least: Sequence[float]) -> list[Findings]:
        read = self.encoder(passages, "mean")
        chances = self._relation_logits(read).sigmoid().cpu().numpy()
        rows, types = np.nonzero(chances >= least[0])
        kept = best_of_rows(rows, chances[rows, types], MAX_RELATIONS)
        questions = Questions(rows[kept], types[kept])
        tags = self.tag(read, questions).cpu().numpy()
        cells = partial(self.matrix.chances, read.words)
        return self._decode(chances, questions, tags, cells, least[1])

    def decode_labels(self, passage: Passage, gold: Findings) -> Findings:
        gold, length = self._directed(gold), len(passage.sizes)
        types = np.array(sorted({link.type for link in gold.links}), np.int64)
        questions = Questions(0 * types, types)
        marked = matrix_targets([gold], length, self.config.marks)
        tags, sure = _gold_tags([gold], questions, length), np.ones((1, len(self.schema.relations)))
        return self._decode(sure, questions, tags, lambda *cells: marked[cells], 0.5)[0]

    def _decode(
        self,
        chances: Any,
        questions: Questions,
        tags: Indices,
        cells: Callable[[Indices, Indices, Indices], Any],
        least: float,
    ) -> list[Findings]:
        subjects, objects = from_tags(tags[:, 0]), from_tags(tags[:, 1])
        a, b = crossed(subjects[:, 0], objects[:, 0])
        subjects, objects = subjects[a], objects[b]
        rows, types = (column[subjects[:, 0]] for column in questions)
        scores = pair_scores(rows, subjects[:, 1:3], objects[:, 1:3], self.config.marks, cells)
        kept = np.flatnonzero(scores >= least)
        links: list[dict[Link, tuple[float, ...]]] = [{} for _ in chances]
        for i in kept[best_of_rows(rows[kept], scores[kept], MAX_LINKS)]:
            head, tail = Entity(*subjects[i, 1:].tolist()), Entity(*objects[i, 1:].tolist())
            chance = float(chances[rows[i], types[i]])
            links[rows[i]][Link(head, int(types[i]), tail)] = chance, float(scores[i])
        return [Findings({}, of_row) for of_row in links]

    def _relation_logits(self, read: Read) -> Tensor:
        mask = beside(read.words, read.mask)[..., None]
        mean = (read.words * mask).sum(1) / mask.sum(1)
        return self.relations(self.drop(mean, self.config.dropout))

    def _training_questions(self, held: Any, logits: Tensor) -> Questions:
        """The relations that a passage holds, and those others that the model takes it to hold."""
        asked = held.copy()
        if self.config.negative_relations:
            rows, types = np.nonzero(held == 0)
            scores = logits.detach().float().cpu().numpy()[rows, types]
            rivals = best_of_rows(rows, scores, self.config.negative_relations)
            asked[rows[rivals], types[rivals]] = 1
        return Questions(*np.nonzero(asked))

    def _directed(self, gold: Findings) -> Findings:
        return Findings(gold.entities, {link.directed(self.schema): () for link in gold.links})


def _gold_tags(gold: Sequence[Findings], questions: Questions, length: int) -> Indices:
    tags = np.zeros((len(questions.rows), 2, length), np.int64)
    for sides, row, type in zip(tags, *questions, strict=True):
        links = [link for link in gold[row].links if link.type == type]
        sides[0] = to_tags((link.head for link in links), length)
        sides[1] = to_tags((link.tail for link in links), length)
    return tags
