"""Texts to extract from: the split that keeps their gold."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pydantic import StrictInt, TypeAdapter

from relshot.episodes.documents import Document, Relation, Text, ends_of
from relshot.episodes.errors import BenchError
from relshot.episodes.files import first_fault
from relshot.episodes.formats.documents import read_documents, write_documents
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Indices
from relshot.episodes.item_sample import ItemSample
from relshot.episodes.items import blocks_by_length, content_fingerprint, labels_of
from relshot.episodes.labels import resolve_label
from relshot.episodes.matching import Metric, headline, score_documents
from relshot.episodes.relabeling import list_entity_types
from relshot.episodes.sheets import ItemSheet, Sheet
from relshot.episodes.sheets.items import compute_document_order
from relshot.episodes.task import Schema, Score


class FoundEntity(TypedDict):
    start: StrictInt
    end: StrictInt
    type: str
    score: NotRequired[float]


class FoundRelation(TypedDict):
    head: StrictInt
    tail: StrictInt
    type: str
    scores: NotRequired[dict[str, float]]


class Found(TypedDict):
    """An extraction prediction. Entities count characters, and relations count entities."""

    entities: list[FoundEntity]
    relations: list[FoundRelation]


_FOUND = TypeAdapter(Found)


@dataclass(frozen=True)
class DocumentSplit:
    documents: Sequence[Document]
    schema: Schema
    metric: Metric
    null: str = "auto"
    """The label that is no relation, in a file of predictions."""
    sample: ItemSample[DocumentSplit] | None = None

    def draw_sample(self, count: int, seed: int) -> DocumentSplit:
        """Return the split of a stratified sample of `count` texts, in file order."""
        order = compute_document_order(self.documents, self.metric)
        blank_sheet = self._build_full_sheet(self._build_blank_documents())
        indices = sorted(order[i] for i in blank_sheet.draw_sample(count, seed))
        documents = [self.documents[i] for i in indices]
        return replace(self, documents=documents, sample=ItemSample(self, indices, seed))

    @cached_property
    def fingerprint(self) -> str:
        bare = self.metric == "triple_f1"
        gold = [document.as_triples() if bare else document for document in self.documents]
        return fingerprint(content_fingerprint(gold), self.schema.symmetric, self.metric)

    @property
    def layout(self) -> str:
        return fingerprint([(d.id, d.digest, d.extra) for d in self.documents])

    def __len__(self) -> int:
        return len(self.documents)

    def blocks(self, size: int) -> list[Indices]:
        return blocks_by_length([len(d.text.words) for d in self.documents], size)

    def inputs(self, items: Indices) -> list[Text]:
        return [self.documents[item].text for item in items]

    def check(self, items: Indices, predictions: Sequence[Any]) -> None:
        for item, prediction in zip(items, predictions, strict=True):
            try:
                found = self._resolve_types(_FOUND.validate_python(prediction))
                self._check(self.documents[item].text, found)
            except ValueError as error:
                cause = first_fault(error)
                raise BenchError(
                    f"The method's answer for text {item} is faulty: {cause}. It must have "
                    "`entities` with start, end and type, and `relations` with head, tail and type."
                ) from None

    def value(self, predictions: Sequence[Found]) -> float:
        """The score's value alone, for trying many thresholds."""
        return headline(
            self.documents, self._predicted(predictions), self.metric, self.schema.symmetric
        )

    def score(self, predictions: Sequence[Found]) -> Score:
        predicted = self._predicted(predictions)
        return score_documents(self.documents, predicted, self.metric, self.schema.symmetric)

    def sheet(self, predictions: Sequence[Found]) -> Sheet:
        return self._sheet(self._predicted(predictions))

    def read_sheet(self, path: Path | None) -> Sheet:
        """The file's texts may stand in any order."""
        if not path:
            return self._sheet(self._build_blank_documents())
        given = read_documents(
            path,
            null=self.null,
            known_relations={*self.schema.relations, *labels_of(self.documents)},
            known_entities={*self.schema.entities, *list_entity_types(self.documents)},
        )
        fitting_metric(self.metric, given, path)
        return self._sheet(in_order_of(self.documents, given, path))

    def _sheet(self, predicted: Sequence[Document]) -> Sheet:
        if not self.sample:
            return self._build_full_sheet(predicted)
        full_split = self.sample.full_split
        predicted = self.sample.scatter_predictions(predicted, full_split._build_blank_documents())
        return self.sample.build_sheet(self.fingerprint, full_split._build_full_sheet(predicted))

    def _build_blank_documents(self) -> list[Document]:
        return [Document(document.text) for document in self.documents]

    def _build_full_sheet(self, predicted: Sequence[Document]) -> ItemSheet:
        symmetric = self.schema.symmetric
        return ItemSheet.of(self.fingerprint, self.documents, predicted, self.metric, symmetric)

    def records(self, predictions: Sequence[Found], attention: object) -> Iterator[dict[str, Any]]:
        for document, answer in zip(self.documents, self.answers(predictions), strict=True):
            mentions = dict.fromkeys(document.entities + ends_of(document.relations))
            number = {mention: i for i, mention in enumerate(mentions)}
            entities = [
                {"text": text, **(span._asdict() if span else {}), "type": type}
                for text, span, type in number
            ]
            relations = [
                {"head": number[head], "tail": number[tail], "type": type}
                for head, type, tail in document.relations
            ]
            yield answer | {"gold": {"entities": entities, "relations": relations}}

    def answers(self, predictions: Sequence[Found]) -> Iterator[dict[str, Any]]:
        """Each prediction with its id and text, and each entity with its own text."""
        for document, found in zip(
            self.documents, map(self._resolve_types, predictions), strict=True
        ):
            text = document.text.string
            entities = [
                {"text": "", **e} | {"text": text[e["start"] : e["end"]]} for e in found["entities"]
            ]
            relations = found["relations"]
            yield {"id": document.id, "text": text, "entities": entities, "relations": relations}

    def write(self, predictions: Sequence[Found], path: Path) -> None:
        write_documents(self._predicted(predictions), path, as_triples=self.metric == "triple_f1")

    def _predicted(self, predictions: Sequence[Found]) -> list[Document]:
        predicted = []
        for gold, found in zip(self.documents, map(self._resolve_types, predictions), strict=True):
            entities = tuple(
                gold.mention(e["start"], e["end"], e["type"]) for e in found["entities"]
            )
            links = (
                (entities[r["head"]], r["type"], entities[r["tail"]]) for r in found["relations"]
            )
            relations = tuple(Relation(*link) for link in links)
            predicted.append(Document(gold.text, entities, relations, gold.tokenised))
        return predicted

    def _resolve_types(self, found: Found) -> Found:
        """Return `found` with its entity and relation types spelled as in the schema."""
        schema = self.schema
        return {
            "entities": [
                entity | {"type": resolve_label(entity["type"], schema.entities)}
                for entity in found["entities"]
            ],
            "relations": [
                relation | {"type": resolve_label(relation["type"], schema.relations)}
                for relation in found["relations"]
            ],
        }

    def _check(self, text: Text, found: Found) -> None:
        for entity in found["entities"]:
            if not 0 <= entity["start"] < entity["end"] <= len(text.string):
                raise ValueError(f"{entity} is outside the text's {len(text.string)} characters")
            if entity["type"] not in self.schema.entities:
                raise ValueError(f"the type of {entity} is not in schema.entities")
        for relation in found["relations"]:
            if not all(
                0 <= i < len(found["entities"]) for i in (relation["head"], relation["tail"])
            ):
                raise ValueError(f"{relation} points outside its entities")
            if relation["type"] not in self.schema.relations:
                raise ValueError(f"the type of {relation} is not in schema.relations")


def fitting_metric(metric: Metric | None, documents: Sequence[Document], source: object) -> Metric:
    """The `metric`, if the documents allow it. For None: strict F1, or else triple F1."""
    positioned = all(document.positioned for document in documents)
    if metric not in (None, "triple_f1") and not positioned:
        raise BenchError(
            f"{source} has triples without positions, and {metric} needs them. Use SpERT's format, "
            "or --set data.metric=triple_f1."
        )
    return metric or ("relation_f1_strict" if positioned else "triple_f1")


def in_order_of(
    wanted: Sequence[Document], given: Sequence[Document], file: Path
) -> list[Document]:
    """The `given` documents of that file, which must have the `wanted` texts, in any order."""
    by_text = defaultdict(list)
    for document in reversed(given):
        by_text[document.sentence].append(document)
    ordered = []
    for document in wanted:
        if not by_text[document.sentence]:
            raise BenchError(
                f"{file} has {len(given):,} texts, and no record for {document.text.string!r:.60}. "
                f"Give one for each of the {len(wanted):,} that are scored, with empty lists where "
                "nothing was found."
            )
        ordered.append(by_text[document.sentence].pop())
    if len(given) > len(wanted):
        raise BenchError(f"{file} has {len(given):,} texts, and only {len(wanted):,} are scored.")
    return ordered
