"""The sheet of a classification run."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from relshot.episodes.f1 import relation_tally, score_labels
from relshot.episodes.instances import Example, Indices
from relshot.episodes.sheets.base import (
    Confusion,
    F1Sheet,
    as_digits,
    from_digits,
    repeats,
    text_order,
)
from relshot.episodes.tally import Tally
from relshot.episodes.task import Score


class LabelSheet(F1Sheet):
    answered = {"other_labels", "predicted"}

    kind: Literal["classification"] = "classification"
    null: str | None
    official: bool
    labels: list[str]
    gold: str
    other_labels: list[str]
    """Those that were predicted, and that the gold lacks."""
    predicted: str
    """Positions among `labels`, then `other_labels`. One past those is a skipped answer."""

    @classmethod
    def of(
        cls,
        items: str,
        examples: Sequence[Example],
        predicted: Sequence[str | None],
        null: str | None,
        official: bool,
    ) -> Self:
        order = text_order(examples)
        return cls(
            items=items,
            n=len(order),
            repeats=repeats([examples[i].sentence for i in order]),
            null=null,
            official=official,
            **_encode_labels(
                [str(examples[i].relation) for i in order], [predicted[i] for i in order]
            ),
        )

    @model_validator(mode="after")
    def _readable(self) -> Self:
        self._numbers()
        return self

    @property
    def macro(self) -> bool:
        return True

    def compute_strata(self) -> Indices:
        return self._numbers()[0]

    def select_items(self, indices: Indices) -> Self:
        gold, predicted = self._names()
        return type(self)(
            null=self.null,
            official=self.official,
            **self._select_common_fields(indices),
            **_encode_labels([gold[i] for i in indices], [predicted[i] for i in indices]),
        )

    def score(self) -> Score:
        gold, predicted = self._names()
        return score_labels(gold, predicted, self.null, self.unit, official=self.official)

    def tally(self) -> Tally:
        return relation_tally(self.labels + self.other_labels, self.null, *self._numbers())

    def confusion(self) -> Confusion:
        gold, predicted = self._names()
        return Counter(zip(gold, (label or "(skipped)" for label in predicted), strict=True))

    def _numbers(self) -> tuple[Indices, Indices]:
        choices = len(self.labels + self.other_labels) + 1
        return (
            from_digits(self.gold, self.n, len(self.labels)),
            from_digits(self.predicted, self.n, choices),
        )

    def _names(self) -> tuple[list[str], list[str | None]]:
        gold, predicted = self._numbers()
        choices = [*self.labels, *self.other_labels, None]
        return [self.labels[i] for i in gold], [choices[i] for i in predicted]


def _encode_labels(gold: Sequence[str], predicted: Sequence[str | None]) -> dict[str, Any]:
    """Return the fields of a `LabelSheet` that hold these labels."""
    labels = sorted(set(gold))
    other_labels = sorted({label for label in predicted if label is not None} - set(labels))
    label_index = {label: i for i, label in enumerate([*labels, *other_labels, None])}
    return {
        "labels": labels,
        "gold": as_digits([label_index[label] for label in gold]),
        "other_labels": other_labels,
        "predicted": as_digits([label_index[label] for label in predicted]),
    }
