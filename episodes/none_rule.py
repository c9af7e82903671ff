"""The shared rule for none-of-the-above, for methods that only score classes."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import expit

from relshot.episodes.instances import Floats, Indices
from relshot.episodes.shapes import NONE

Scores = Sequence[float] | None

_RIDGE = 0.1


class NoneRule(NamedTuple):
    """A logistic regression on an episode's best score, its second, and the mean of its rest."""

    weights: Floats
    bias: float
    spread: float

    @classmethod
    def fit(cls, predictions: Sequence[Scores], answers: Indices) -> Self:
        """Only episodes count in which either "none" or the best class would be right."""
        pairs = zip(predictions, answers, strict=True)
        decisive = [(s, a) for s, a in pairs if s and a in (NONE, np.argmax(s))]
        if not decisive:
            return cls(np.zeros(3), 0, 1)
        features = np.array([_features(scores) for scores, _ in decisive])
        centre, spread = features.mean(0), float(features.std()) or 1.0
        x = np.column_stack([(features - centre) / spread, np.ones(len(features))])
        y = np.array([answer == NONE for _, answer in decisive])

        def loss(w: Floats) -> tuple[float, Floats]:
            value = np.logaddexp(0, x @ w).sum() - y @ (x @ w) + _RIDGE / 2 * w @ w
            return value, (expit(x @ w) - y) @ x + _RIDGE * w

        best = minimize(loss, np.zeros(4), jac=True).x
        return cls(best[:3] / spread, best[3] - best[:3] @ centre / spread, spread)

    def applied(self, scores: Scores) -> Scores:
        """With a last score for "none", which is the best where the rule favours it."""
        if not scores:
            return None
        odds = _features(scores) @ self.weights + self.bias
        return [*scores, float(max(scores) + self.spread * odds)]


def _features(scores: Sequence[float]) -> Floats:
    best, *rest = sorted(scores, reverse=True)
    return np.array([best, rest[0], sum(rest) / len(rest)])
