"""Extraction tasks: from a raw text to its entities and their relations."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from relshot.episodes.documents import UNTYPED, Document, Relation, count_absent_triples, ends_of
from relshot.episodes.errors import unknown
from relshot.episodes.items import labels_of
from relshot.episodes.labels import resolve_label
from relshot.episodes.matching import Metric
from relshot.episodes.settings import CommaList
from relshot.episodes.supervised import (
    LabelledSet,
    SplitSettings,
    SupervisedSettings,
    SupervisedTask,
)
from relshot.episodes.task import Kind, Schema, Training
from relshot.episodes.texts import DocumentSplit, fitting_metric


class DataSettings(SplitSettings):
    metric: Metric | None = None
    null: str = "auto"
    symmetric: Annotated[tuple[str, ...], CommaList] = ()


class TaskSettings(SupervisedSettings):
    data: DataSettings = DataSettings()


class ExtractionTask(SupervisedTask[Document]):
    kind: Kind = "extraction"
    Settings = TaskSettings

    def _divide(
        self, given: LabelledSet[Document]
    ) -> tuple[list[Document], list[Document], list[Document]]:
        """Triple F1 knows no entity types, so under it a method is not given any."""
        every = [document for documents in given.items.values() for document in documents]
        self._metric = fitting_metric(self.options.metric, every, self.data)
        if self._metric == "triple_f1":
            untyped = {role: list(map(_untyped, items)) for role, items in given.items.items()}
            given = replace(given, items=untyped)
        return super()._divide(given)

    def training(self, unlabelled: bool) -> Training[Sequence[Document]]:
        """A triple can be learnt only where its text holds both of its entities."""
        training = super().training(unlabelled)
        count = count_absent_triples(training.examples, f"the training data of {self.data}")
        notes = [f"{count:,} training triples are not in their text"] if count else []
        return replace(training, notes=[*training.notes, *notes])

    def _make_schema(self, train: Sequence[Document], every: Sequence[Document]) -> Schema:
        types = {entity.type for document in train for entity in document.entities}
        return Schema(
            relations=tuple(sorted(labels_of(train))),
            entities=tuple(sorted(types or {UNTYPED})),
            symmetric=resolve_symmetric(self.options.symmetric, every),
        )

    def _make_split(self, items: Sequence[Document]) -> DocumentSplit:
        return DocumentSplit(items, self.schema, self._metric, self.options.null)


def resolve_symmetric(names: Sequence[str], documents: Sequence[Document]) -> tuple[str, ...]:
    """Return `names` as `documents` spell them. Raises a `BenchError` for an unknown one."""
    labels = labels_of(documents)
    resolved = {resolve_label(name, labels) for name in names}
    if unknown_names := resolved - labels:
        raise unknown("relation for data.symmetric", min(unknown_names), labels)
    return tuple(sorted(resolved))


def _untyped(document: Document) -> Document:
    """Its relations and their entities alone, where they stand."""
    relations = tuple(
        Relation(head._replace(type=UNTYPED), type, tail._replace(type=UNTYPED))
        for head, type, tail in document.relations
    )
    entities = tuple(end for end in ends_of(relations) if end.span)
    return replace(document, entities=entities, relations=relations)
