"""Classification tasks: one label for each pair of entities in a sentence."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from relshot.episodes.catalogue import SEMEVAL, SEMEVAL_TEST, SEMEVAL_TRAIN
from relshot.episodes.errors import BenchError
from relshot.episodes.folders import find_splits
from relshot.episodes.formats.examples import read_labeled_examples
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Example
from relshot.episodes.items import labels_of
from relshot.episodes.labels import find_null
from relshot.episodes.masks import Mask, masked
from relshot.episodes.relabeling import normalize_labels
from relshot.episodes.running_text import extend_hash_with_texts
from relshot.episodes.sentences import SentenceSplit
from relshot.episodes.supervised import (
    LabelledSet,
    SplitSettings,
    SupervisedSettings,
    SupervisedTask,
)
from relshot.episodes.task import Kind, Schema, Training


class DataSettings(SplitSettings):
    null: str = "auto"
    mask: Mask = "none"


class TaskSettings(SupervisedSettings):
    data: DataSettings = DataSettings()


class ClassificationTask(SupervisedTask[Example]):
    kind: Kind = "classification"
    Settings = TaskSettings

    def training(self, unlabelled: bool) -> Training[Sequence[Example]]:
        data, mask = super().training(unlabelled), self.options.mask
        instances = (example.instance for example in data.examples)
        data = replace(data, fingerprint=extend_hash_with_texts(data.fingerprint, instances))
        if mask == "none":
            return data
        examples = [replace(e, instance=masked(e.instance, mask)) for e in data.examples]
        return replace(data, examples=examples, fingerprint=fingerprint(data.fingerprint, mask))

    def _make_schema(self, train: Sequence[Example], every: Sequence[Example]) -> Schema:
        labels = sorted(labels_of(train))
        if len(labels) < 2:
            raise BenchError(f"The training data of {self.data} needs at least 2 different labels.")
        null = find_null(labels_of(every), self.options.null, official=self.name == "semeval")
        return Schema(relations=tuple(labels), null=null)

    def _make_split(self, items: Sequence[Example]) -> SentenceSplit:
        return SentenceSplit(items, self.schema, self.options.mask, official=self.name == "semeval")


def semeval_set() -> LabelledSet[Example]:
    train, test = SEMEVAL.locate(SEMEVAL_TRAIN), SEMEVAL.locate(SEMEVAL_TEST)
    examples, _ = _read({"train": train.path, "test": test.path})
    return LabelledSet("semeval", examples, train.notes + test.notes, is_benchmark=True)


def users_set(data: str, train_data: str | None) -> LabelledSet[Example]:
    return LabelledSet(data, *_read(find_splits(data, train_data, {"demo": "classify_{}.txt"})))


def _read(paths: Mapping[str, Path]) -> tuple[dict[str, list[Example]], list[str]]:
    """Return the examples by split, with labels spelled as in training, and the notes."""
    examples: dict[str, list[Example]] = {}
    known: set[str] = set()
    notes: list[str] = []
    for role in filter(paths.get, ("train", "dev", "test")):
        file_examples, file_notes = read_labeled_examples(paths[role])
        examples[role] = normalize_labels(file_examples, known)
        notes += file_notes
        known |= labels_of(examples[role])
    return examples, notes
