"""The covariance of episodes that share a sentence; docs/protocol.md derives it."""

import numpy as np

from relshot.episodes.instances import Flags, Floats, Indices


class Sharing:
    """Which episodes hold which sentences.

    `classes` [episodes, ways] numbers the relations. `support` [episodes, ways, shots] and `query`
    [episodes] number the sentences, so that copies of one sentence are equal. None-of-the-above
    counts as one further relation, whose support sentences are never shared.
    """

    def __init__(self, answers: Indices, classes: Indices, support: Indices, query: Indices):
        right = np.arange(classes.shape[1]) == answers[:, None]
        self._relation = np.where(answers < 0, classes.max() + 1, (classes * right).sum(1))
        beside = support[np.arange(len(query)), answers]
        unshared = max(support.max(), query.max()) + 1 + np.arange(beside.size)
        beside = np.where(answers[:, None] < 0, unshared.reshape(beside.shape), beside)
        # A sentence acts for its own relation (as the query, or beside it) or as a rival. Rivals
        # are many and weak, so their estimate is mostly noise: apart, it cannot cancel the other.
        own = np.column_stack([query, beside])
        self._roles = (
            _Role(np.arange(len(query)), self._relation, own),
            _Role(np.nonzero(~right)[0], classes[~right], support[~right]),
        )

    def covariance(self, values: Floats) -> float:
        """Summed over the pairs of different episodes that share a sentence; never negative."""
        residual = _centred(values, self._relation)
        return sum(role.covariance(residual) for role in self._roles)


class _Role:
    """A row is one class of one episode, with the `sentences` [rows, slots] that it brings."""

    def __init__(self, episode: Indices, relation: Indices, sentences: Indices) -> None:
        self._episode, self._relation, self._slots = episode, relation, sentences.shape[1]
        self._sentence = sentences.ravel()
        stride = self._sentence.max() + 1
        uses = episode.repeat(self._slots) * stride + self._sentence
        order = np.argsort(uses, kind="stable")  # They are nearly in order, which this exploits.
        self._use = np.empty_like(order)
        self._use[order] = _is_new(uses[order]).cumsum()
        members = np.sort(relation.repeat(self._slots) * stride + self._sentence)
        self._members = np.bincount(members[_is_new(members)] // stride)[relation]

    def covariance(self, residual: Floats) -> float:
        residual = _centred(residual[self._episode], self._relation)
        weights = residual.repeat(self._slots)
        totals, own = (np.bincount(group, weights) for group in (self._sentence, self._use))
        # Centring forces a relation's sentence totals to sum to zero. Give back what that removes.
        removed = ((self._slots * residual) ** 2 / self._members).sum()
        return max(float((totals**2).sum() - (own**2).sum() + removed), 0.0)


def _is_new(ordered: Indices) -> Flags:
    return np.diff(ordered, prepend=-1) > 0


def _centred(values: Floats, group: Indices) -> Floats:
    return values - np.bincount(group, values)[group] / np.bincount(group)[group]
