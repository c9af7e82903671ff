"""Counts of right, predicted and gold items by class, from which every F1 follows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from relshot.episodes.instances import Floats, Indices
from relshot.episodes.intervals import Interval, bootstrap_interval


class Counts(NamedTuple):
    """For each class, how many answers were right, were given, and were wanted."""

    right: Floats
    predicted: Floats
    gold: Floats

    def f1(self) -> Floats:
        return _percent(2 * self.right, self.predicted + self.gold)

    def figures(self) -> dict[str, Floats]:
        precision, recall = _percent(self.right, self.predicted), _percent(self.right, self.gold)
        return {"precision": precision, "recall": recall, "f1": self.f1()}

    def macro(self, figure: Floats) -> float:
        """The mean over the classes that the gold has."""
        return float(figure[self.gold > 0].mean()) if self.gold.any() else 0.0

    def value(self, macro: bool) -> float:
        return self.macro(self.f1()) if macro else self.pooled().f1().item()

    def by_class(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        figures = self.figures()
        return {
            name: {part: figure[i].item() for part, figure in figures.items()}
            | {"gold": int(self.gold[i]), "predicted": int(self.predicted[i])}
            for i, name in enumerate(names)
        }

    def pooled(self, classes: Any = slice(None)) -> Counts:
        return Counts(*(column[classes].sum(keepdims=True) for column in self))


class Tally(NamedTuple):
    """A row for each thing that was wanted or given, with its class and the item that it is in."""

    names: list[str]
    type: Indices
    item: Indices
    flags: Indices  # [3, rows]: right, predicted, gold

    @classmethod
    def of_labels(
        cls, classes: Sequence[str | None], gold: Indices, predicted: Indices, right: Any
    ) -> Tally:
        """For one label to an item. Label i is of `classes[i]`, or of no class for None."""
        names = sorted({name for name in classes if name is not None})
        number = {name: i for i, name in enumerate([None, *names], -1)}
        type = np.array([number[name] for name in classes])[np.concatenate([gold, predicted])]
        wanted = np.arange(len(type)) < len(gold)
        flags = np.stack([np.tile(right, 2) & wanted, ~wanted, wanted]).astype(np.int64)
        kept = np.flatnonzero(type >= 0)
        return cls(names, type[kept], kept % len(gold), flags[:, kept])

    def counts(self, weights: Any = None) -> Counts:
        """With each item counted `weights` times."""
        flags = self.flags if weights is None else self.flags * weights[self.item]
        return _summed(self.type, flags, len(self.names))

    def by_class(self) -> dict[str, dict[str, Any]]:
        return self.counts().by_class(self.names)

    def interval(self, macro: bool, unit: Indices) -> Interval:
        """The bootstrap's, with the items of one `unit` drawn together."""
        return bootstrap_interval(lambda n: self.counts(n[unit]).value(macro), int(unit.max()) + 1)

    def without_each(self, macro: bool, unit: Indices) -> Floats:
        """The F1 with each unit left out in turn. Only the classes that it holds change."""
        classes, units = max(len(self.names), 1) if macro else 1, int(unit.max()) + 1
        type = self.type % classes
        cells, cell = np.unique(unit[self.item] * classes + type, return_inverse=True)
        owner, of_class = np.divmod(cells, classes)
        whole, own = _summed(type, self.flags, classes), _summed(cell, self.flags, len(cells))
        rest = Counts(*(total[of_class] - part for total, part in zip(whole, own, strict=True)))

        def totals(before: Any, after: Any) -> Floats:
            return before.sum() + np.bincount(owner, 1.0 * after - before[of_class], units)

        present = totals(whole.gold > 0, rest.gold > 0)
        return totals(whole.f1(), rest.f1()) / np.maximum(present, 1)


def numbered(names: Sequence[str] | Indices) -> Indices:
    """From 0, with one number for equal names."""
    return np.unique(np.array(names, object), return_inverse=True)[1]


def _summed(group: Indices, flags: Indices, groups: int) -> Counts:
    return Counts(*(np.bincount(group, row, groups).astype(float) for row in flags))


def _percent(part: Floats, whole: Floats) -> Floats:
    return 100 * part / np.maximum(whole, 1)
