"""A sentence with two entities, and a labelled collection of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from relshot.episodes.extras import NO_EXTRA, Extra, pick
from relshot.episodes.hashing import fingerprint, noise

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def squeezed(tokens: Iterable[str]) -> str:
    """The text without case or spacing, under which copies of it are equal."""
    return "".join("".join(tokens).split()).casefold()


class Span(NamedTuple):
    """Tokens `start` up to, and not including, `end`."""

    start: int
    end: int


class Instance(NamedTuple):
    """What a method sees of a sentence. It carries no label."""

    tokens: tuple[str, ...]
    head: Span
    tail: Span
    extra: Extra = NO_EXTRA

    @property
    def sentence(self) -> str:
        return squeezed(self.tokens)

    def as_json(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "head": self.head, "tail": self.tail}

    @property
    def digest(self) -> int:
        text = "\0".join([*map(str, self.head + self.tail), *self.tokens])
        return int.from_bytes(blake2b(text.encode(), digest_size=8).digest())


@dataclass(frozen=True)
class Example:
    """A pair of entities as a file has it. Input to be labelled has no relation."""

    id: str
    instance: Instance
    relation: str | None
    source: Mapping[str, Any] = field(default=NO_EXTRA, compare=False, repr=False)
    """The record as its file had it."""
    text: str | None = field(default=None, compare=False)
    """The running text, without any tags, if its file did not give tokens."""
    document: str = field(default="", compare=False, repr=False)
    """The `sentence` of the document that it is a part of."""

    def with_fields(self, fields: Sequence[str]) -> Example:
        return replace(self, instance=self.instance._replace(extra=pick(self.source, fields)))

    @cached_property
    def sentence(self) -> str:
        return self.document or self.instance.sentence

    @cached_property
    def key(self) -> tuple[int, str]:
        return self.instance.digest, self.relation or ""

    @property
    def extra(self) -> Extra:
        return self.instance.extra

    @property
    def labels(self) -> frozenset[str]:
        return frozenset([self.relation] if self.relation else [])

    @property
    def digest(self) -> int:
        return int(fingerprint(self.instance.digest, self.relation), 16)


class Corpus:
    """Distinct labelled instances, in an order that depends on their content alone.

    They are sorted by digest, so neither a file's order nor a label shows in an index. A repeated
    record is kept once. An instance filed under two relations has no right answer, and could meet
    itself in a support set, so it is left out. Both are counted.

    The `null` label is no relation. Its instances come last, and are none-of-the-above queries.
    """

    descriptions: NDArray[Any] | None = None
    """A `Description` for each relation, if the method has asked for them."""
    notes: Sequence[str] = ()
    """The notes from reading its files, for the results that use it."""
    view = ""
    """A hash of what a method sees of it beyond its `fingerprint`."""

    def __init__(self, name: str, examples: Iterable[Example], null: str | None = None) -> None:
        self.name, self.null = name, null
        given = list(examples)
        distinct = {example.key: example for example in given}
        filings = Counter(digest for digest, _ in distinct)
        kept = sorted(key for key in distinct if filings[key[0]] == 1)
        self.duplicates = len(given) - len(distinct)
        self.conflicts = len(filings) - len(kept)

        self.records = [distinct[key] for key in kept]
        self.instances = [record.instance for record in self.records]
        self.relations = sorted({relation for _, relation in distinct} - {null})
        number = {relation: i for i, relation in enumerate([*self.relations, null])}
        self.labels: Indices = np.array([number[relation] for _, relation in kept], np.int64)
        self.digests = np.array([digest for digest, _ in kept], np.uint64)
        counts = np.bincount(self.labels, minlength=len(number))
        self.sizes: Indices = counts[:-1]
        self.nulls = int(counts[-1])
        self._parts: dict[object, Corpus] = {}

    def __len__(self) -> int:
        return len(self.records)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.relations, self.digests, self.labels)

    @cached_property
    def by_relation(self) -> Indices:
        """Instance indices, one relation after another."""
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def sentences(self) -> list[str]:
        return [record.sentence for record in self.records]

    @cached_property
    def twins(self) -> list[list[int]]:
        """The groups of positions in `by_relation` whose instances have one sentence."""
        groups: dict[str, list[int]] = {}
        for slot, i in enumerate(self.by_relation.tolist()):
            groups.setdefault(self.sentences[i], []).append(slot)
        return [group for group in groups.values() if len(group) > 1]

    def only(self, relations: Iterable[str], name: str, *, nulls: bool = True) -> Corpus:
        """Each null instance goes with one relation, so that disjoint parts share none."""
        wanted = frozenset(relations)
        if len(wanted) == len(self.relations) and (nulls or not self.nulls or not wanted):
            return self
        if (key := (wanted, name, nulls)) not in self._parts:  # Each task of a run asks for them.
            self._parts[key] = self._part(*key)
        return self._parts[key]

    def _part(self, wanted: frozenset[str], name: str, nulls: bool) -> Corpus:
        hosts = noise(self.digests, len(self.relations)) % np.uint64(len(self.relations))
        real = self.labels < len(self.relations)
        owners = np.where(real, self.labels, hosts.astype(np.int64))
        kept = np.array([relation in wanted for relation in self.relations])[owners] & (
            real | nulls
        )
        part = Corpus(name, compress(self.records, kept), self.null)
        part.duplicates, part.conflicts = self.duplicates, self.conflicts  # Of the whole file.
        return part

    def without_nulls(self) -> Corpus:
        return self.only(self.relations, self.name, nulls=False)
