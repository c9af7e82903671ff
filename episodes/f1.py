"""F1 for classification, as SemEval-2010 Task 8's scorer defines it."""

from collections.abc import Sequence

import numpy as np

from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Flags, Indices
from relshot.episodes.labels import MAX_LABELS, undirected
from relshot.episodes.tally import Tally, numbered
from relshot.episodes.task import Score


def relation_tally(
    labels: Sequence[str], null: str | None, gold: Indices, predicted: Indices
) -> Tally:
    """By relation, where a wrong direction is an error. One past `labels` is a skipped answer."""
    return Tally.of_labels(_relations(labels, null), gold, predicted, gold == predicted)


def score_labels(
    gold: Sequence[str],
    predicted: Sequence[str | None],
    null: str | None,
    sentences: Sequence[str] | Indices,
    *,
    official: bool = False,
) -> Score:
    """Macro-F1 over relations, without the null label; a wrong direction is an error.

    `None` is a skipped answer. Items with equal `sentences` are resampled together. The `official`
    micro-average overlooks answers of a relation that the gold lacks.
    """
    labels = sorted({*gold, *(label for label in predicted if label is not None)})
    if len(labels) > MAX_LABELS:
        raise BenchError(f"There are {len(labels):,} labels, over the limit of {MAX_LABELS:,}.")
    number = {label: i for i, label in enumerate([*labels, None])}
    wanted, given = (np.array([number[label] for label in row]) for row in (gold, predicted))
    relations = relation_tally(labels, null, wanted, given)
    counts = relations.counts()
    if not counts.gold.any():
        raise BenchError(f"Every one of the {len(gold):,} gold labels is {null}: F1 is undefined.")

    def macro_f1(classes: Sequence[str | None], right: Flags) -> float:
        return Tally.of_labels(classes, wanted, given, right).counts().value(macro=True)

    directed = [None if label == null else label for label in [*labels, None]]
    relation = np.array(_relations(labels, null), object)
    figures = counts.figures()
    micro = counts.pooled(counts.gold > 0) if official else counts.pooled()
    confusion = np.zeros((len(labels), len(labels) + 1), np.int64)
    np.add.at(confusion, (wanted, given), 1)
    details = {
        **{f"macro_{name}": counts.macro(figures[name]) for name in ("precision", "recall")},
        **{f"micro_{name}": figure.item() for name, figure in micro.figures().items()},
        "macro_f1_directed_labels": macro_f1(directed, wanted == given),
        "macro_f1_any_direction": macro_f1([*relation], relation[wanted] == relation[given]),
        "accuracy": 100 * float((wanted == given).mean()),
        "skipped": int(confusion[:, -1].sum()),
        "null_label": null,
        "relations": counts.by_class(relations.names),
        "confusion": {"labels": labels, "counts": confusion[:, :-1].tolist()},
    }
    unit = numbered(sentences)
    value, interval = counts.value(macro=True), relations.interval(True, unit)
    return Score(metric="macro_f1", value=value, ci=interval, n=len(gold), details=details)


def _relations(labels: Sequence[str], null: str | None) -> list[str | None]:
    return [*(None if label == null else undirected(label) for label in labels), None]
