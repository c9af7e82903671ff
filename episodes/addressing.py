"""Where a triple's subject and object stand in the text, for learning from positions."""

from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from typing import Literal

from relshot.episodes.documents import Document, Mention, Relation, Text, ends_of
from relshot.episodes.instances import Span

Addressing = Literal["labelled", "nearest", "first"]


def occurrences(text: Text, name: str, edges: frozenset[int]) -> list[Span]:
    """Where `name` stands as whole words; or, if it never does, as a part of some."""

    def everywhere() -> Iterator[Span]:
        start = -1
        while (start := text.string.find(name, start + 1)) >= 0:
            yield Span(start, start + len(name))

    found = list(everywhere())
    return [span for span in found if edges.issuperset(span)] or found


def nearest_pair(heads: list[Span], tails: list[Span]) -> tuple[Span, Span]:
    """Of two different spans, those whose starts are closest. Of equals, the earliest."""

    def candidates() -> Iterator[tuple[Span, Span]]:
        for head in heads:
            after = bisect_left(tails, (head.start, 0))
            near = tails[max(after - 1, 0) : after + 2]
            yield from ((head, tail) for tail in near if tail != head)

    def distance(pair: tuple[Span, Span]) -> int:
        return abs(pair[0].start - pair[1].start)

    return min(candidates(), key=distance, default=(heads[0], tails[0]))


def likeliest_pair(heads: list[Span], tails: list[Span]) -> tuple[Span, Span]:
    """The nearest, but with neither inside the other, as China in Bank of China, if that can be."""

    def outside(spans: list[Span], others: list[Span]) -> list[Span]:
        before = (bisect_left(others, (span.start + 1, 0)) for span in spans)
        pairs = zip(spans, before, strict=True)
        return [span for span, i in pairs if not i or others[i - 1].end < span.end] or spans

    return nearest_pair(outside(heads, tails), outside(tails, heads))


def address(document: Document, addressing: Addressing) -> Document:
    """The document with a position for each entity. A triple that its text lacks is left out.

    `nearest` and `first` go by the entities' texts, even where positions are labelled.
    `labelled` takes the likeliest pair where they are not.
    """
    if addressing == "labelled" and document.positioned:
        return document
    edges = document.text.edges()
    find = cache(lambda name: occurrences(document.text, name, edges))

    def places(mention: Mention) -> list[Span]:
        return [mention.span] if addressing == "labelled" and mention.span else find(mention.text)

    relations = []
    for head, type, tail in document.relations:
        heads, tails = places(head), places(tail)
        if heads and tails:
            choose = nearest_pair if addressing == "nearest" else likeliest_pair
            spans = (heads[0], tails[0]) if addressing == "first" else choose(heads, tails)
            relations.append(
                Relation(head._replace(span=spans[0]), type, tail._replace(span=spans[1]))
            )
    entities = tuple(dict.fromkeys([*document.entities, *ends_of(relations)]))
    return Document(document.text, entities, tuple(dict.fromkeys(relations)), document.tokenised)
