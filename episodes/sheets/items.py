"""The sheet of an extraction run: its relations and entities by their places in the texts."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import StringConstraints

from relshot.episodes.documents import Document
from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Indices
from relshot.episodes.matching import (
    Listing,
    Metric,
    averages,
    entity_types,
    is_macro,
    listing,
    tally,
)
from relshot.episodes.shapes import NONE, OTHER_ANSWERS
from relshot.episodes.sheets.base import Confusion, F1Sheet, repeats, text_order
from relshot.episodes.tally import Tally
from relshot.episodes.task import Score

_Joined = dict[
    str, Annotated[str, StringConstraints(pattern=r"^[0-9]{1,9} [^,]+(,[0-9]{1,9} [^,]+)*$")]
]
"""A `Listing`, with commas between a type's items."""


class ItemSheet(F1Sheet):
    answered = {"predicted", "predicted_entities"}

    kind: Literal["extraction"] = "extraction"
    metric: Metric
    gold: _Joined
    gold_entities: _Joined
    predicted: _Joined
    predicted_entities: _Joined

    @classmethod
    def of(
        cls,
        items: str,
        gold: Sequence[Document],
        predicted: Sequence[Document],
        metric: Metric,
        symmetric: Collection[str],
    ) -> Self:
        order = compute_document_order(gold, metric)
        types = list(dict.fromkeys(entity_types(gold) + entity_types(predicted)))

        def joined(documents: Sequence[Document], criterion: str) -> dict[str, str]:
            listed = listing([documents[i] for i in order], criterion, symmetric, types)
            return {type: ",".join(of_type) for type, of_type in listed.items()}

        typed = metric != "triple_f1"
        return cls(
            items=items,
            n=len(order),
            repeats=repeats([gold[i].sentence for i in order]),
            metric=metric,
            gold=joined(gold, metric),
            gold_entities=joined(gold, "entity_f1") if typed else {},
            predicted=joined(predicted, metric),
            predicted_entities=joined(predicted, "entity_f1") if typed else {},
        )

    @property
    def macro(self) -> bool:
        return is_macro(self.metric)

    def compute_strata(self) -> Indices:
        """A text belongs to its rarest gold relation. Texts without relations are stratum 0."""
        gold = _split(self.gold)
        stratum_by_text = {
            int(relation.partition(" ")[0]): stratum
            for stratum, name in enumerate(sorted(gold, key=lambda n: (-len(gold[n]), n)), 1)
            for relation in gold[name]
        }
        return np.array([stratum_by_text.get(index, 0) for index in range(self.n)])

    def select_items(self, indices: Indices) -> Self:
        new_index = {old: new for new, old in enumerate(indices.tolist())}
        listings = {
            name: _reindex_listing(getattr(self, name), new_index)
            for name in ("gold", "gold_entities", "predicted", "predicted_entities")
        }
        return type(self)(metric=self.metric, **self._select_common_fields(indices), **listings)

    def score(self) -> Score:
        relations = self.tally()
        details = averages(self.metric.removesuffix("_macro"), relations)
        if self.metric != "triple_f1":
            entities = tally(_split(self.gold_entities), _split(self.predicted_entities))
            details |= averages("entity_f1", entities)
        value, ci = relations.counts().value(self.macro), relations.interval(self.macro, self.unit)
        return Score(metric=self.metric, value=value, ci=ci, n=self.n, details=details)

    def tally(self) -> Tally:
        relations = tally(_split(self.gold), _split(self.predicted))
        if (relations.item >= self.n).any():
            raise BenchError(f"A sheet of {self.n} texts has a relation in a later one.")
        return relations

    def confusion(self) -> Confusion:
        """Between the relations of one pair of entities."""
        sides: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
        for side, joined in enumerate((self.gold, self.predicted)):
            for type, pairs in _split(joined).items():
                for pair in pairs:
                    sides[pair][side].add(type)
        counts: Confusion = Counter()
        for wanted, given in sides.values():
            counts.update((type, type) for type in wanted & given)
            missed, spurious = sorted(wanted - given), sorted(given - wanted)
            counts.update(zip_longest(missed, spurious, fillvalue=OTHER_ANSWERS[NONE]))
        return counts


def compute_document_order(gold: Sequence[Document], metric: Metric) -> list[int]:
    """Return the indices into `gold` in the order of its sheet."""
    return text_order([d.as_triples() for d in gold] if metric == "triple_f1" else gold)


def _reindex_listing(joined: Mapping[str, str], new_index: Mapping[int, int]) -> dict[str, str]:
    """Keep the rows of the texts in `new_index`, under their new indices."""
    selected = {}
    for name, rows in _split(joined).items():
        fields = (row.split(" ", 1) for row in rows)
        if kept := [f"{new_index[int(i)]} {spans}" for i, spans in fields if int(i) in new_index]:
            selected[name] = ",".join(kept)
    return selected


def _split(joined: Mapping[str, str]) -> Listing:
    return {type: items.split(",") for type, items in joined.items()}
