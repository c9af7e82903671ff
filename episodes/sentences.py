"""Sentences to classify: the split that keeps their labels, and scoring anyone's answer file."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from relshot.episodes.conversion import in_text
from relshot.episodes.errors import BenchError
from relshot.episodes.f1 import score_labels
from relshot.episodes.files import read_text
from relshot.episodes.formats.answers import read_answers, write_answers
from relshot.episodes.formats.contents import holds_sentences
from relshot.episodes.formats.examples import read_examples
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Example, Indices, Instance
from relshot.episodes.item_sample import ItemSample
from relshot.episodes.items import blocks_by_length, content_fingerprint
from relshot.episodes.labels import SEMEVAL_LABELS, build_label_map, find_null, resolve_label
from relshot.episodes.masks import Mask, masked
from relshot.episodes.running_text import extend_hash_with_texts
from relshot.episodes.segment_lengths import segment_lengths
from relshot.episodes.sheets import LabelSheet, Sheet
from relshot.episodes.sheets.base import text_order
from relshot.episodes.task import Schema, Score, every_input

Answer = str | Mapping[str, Any]
"""A classification prediction: a label, or a mapping with a `label` and whatever else to keep."""


def as_mapping(answer: Answer) -> Mapping[str, Any]:
    return answer if isinstance(answer, Mapping) else {"label": answer}


def confidence(scores: object, label: str) -> float | None:
    """The label's score, if the answer had `scores` by label."""
    found = scores.get(label) if isinstance(scores, dict) else None
    return found if isinstance(found, int | float) else None


def located(example: Example) -> dict[str, Any]:
    """Its id and text, and its entities' characters in that."""
    text, (head, tail) = in_text(example)
    return {"id": example.id, "text": text.string, "offsets": {"head": head, "tail": tail}}


@dataclass(frozen=True)
class SentenceSplit:
    examples: Sequence[Example]
    schema: Schema
    mask: Mask = "none"
    official: bool = False
    sample: ItemSample[SentenceSplit] | None = None

    def draw_sample(self, count: int, seed: int) -> SentenceSplit:
        """Return the split of a stratified sample of `count` sentences, in file order."""
        order, blank_sheet = text_order(self.examples), self._build_full_sheet([None] * len(self))
        indices = sorted(order[i] for i in blank_sheet.draw_sample(count, seed))
        examples = [self.examples[i] for i in indices]
        return replace(self, examples=examples, sample=ItemSample(self, indices, seed))

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(content_fingerprint(self.examples), self.schema.null)

    @property
    def layout(self) -> str:
        order_hash = fingerprint([(e.id, e.digest, e.extra) for e in self.examples])
        return extend_hash_with_texts(order_hash, (e.instance for e in self.examples))

    def __len__(self) -> int:
        return len(self.examples)

    def blocks(self, size: int) -> list[Indices]:
        return blocks_by_length([len(e.instance.tokens) for e in self.examples], size)

    def inputs(self, items: Indices) -> list[Instance]:
        return [masked(self.examples[item].instance, self.mask) for item in items]

    def check(self, items: Indices, predictions: Sequence[Any]) -> None:
        for item, answer in zip(items, predictions, strict=True):
            if self._resolve_answer(answer).get("label") not in self.schema.relations:
                raise BenchError(
                    f"The method answered sentence {item} with {answer!r:.80}. It must give one "
                    "of schema.relations, or a dict with that as its `label`."
                )

    def score(self, predictions: Sequence[Answer]) -> Score:
        score = self.sheet(predictions).score()
        score.details["segment_lengths"] = segment_lengths(every_input(self))
        return score

    def sheet(self, predictions: Sequence[Answer]) -> Sheet:
        return self._sheet([self._resolve_answer(answer)["label"] for answer in predictions])

    def read_sheet(self, path: Path | None) -> Sheet:
        if not path:
            return self._sheet([None] * len(self))
        key = {example.id: str(example.relation) for example in self.examples}
        if len(key) < len(self):
            raise BenchError("The evaluated sentences share ids, so answers cannot name them.")
        return self._sheet(_read_labels(path, key, "the evaluated split", self.official)[1])

    def _resolve_answer(self, answer: Answer) -> Mapping[str, Any]:
        """Return `answer` as a mapping, with its label spelled as in the schema."""
        fields = as_mapping(answer)
        if not isinstance(label := fields.get("label"), str):
            return fields
        return {**fields, "label": resolve_label(label, self.schema.relations)}

    def _sheet(self, labels: Sequence[str | None]) -> Sheet:
        if not self.sample:
            return self._build_full_sheet(labels)
        full_split = self.sample.full_split
        labels = self.sample.scatter_predictions(labels, [None] * len(full_split))
        return self.sample.build_sheet(self.fingerprint, full_split._build_full_sheet(labels))

    def _build_full_sheet(self, labels: Sequence[str | None]) -> LabelSheet:
        null = self.schema.null
        return LabelSheet.of(self.fingerprint, self.examples, labels, null, self.official)

    def records(self, predictions: Sequence[Answer], attention: object) -> Iterator[dict[str, Any]]:
        for example, answer in zip(self.examples, predictions, strict=True):
            kept = dict(self._resolve_answer(answer))
            ours = {"id": example.id, "gold": example.relation, "predicted": kept.pop("label")}
            ours |= masked(example.instance, self.mask).as_json()
            yield ours | {key: value for key, value in kept.items() if key not in ours}

    def answers(self, predictions: Sequence[Answer]) -> Iterator[dict[str, Any]]:
        """Each prediction with the id and the tokens that it belongs to."""
        for example, answer in zip(self.examples, predictions, strict=True):
            shown = masked(example.instance, self.mask).as_json()
            yield {**located(example), **shown, **self._resolve_answer(answer)}

    def write(self, predictions: Sequence[Answer], path: Path) -> None:
        """Write an answer file for the official scorer."""
        [(name, uses)] = Counter(example.id for example in self.examples).most_common(1)
        if uses > 1:
            raise BenchError(
                f"The id {name} recurs, so answers cannot name it. Write a .csv instead."
            )
        labels = (self._resolve_answer(answer)["label"] for answer in predictions)
        write_answers(zip((example.id for example in self.examples), labels, strict=True), path)


def score_files(gold: Path, pred: Path, *, official: bool, null: str = "auto") -> Score:
    """Score `id<TAB>label` lines against a key of the same form, or a file of labelled sentences.

    The `official` task knows its labels; any other takes them from the gold.
    """
    if gold.is_dir() or holds_sentences(read_text(gold)):
        examples = read_examples(gold, by_id=True)
        key = {example.id: str(example.relation) for example in examples}
        sentences = [example.sentence for example in examples]
    else:
        key = read_answers(gold, SEMEVAL_LABELS if official else None)
        sentences = list(key)
    wanted, given = _read_labels(pred, key, gold, official)
    labels = {*wanted, *filter(None, given), *(SEMEVAL_LABELS if official else ())}
    null_label = find_null(labels, null, official=official)
    return score_labels(wanted, given, null_label, sentences, official=official)


def _read_labels(
    pred: Path, key: Mapping[str, str], gold: object, official: bool
) -> tuple[list[str], list[str | None]]:
    """The gold and the predicted label for each id of the key, spelt alike."""
    gold_map = build_label_map(key.values(), SEMEVAL_LABELS if official else ())
    known = set(SEMEVAL_LABELS if official else gold_map.values())
    for name, label in key.items():
        if gold_map[label] not in known:
            raise BenchError(
                f"{gold}, id {name}: {label!r:.80} is no SemEval label. Use --task classify."
            )
    answers = read_answers(pred, SEMEVAL_LABELS if official else None, key)
    answer_map = build_label_map(answers.values(), known)
    if known.isdisjoint(answer_map.values()):
        raise BenchError(
            f"No label of {pred}, such as {min(answers.values())!r:.80}, is among those of {gold}, "
            f"such as {min(key.values())!r:.80}. Give labels by name."
        )
    predicted = {name: answer_map[label] for name, label in answers.items()}
    return [gold_map[label] for label in key.values()], [predicted.get(name) for name in key]
