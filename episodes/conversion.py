"""Between a text with all its relations, and one labelled pair of entities at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace

from relshot.episodes.addressing import address
from relshot.episodes.documents import UNTYPED, Document, Relation, Text
from relshot.episodes.instances import Example, Instance, Span
from relshot.episodes.labels import find_null, undirected
from relshot.episodes.text import aligned, at_offsets

_CONTEXT = 128
"""The most words that a pair keeps before its first entity, and after its last."""


def as_examples(document: Document, name: str) -> list[Example]:
    """One for each relation. A triple without positions is at the nearest pair of its texts."""
    string, words, _ = document.text
    starts, ends = [word.start for word in words], [word.end for word in words]
    examples: list[Example] = []
    for head, type, tail in dict.fromkeys(address(document, "labelled").relations):
        assert head.span and tail.span
        spans = [(bisect_right(ends, s), bisect_left(starts, e)) for s, e in (head.span, tail.span)]
        if any(start >= end for start, end in spans):  # An entity of spaces alone.
            continue
        first = max(min(spans)[0] - _CONTEXT, 0)
        kept = words[first : max(end for _, end in spans) + _CONTEXT]
        begin = min(kept[0].start if first else 0, head.span.start, tail.span.start)
        text = string[begin : max(kept[-1].end, head.span.end, tail.span.end)]
        if document.tokenised:
            a, b = (Span(start - first, end - first) for start, end in spans)
            instance = Instance(tuple(string[start:end] for start, end in kept), a, b)
        else:
            a, b = (Span(start - begin, end - begin) for start, end in (head.span, tail.span))
            instance = at_offsets(text, a, b)
        number = f"{name}.{len(examples) + 1}"
        examples.append(Example(number, instance, type, document.source, text, document.sentence))
    return examples


def as_documents(examples: Sequence[Example], named: str = "auto") -> list[Document]:
    """The pairs of one text come together. The null label, and a direction's mark, are dropped."""
    labels = {example.relation for example in examples if example.relation}
    null = find_null(labels, named, required=False)  # A small split may lack it.
    documents: dict[str, Document] = {}
    for example in examples:
        text, spans = in_text(example)
        blank = Document(text, tokenised=example.text is None, source=example.source, id=example.id)
        so_far = documents.get(text.string, blank)
        head, tail = (so_far.mention(start, end, UNTYPED) for start, end in spans)
        relations = so_far.relations
        if (label := example.relation) and label != null:
            ends = (tail, head) if label.endswith("(e2,e1)") else (head, tail)
            relations += (Relation(ends[0], undirected(label), ends[1]),)
        entities = tuple(dict.fromkeys([*so_far.entities, head, tail]))
        documents[text.string] = replace(so_far, entities=entities, relations=relations)
    return list(documents.values())


def in_text(example: Example) -> tuple[Text, list[Span]]:
    """Its own text, or else its tokens joined by spaces; and the head's and tail's characters."""
    tokens, head, tail, _ = example.instance
    text = aligned(tokens, example.text)
    return text, [Span(text.words[s].start, text.words[e - 1].end) for s, e in (head, tail)]
