"""Whether two sets of predictions for the same items agree, up to numerical noise."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from relshot.episodes.labels import resolve_label

_REDUCED_PRECISIONS = "bf16", "fp16", "int8"


class Agreement(Enum):
    EQUAL = auto()
    """Equal, or within the tolerance. A near-tie may have flipped."""
    DECISION_DIFFERS = auto()
    """Without scores, this may also be a near-tie."""
    SCORES_DIFFER = auto()


def uses_reduced_precision(settings: Mapping[str, Any], device: str) -> bool:
    return device != "cpu" or settings.get("inference") in _REDUCED_PRECISIONS


def compare_predictions(expected: Any, actual: Any, *, is_exact: bool = False) -> Agreement:
    """Compare two predictions of any kind of task.

    Args:
        is_exact: Allow for fp32 rounding alone. Otherwise allow for 16-bit and 8-bit arithmetic,
            whose error grows with the magnitude and the spread of the scores.
    """
    if isinstance(expected, dict) and isinstance(actual, dict) and "entities" in expected:
        sets = [_collect_annotations(prediction) for prediction in (expected, actual)]
        allowed_count = 0 if is_exact else len(sets[0] | sets[1]) / 2
        is_equal = len(sets[0] ^ sets[1]) <= allowed_count
        return Agreement.EQUAL if is_equal else Agreement.DECISION_DIFFERS
    rows = [_get_scores(prediction) for prediction in (expected, actual)]
    decisions = [get_decision(prediction) for prediction in (expected, actual)]
    if rows[0] and rows[0].keys() == rows[1].keys():
        scores = np.array([[row[key] for key in rows[0]] for row in rows], float)
        # A score that masks a class, such as -1e9, says nothing about the noise of the others.
        scale = np.maximum(np.abs(scores), np.abs(scores.max(1)).max()).max(0)
        if is_exact:
            tolerance = 1e-3 * scale + 1e-5
        else:
            spread = (scores.max(1) - np.sort(scores)[:, (scores.shape[1] - 1) // 2]).max()
            tolerance = 0.05 + 0.1 * spread + 0.02 * scale
        if (np.abs(scores[0] - scores[1]) > tolerance).any():
            is_one_hot = np.isin(scores, (0, 1)).all()
            return Agreement.DECISION_DIFFERS if is_one_hot else Agreement.SCORES_DIFFER
        if decisions == [max(row, key=row.__getitem__) for row in rows]:
            return Agreement.EQUAL
    if isinstance(decisions[0], str) and isinstance(decisions[1], str):
        decisions[1] = resolve_label(decisions[1], (decisions[0],))
    return Agreement.EQUAL if decisions[0] == decisions[1] else Agreement.DECISION_DIFFERS


def exceeds_noise(agreements: Sequence[Agreement], *, is_reduced_precision: bool) -> bool:
    """Whether more items differ than near-ties explain."""
    mismatch_count = sum(agreement is not Agreement.EQUAL for agreement in agreements)
    max_fraction = 0.25 if is_reduced_precision else 0.1
    return agreements.count(Agreement.SCORES_DIFFER) >= max(
        min(2, len(agreements)), 0.1 * len(agreements), 1
    ) or mismatch_count > max(1, max_fraction * len(agreements))


def get_decision(prediction: Any) -> Any:
    """Return the label, or the index of the best score."""
    if isinstance(prediction, dict):
        return prediction.get("label")
    scores = _get_scores(prediction)
    return max(scores, key=scores.__getitem__) if scores else prediction


def _get_scores(prediction: Any) -> dict[Any, float]:
    scores = prediction.get("scores") if isinstance(prediction, dict) else prediction
    scores = dict(enumerate(scores)) if isinstance(scores, list) else scores
    if isinstance(scores, dict) and all(isinstance(s, int | float) for s in scores.values()):
        return scores
    return {}


def _collect_annotations(prediction: Mapping[str, Any]) -> set[object]:
    entities = [(e["start"], e["end"], e["type"].casefold()) for e in prediction["entities"]]
    relations = {
        (entities[relation["head"]], relation["type"].casefold(), entities[relation["tail"]])
        for relation in prediction["relations"]
    }
    return {*entities, *relations}
