"""Giving the labels of sentences and documents one spelling, and removing null relations."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from relshot.episodes.documents import Document, Mention, Relation, ends_of
from relshot.episodes.instances import Example
from relshot.episodes.items import labels_of
from relshot.episodes.labels import build_label_map, find_null


def normalize_labels[T: Example | Document](
    items: Sequence[T], known_relations: Iterable[str] = (), known_entities: Iterable[str] = ()
) -> list[T]:
    """Return `items` with one spelling for each relation label and each entity type.

    `known_relations` and `known_entities` take precedence, as in `build_label_map`.
    """
    relation_map = build_label_map(
        (label for item in items for label in list_labels(item)), known_relations
    )
    documents = [item for item in items if isinstance(item, Document)]
    entity_map = build_label_map(list_entity_types(documents), known_entities)
    if all(old == new for old, new in [*relation_map.items(), *entity_map.items()]):
        return list(items)

    def rename_mention(mention: Mention) -> Mention:
        return mention._replace(type=entity_map[mention.type])

    def rename_item(item: T) -> T:
        if isinstance(item, Example):
            return replace(item, relation=item.relation and relation_map[item.relation])
        relations = tuple(
            Relation(rename_mention(head), relation_map[label], rename_mention(tail))
            for head, label, tail in item.relations
        )
        entities = tuple(map(rename_mention, item.entities))
        return replace(item, entities=entities, relations=relations)

    return list(map(rename_item, items))


def drop_null_relations(documents: Sequence[Document], null: str) -> list[Document]:
    """Remove the relations with the null label, which `null` names as in `find_null`."""
    null_label = find_null(labels_of(documents), null, required=False)  # A small split may lack it.
    return [
        replace(document, relations=tuple(r for r in document.relations if r.type != null_label))
        if null_label in document.labels
        else document
        for document in documents
    ]


def list_labels(item: Example | Document) -> list[str]:
    """Return the label of each labeled pair of `item`."""
    return list(item.labels) if isinstance(item, Example) else [r.type for r in item.relations]


def list_entity_types(documents: Iterable[Document]) -> list[str]:
    """Return the type of each distinct mention, including those that occur only in relations."""
    return [
        mention.type
        for document in documents
        for mention in {*document.entities, *ends_of(document.relations)}
    ]
