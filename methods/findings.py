"""Entities and relations in a passage's words: from a document's gold, and back into its text."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from relshot.episodes.documents import Document, Mention, Text
from relshot.episodes.task import Schema
from relshot.episodes.texts import Found, FoundEntity, FoundRelation
from relshot.methods.passages import Passage


class Entity(NamedTuple):
    """Words `start` up to `end`, and a position in `schema.entities`."""

    start: int
    end: int
    type: int

    def moved(self, words: int) -> Entity:
        return Entity(self.start + words, self.end + words, self.type)


class Link(NamedTuple):
    head: Entity
    type: int
    tail: Entity

    def directed(self, schema: Schema) -> Link:
        """If it is symmetric, from its earlier entity to its later one."""
        turned = schema.relations[self.type] in schema.symmetric and self.tail < self.head
        return Link(self.tail, self.type, self.head) if turned else self


class Findings(NamedTuple):
    entities: Mapping[Entity, float]
    """With their scores. Those of `links` need not be among them."""
    links: Mapping[Link, tuple[float, ...]]
    """With a score for each of the method's thresholds."""


def widths(document: Document) -> list[int]:
    """Of the entities, in words."""
    in_words = _in_words(document.text)
    return [end - start for start, end in map(in_words, document.entities)]


def gold_findings(
    document: Document, passages: Sequence[Passage], schema: Schema
) -> list[Findings]:
    """What each passage holds wholly, of a document whose entities all have positions."""
    in_words, firsts = _in_words(document.text), [passage.first for passage in passages]
    entities: list[dict[Entity, float]] = [{} for _ in passages]
    links: list[dict[Link, tuple[float, ...]]] = [{} for _ in passages]

    def place(mention: Mention) -> Entity:
        return Entity(*in_words(mention), schema.entities.index(mention.type))

    def holders(*parts: Entity) -> Iterable[tuple[int, int]]:
        whole = all(part.start < part.end for part in parts)
        return ((i, -firsts[i]) for i in _holding(passages, firsts, parts) if whole)

    for entity in (place(e) for e in document.entities if e.type in schema.entities):
        for i, shift in holders(entity):
            entities[i][entity.moved(shift)] = 1.0
    for relation in document.relations:
        types = {relation.head.type, relation.tail.type}
        if relation.type not in schema.relations or not types <= set(schema.entities):
            continue  # Training has no such label, so no model can give it.
        head, tail = place(relation.head), place(relation.tail)
        type = schema.relations.index(relation.type)
        for i, shift in holders(head, tail):
            links[i][Link(head.moved(shift), type, tail.moved(shift))] = ()
    return [
        Findings(dict(sorted(e.items())), dict(sorted(r.items())))
        for e, r in zip(entities, links, strict=True)
    ]


def merge(passages: Sequence[Passage], findings: Sequence[Findings]) -> Findings:
    """A text's findings. Each is left to the passage that has the most context on both its sides.

    So an entity that a passage's edge cuts in two is never reported in part.
    """
    if len(passages) == 1:
        return findings[0]
    firsts = [passage.first for passage in passages]

    def owned(i: int, *parts: Entity) -> bool:
        start, end = min(part.start for part in parts), max(part.end for part in parts)

        def context(j: int) -> float:
            before = start - firsts[j] if j else float("inf")
            return min(before, passages[j].end - end if j < len(passages) - 1 else float("inf"))

        return i == max(_holding(passages, firsts, parts), key=context) and context(i) > 0

    entities: dict[Entity, float] = {}
    links = {}
    for i, (first, found) in enumerate(zip(firsts, findings, strict=True)):
        moved = ((entity.moved(first), score) for entity, score in found.entities.items())
        entities |= {entity: score for entity, score in moved if owned(i, entity)}
        for (head, type, tail), scores in found.links.items():
            if owned(i, head := head.moved(first), tail := tail.moved(first)):
                links[Link(head, type, tail)] = scores
    return Findings(entities, links)


def as_prediction(
    text: Text, findings: Findings, thresholds: Mapping[str, float], schema: Schema
) -> Found:
    """The links that pass every threshold, with offsets into the text."""
    links: dict[Link, tuple[float, ...]] = {}

    def visible(entity: Entity) -> bool:
        return text.words[entity.start].start < text.words[entity.end - 1].end

    for link, scores in findings.links.items():
        passes = all(s >= least for s, least in zip(scores, thresholds.values(), strict=True))
        if passes and visible(link.head) and visible(link.tail):
            link = link.directed(schema)
            links[link] = max(scores, links.get(link, scores))
    ends = (end for head, _, tail in links for end in (head, tail))
    number = {
        entity: i for i, entity in enumerate(sorted({*filter(visible, findings.entities), *ends}))
    }

    entities: list[FoundEntity] = []
    for entity in number:
        start, end = text.words[entity.start].start, text.words[entity.end - 1].end
        entities.append({"start": start, "end": end, "type": schema.entities[entity.type]})
        if entity in findings.entities:
            entities[-1]["score"] = round(findings.entities[entity], 6)
    relations: list[FoundRelation] = [
        {
            "head": number[head],
            "tail": number[tail],
            "type": schema.relations[type],
            "scores": {name: round(s, 6) for name, s in zip(thresholds, scores, strict=True)},
        }
        for (head, type, tail), scores in sorted(links.items())
    ]
    return {"entities": entities, "relations": relations}


def _in_words(text: Text) -> Callable[[Mention], tuple[int, int]]:
    """Finds the run of words that covers a mention."""
    starts, ends = ([word[side] for word in text.words] for side in (0, 1))

    def covering(mention: Mention) -> tuple[int, int]:
        assert mention.span
        return bisect_right(ends, mention.span.start), bisect_left(starts, mention.span.end)

    return covering


def _holding(passages: Sequence[Passage], firsts: list[int], parts: Sequence[Entity]) -> list[int]:
    """The passages that hold all of these."""
    start, end = min(part.start for part in parts), max(part.end for part in parts)
    held, i = [], bisect_right(firsts, start) - 1
    while i >= 0 and passages[i].end >= end:
        held.append(i)
        i -= 1
    return held
