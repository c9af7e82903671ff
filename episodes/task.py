"""The interface that every kind of task offers the runner."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from pydantic import BaseModel

from relshot.episodes.instances import Indices, Instance
from relshot.episodes.intervals import Interval
lazy from relshot.episodes.sheets import Sheet

Kind = Literal["few-shot", "classification", "extraction"]

WORST, SUREST = 20, 5
"""How many errors, and how many right answers, a report shows."""


class Score(BaseModel):
    """A headline metric in percent with its 95% interval, and further figures by name."""

    metric: str
    value: float
    ci: Interval
    n: int
    details: dict[str, Any] = {}


class Schema(BaseModel):
    """The labels that a supervised model predicts, by name. Few-shot tasks have none."""

    relations: tuple[str, ...] = ()
    entities: tuple[str, ...] = ()
    null: str | None = None
    """The one of `relations` that says that there is no relation."""
    symmetric: tuple[str, ...] = ()
    """Those of `relations` whose direction does not count."""


@dataclass(frozen=True)
class Training[Examples]:
    """All that a method may learn from."""

    examples: Examples
    fingerprint: str
    unlabelled: Sequence[Instance] = ()
    notes: Sequence[str] = ()
    """What a reader of any score from this data must know, such as "unofficial copy"."""
    details: Mapping[str, Any] = field(default_factory=dict)
    held_out: Collection[str] = ()
    """The relations that no model may have been trained on."""
    texts: Collection[str] = ()
    """Those of the examples, without case or spacing."""
    held_out_texts: Collection[str] = ()
    """The reported texts that the examples lack, and that no model may have been trained on."""


class Items[Inputs](Protocol):
    """Items to predict. A prediction is a JSON value, one for each item."""

    def __len__(self) -> int: ...

    def blocks(self, size: int) -> list[Indices]:
        """All items, in groups of about `size` that are best predicted together."""

    def inputs(self, items: Indices) -> Inputs: ...

    def check(self, items: Indices, predictions: Sequence[Any]) -> None:
        """Raise a `BenchError` unless each has the form of a prediction for its item."""


class Split[Inputs, Prediction](Items[Inputs], Protocol):
    """Items whose labels the split keeps. It hands out inputs without them."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def layout(self) -> str:
        """A hash of what the fingerprint is blind to: the items' order, names and extra fields."""

    def score(self, predictions: Sequence[Prediction]) -> Score: ...

    def sheet(self, predictions: Sequence[Prediction]) -> Sheet: ...

    def read_sheet(self, path: Path | None) -> Sheet:
        """For other software's predictions, in the task's own format. None gives a blank one."""

    def records(
        self, predictions: Sequence[Prediction], attention: Callable[[Inputs], Any]
    ) -> Iterator[dict[str, Any]]:
        """Each item with its gold and its prediction. It may ask for a few inputs' `attention`."""


def every_input[Inputs](items: Items[Inputs]) -> Inputs:
    return items.inputs(np.arange(len(items)))


class Task[Examples, Inputs, Prediction](Protocol):
    """A question on a data set: what to learn from, what to select on, and what to report."""

    kind: Kind
    name: str
    data: str
    schema: Schema
    default_items: int
    """How many items a full evaluation has."""
    defaults: Mapping[str, Any]
    """The `preset` and the method settings that suit this data. They yield to the user's."""
    settings: Mapping[str, Any]
    changes: Mapping[str, Any]
    """Those of the `data.*` settings that are not the task's own."""
    notes: Sequence[str]

    def training(self, unlabelled: bool) -> Training[Examples]: ...

    def dev(self, count: int) -> Split[Inputs, Prediction]:
        """Up to `count` items on which to select checkpoints and thresholds."""

    def reported(self, count: int) -> Split[Inputs, Prediction]:
        """Up to `count` items to report: a seeded sample that contains every smaller one."""


def shortened(task: Task[Any, Any, Any], count: int) -> list[str]:
    """The note for an evaluation of that many items, unless it is a full one."""
    full = task.default_items
    if count >= full:
        return []
    # Episodes are random draws, so the first ones are a sample too.
    selection = "first" if task.kind == "few-shot" else "a seeded sample of"
    return [f"shortened: {selection} {count:,} of {full:,}"]
