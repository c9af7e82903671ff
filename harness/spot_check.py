"""Checks that evaluated items get the same prediction alone, from a fresh method.

Otherwise information has passed between items: the support sets of other episodes, for one, show
which sentences share a relation. Only a first mismatch leads to the longer tests.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import sqrt
from time import perf_counter
from typing import Any

import numpy as np

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import noise
from relshot.episodes.sampler import Episodes
from relshot.harness.agreement import (
    Agreement,
    compare_predictions,
    exceeds_noise,
    get_decision,
    uses_reduced_precision,
)
from relshot.harness.evaluation import predict_inputs
from relshot.harness.jobs import Job
from relshot.harness.loaded_model import LoadedModel
from relshot.harness.seeding import seed_generators
from relshot.harness.state_snapshot import StateSnapshot
from relshot.methods.base import Method

_TIME_FRACTION, _MIN_BUDGET_SECONDS = 0.008, 0.02
_MAX_ITEMS, _MAX_EXTENDED_ITEMS = 16, 48
_SEEDING_NAMES = {
    "default_rng", "Generator", "manual_seed", "Random", "random_state", "RandomState", "seed",
}  # fmt: skip


class ItemDependenceError(BenchError):
    """A prediction depends on other evaluated items."""


class SpotCheck:
    """The check of one finished evaluation.

    Args:
        predictions: The method's, for each item of the job's split.
        run_seconds: The time that the run has taken, of which the check gets a fraction.
    """

    def __init__(
        self, job: Job, model: LoadedModel, predictions: Sequence[Any], run_seconds: float
    ) -> None:
        self._job, self._model = job, model
        split: Any = job.setup.split
        self._items, self._predictions = split, predictions
        if job.setup.calibration:  # The last score is the harness's own.
            self._items = split.closed()
            self._predictions = [scores and scores[:-1] for scores in predictions]
        self.budget_seconds = max(_TIME_FRACTION * run_seconds, _MIN_BUDGET_SECONDS)
        order = np.argsort(noise(job.seed, np.arange(len(predictions)))).tolist()
        self.sample = [item for item in order if predictions[item] is not None]
        """The answered items, in random order."""
        self.is_reproducible = not model.method.transductive
        """Whether the items would get the same predictions in another call, up to rounding."""
        self._is_reduced = uses_reduced_precision(job.setup.settings, job.setup.device)
        self._method, self._snapshot = model.method, model.initial_state
        self._seed_count = 0
        self._is_random = False

    @contextmanager
    def preserve_state(self) -> Iterator[None]:
        """Restore the evaluated method afterwards, with the caches that later jobs can use."""
        current = StateSnapshot(self._model.method, self._job.setup.method_code.user_modules)
        try:
            yield
        finally:
            current.restore()

    def get_fresh_method(self) -> Method:
        """Return the method as it was before it saw any evaluated item."""
        # Construction also resets closures and library objects, such as a random generator.
        is_cheap = self._model.load_seconds < self.budget_seconds / _MAX_ITEMS
        if self._is_random or (is_cheap and not self._method.trains):
            return self._model.rebuild()
        return self._reset_method()

    def verify_independence(self) -> None:
        """Raise `ItemDependenceError` unless the sampled items' predictions hold."""
        method, start = self._model.method, perf_counter()
        max_count = _MAX_ITEMS
        if method.address:  # Requests may cost money, even if they are fast.
            max_count = min(max_count, max(1, len(self._predictions) // 100))
        for count, item in enumerate(self.sample[:max_count] if not method.transductive else (), 1):
            try:
                alone = self._predict_alone(self.get_fresh_method, item)
            except Exception:  # The reset may have been incomplete. A new instance will tell.
                alone = None
            exact_agreement = compare_predictions(self._predictions[item], alone, is_exact=True)
            self.is_reproducible &= self._is_reduced or exact_agreement is Agreement.EQUAL
            items = self.sample[count - 1 :] + self.sample[: count - 1]
            if self._compare_with_evaluation(item, alone) is not Agreement.EQUAL:
                self._investigate_mismatch(items[:_MAX_EXTENDED_ITEMS])
                return
            if self._compute_gain(item, alone) > 0:  # A near-tie, or a leak with small scores.
                self._compare_accuracy(items[:_MAX_EXTENDED_ITEMS])
                return
            if (perf_counter() - start) * (count + 1) / count > self.budget_seconds:
                return

    def _investigate_mismatch(self, items: list[int]) -> None:
        """Separate dependence on other items from near-ties and from random answers."""
        self._rebuild_method()
        agreements, example = [], ""
        for item in items:
            alone = self._predict_alone(self._reset_method, item)
            if self._answers_randomly(item, alone):
                self._is_random, self.is_reproducible = True, False
                self._compare_accuracy(items)
                return
            agreements.append(self._compare_with_evaluation(item, alone))
            mismatch_count = len(agreements) - agreements.count(Agreement.EQUAL)
            if mismatch_count * 10 < len(agreements):
                return
            if agreements[-1] is not Agreement.EQUAL and not example:
                example = (
                    f"Item {item} got {self._predictions[item]!r:.80} in the evaluation, but "
                    f"{alone!r:.80} alone from a fresh method"
                )
        if exceeds_noise(agreements, is_reduced_precision=self._is_reduced):
            raise self._build_error(f"{example}; {mismatch_count} of {len(items)} items differ")

    def _answers_randomly(self, item: int, alone: Any) -> bool:
        """Whether the same input gets other answers with other seeds, or in other positions."""
        repeats = [self._predict_alone(self._reset_method, item) for _ in range(2)]
        if self._job.setup.method_code.used_identifiers & _SEEDING_NAMES:
            repeats += self._predict_items(self._reset_method(), [item] * 3)
        return any(compare_predictions(alone, other) is not Agreement.EQUAL for other in repeats)

    def _compare_accuracy(self, items: list[int]) -> None:
        """Sign test: the method must not be more accurate among the other items than alone."""
        gain = discordant_count = 0
        for count, item in enumerate(items, 1):
            difference = self._compute_gain(item, self._predict_alone(self._reset_method, item))
            gain, discordant_count = gain + difference, discordant_count + abs(difference)
            if gain > 4 * sqrt(discordant_count):
                raise self._build_error(
                    f"Of {count} items, {gain} more were correct in the evaluation than alone "
                    "from a fresh method"
                )
            if gain < count / 3 - 2:
                return

    def _compute_gain(self, item: int, alone: Any) -> int:
        """Return 1 if only the evaluation's prediction is correct, -1 if only `alone`, else 0."""
        split: Any = self._job.setup.split
        if self._job.setup.task.kind == "few-shot":
            gold = split.sample.answers[item]
        elif examples := getattr(split, "examples", None):
            gold = examples[item].relation
        else:
            return 0
        return int(get_decision(self._predictions[item]) == gold) - int(get_decision(alone) == gold)

    def _rebuild_method(self) -> None:
        self._method = self._model.rebuild()
        self._snapshot = StateSnapshot(self._method, self._job.setup.method_code.user_modules)

    def _reset_method(self) -> Method:
        if not self._snapshot.is_restorable:
            self._rebuild_method()
        self._snapshot.restore()
        return self._method

    def _predict_alone(self, get_method: Callable[[], Method], item: int) -> Any:
        try:
            return self._predict_items(get_method(), [item])[0]
        except Exception:  # Code such as `squeeze()` fails on a batch of one item.
            return self._predict_items(get_method(), [item, item])[0]

    def _predict_items(self, method: Method, items: list[int]) -> list[Any]:
        self._seed_count += 1
        seed_generators(self._job.seed, self._seed_count, len(self._predictions))
        inputs = self._items.inputs(np.array(items))
        predictions = predict_inputs(
            method, inputs.compact() if isinstance(inputs, Episodes) else inputs
        )
        self._items.check(np.array(items), predictions)
        return predictions

    def _compare_with_evaluation(self, item: int, alone: Any) -> Agreement:
        return compare_predictions(self._predictions[item], alone)

    def _build_error(self, evidence: str) -> ItemDependenceError:
        return ItemDependenceError(
            f"The predictions of {self._job.setup.method_name} depend on other evaluated items, "
            f"so no result is stored. {evidence}. Keep batch statistics and earlier calls out of "
            "`predict`, or declare the class attribute `transductive = True`, which boards show."
        )
