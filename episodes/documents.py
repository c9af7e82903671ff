"""A text with its entities and relations: one type for labelled spans and for bare triples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from relshot.episodes.errors import BenchError
from relshot.episodes.extras import NO_EXTRA, Extra, pick
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Span, squeezed

UNTYPED = "entity"
"""The type of an entity whose data gives it none."""


class Text(NamedTuple):
    """What an extraction method sees. It carries no label."""

    string: str
    words: tuple[Span, ...]
    """In characters, in order. An entity that a bundled method finds is a run of these."""
    extra: Extra = NO_EXTRA

    def edges(self) -> frozenset[int]:
        """Where a word starts or ends."""
        return frozenset(edge for word in self.words for edge in word)


class Mention(NamedTuple):
    text: str
    span: Span | None = None
    """In characters. A bare triple's entities have none."""
    type: str = UNTYPED


class Relation(NamedTuple):
    head: Mention
    type: str
    tail: Mention


def ends_of(relations: Iterable[Relation]) -> tuple[Mention, ...]:
    """Their heads and tails, each once."""
    return tuple(dict.fromkeys(end for head, _, tail in relations for end in (head, tail)))


@dataclass(frozen=True)
class Document:
    text: Text
    entities: tuple[Mention, ...] = ()
    """Those with positions, also the ones in no relation."""
    relations: tuple[Relation, ...] = ()
    tokenised: bool = field(default=False, compare=False)
    """Whether its file gave a list of tokens, which an answer then gives back."""
    source: Mapping[str, Any] = field(default=NO_EXTRA, compare=False, repr=False)
    """The record as its file had it."""
    id: str = field(default="", compare=False)

    def with_fields(self, fields: Sequence[str]) -> Document:
        return replace(
            self, text=self.text._replace(extra=pick(self.source, fields, hide_entities=True))
        )

    @property
    def extra(self) -> Extra:
        return self.text.extra

    @cached_property
    def sentence(self) -> str:
        return squeezed(self.text.string)

    @property
    def labels(self) -> frozenset[str]:
        return frozenset(relation.type for relation in self.relations)

    @property
    def positioned(self) -> bool:
        return all(r.head.span and r.tail.span for r in self.relations)

    @property
    def absent(self) -> list[Relation]:
        """Those that name something that the text lacks, or nothing but spaces."""
        string = self.text.string
        return [
            relation
            for relation in self.relations
            if not all(end.text.strip() and end.text in string for end in ends_of([relation]))
        ]

    @cached_property
    def digest(self) -> int:
        gold = sorted({*map(repr, self.entities), *map(repr, self.relations)})
        return int(fingerprint(self.text[:2], gold), 16)

    def mention(self, start: int, end: int, type: str) -> Mention:
        return Mention(self.text.string[start:end], Span(start, end), type)

    def as_triples(self) -> Document:
        """Without positions or entity types."""
        bare = (Relation(Mention(h.text), type, Mention(t.text)) for h, type, t in self.relations)
        return Document(self.text, (), tuple(dict.fromkeys(bare)), self.tokenised)


def count_absent_triples(documents: Sequence[Document], source: object) -> int:
    """Return the number of triples that name an entity that is not in their text.

    Raises:
        BenchError: If most do, since the remainder would not represent `source`.
    """
    triple_count = sum(len(document.relations) for document in documents)
    absent = [relation for document in documents for relation in document.absent]
    if 2 * len(absent) > triple_count:
        head, _, tail = absent[0]
        raise BenchError(
            f"{len(absent):,} of the {triple_count:,} triples of {source} name something that "
            f"their text lacks, such as {head.text!r:.40} or {tail.text!r:.40}. Entities must be "
            "written as in the text, in the same letter case."
        )
    return len(absent)
