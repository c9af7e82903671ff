"""Checks, before `predict` labels anything, that a restored model gives its stored outputs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import noise
from relshot.episodes.instances import Indices, Instance, Span
from relshot.episodes.items import blocks_by_length
from relshot.episodes.task import every_input
from relshot.episodes.tasks import TaskMaker
from relshot.episodes.text import aligned, as_text, get_tokens
from relshot.harness.agreement import (
    Agreement,
    compare_predictions,
    exceeds_noise,
    uses_reduced_precision,
)
from relshot.harness.evaluation import predict_inputs
from relshot.harness.reference_outputs import (
    REFERENCE_OUTPUTS,
    ReferenceBatch,
    ReferenceOutputs,
    get_sample_size,
    read_reference_outputs,
)
from relshot.harness.seeding import seed_generators
from relshot.harness.sources import CodeDependencies
from relshot.harness.state_snapshot import StateSnapshot
from relshot.leaderboards.result import Result
from relshot.leaderboards.runs import Run
from relshot.methods.base import Method

ADVICE = "Restore it, run again, or add --force to predict with the model as it is now."


class ModelVerifier:
    """Compares the method that was restored from `run` onto `device` with what the run stored.

    Args:
        build_method: Restores a new instance.
        has_changed: Whether the method's code or encoder differs from the run's.
    """

    def __init__(
        self,
        run: Run,
        build_method: Callable[[], Method],
        code: CodeDependencies,
        device: str,
        *,
        has_changed: bool,
    ) -> None:
        self._run, self._build_method, self._code = run, build_method, code
        self._seed, self._has_changed = run.result.seed or 0, has_changed
        devices = device, run.result.environment.get("device", "cpu")
        self._is_reduced = any(uses_reduced_precision(run.result.settings, d) for d in devices)
        self.method = build_method()
        self._snapshot = StateSnapshot(self.method, code.user_modules)

    def verify_outputs(self) -> None:
        """Raise a `BenchError` if the outputs differ, or may differ and cannot be tested."""
        if references := read_reference_outputs(self._run):
            self._verify_references(references)
        elif self._has_changed and (self._code.has_user_code or not self.method.address):
            self._verify_records()
        self._snapshot.restore()

    def _verify_references(self, references: ReferenceOutputs) -> None:
        is_edited = references.user_code_hash != self._code.compute_hash(user_code_only=True)
        batches = [references.bundled, references.evaluated if self._has_changed else None]
        if is_edited and not any(batches):
            self._verify_records()
        for batch in filter(None, batches):
            if mismatch := self._find_mismatch(batch, self._seed):
                # A mismatch proves nothing if the method does not reproduce its own answers.
                seed = self._seed if batch is references.bundled else self._seed + 1
                if is_edited or not self._is_random(batch, seed):
                    raise self._build_error(mismatch)

    def _verify_records(self) -> None:
        """Predict evaluated items again, for a run that has no reference outputs."""
        result, records = self._run.result, self._run.records()
        mismatch = None
        for inputs, first_block in _rebuild_inputs(result, records, self.method):
            sample = np.argsort(noise(self._seed, np.arange(len(records))))
            selected, outputs = _select_records(inputs, records, sample[: get_sample_size(inputs)])
            batch = ReferenceBatch.from_inputs(selected, outputs)
            if not (mismatch := self._find_mismatch(batch, self._seed)):
                return
            # A random or transductive method gives the same answers only in the same call.
            selected, outputs = _select_records(inputs, records, first_block)
            self._snapshot.restore()
            method = self._build_method()
            seed_generators(self._seed, 0)
            if not self._compare_outputs(outputs, predict_inputs(method, selected)):
                return
        if mismatch:
            raise self._build_error(mismatch)
        if self._code.has_user_code:
            raise BenchError(
                f"The code of {result.method} may have changed since run {result.id[:6]}, and the "
                f"evaluated data {result.data!r}, which could show that, is missing or has "
                f"changed. {ADVICE}"
            )

    def _predict_batch(self, batch: ReferenceBatch, *seed: int) -> list[Any]:
        self._snapshot.restore()
        seed_generators(*seed)
        return predict_inputs(self.method, batch.build_inputs())

    def _find_mismatch(self, batch: ReferenceBatch, *seed: int) -> str | None:
        return self._compare_outputs(batch.outputs, self._predict_batch(batch, *seed))

    def _compare_outputs(self, stored: list[Any], predicted: list[Any]) -> str | None:
        """Describe the mismatch, if there is one."""
        is_exact = self._has_changed and not self._is_reduced
        pairs = list(zip(stored, predicted, strict=True))
        agreements = [compare_predictions(*pair, is_exact=is_exact) for pair in pairs]
        differing = [p for p, a in zip(pairs, agreements, strict=True) if a is not Agreement.EQUAL]
        if not differing or not (is_exact or exceeds_noise(agreements, is_reduced_precision=True)):
            return None
        expected, actual = differing[0]
        return (
            f"{len(differing)} of {len(pairs)} reference inputs get other outputs, such as "
            f"{actual!r:.90} instead of {expected!r:.90}"
        )

    def _is_random(self, batch: ReferenceBatch, other_seed: int) -> bool:
        repeated = batch.model_copy(update={"outputs": self._predict_batch(batch, self._seed)})
        return self._find_mismatch(repeated, other_seed) is not None

    def _build_error(self, mismatch: str) -> BenchError:
        cause = "Its code or encoder has changed"
        if not self._has_changed:
            cause = (
                "A file or library that it uses has changed, or it depends on hash() or the order "
                "of a set, which differ between processes"
            )
        return BenchError(
            f"The model of run {self._run.result.id[:6]} no longer gives its stored outputs: "
            f"{mismatch}. {cause}. {ADVICE}"
        )


def reject_changed_tokenization(run: Run, method: Method, inputs: Any) -> None:
    """Raise a `BenchError` if a run without reference outputs would get other subwords.

    Such a model encoded each word alone. Its records lack the running text that would show that.
    """
    marker = getattr(getattr(method, "encoder", None), "_marker", None)
    if not marker or (run.folder / REFERENCE_OUTPUTS).exists():
        return
    tokenizer, items = marker.subword_tokenizer, getattr(inputs, "instances", inputs)
    if tokenizer.isolates_words:
        return
    sentences = [item.tokens if isinstance(item, Instance) else get_tokens(item) for item in items]
    for tokens, encoding in zip(sentences, tokenizer.encode_sentences(sentences), strict=True):
        if encoding.ids != [i for word in tokenizer.encode_words(tokens) for i in word]:
            raise BenchError(
                f"Run {run.result.id[:6]} was trained with an earlier tokenization, which gives "
                f"{' '.join(tokens)!r:.60} other subwords. Run again, or add --force."
            )


def _select_records(
    inputs: Any, records: list[dict[str, Any]], items: Indices
) -> tuple[Any, list[Any]]:
    """Return the inputs and the stored predictions of `items`."""
    selected = [records[item] for item in items]
    if isinstance(inputs, list):
        outputs: list[Any] = [
            {"label": record["predicted"], "scores": record.get("scores")}
            if "predicted" in record
            else {key: record[key] for key in ("entities", "relations")}
            for record in selected
        ]
        return [inputs[item] for item in items], outputs
    score_count = inputs.support.shape[1] + inputs.none
    outputs = [record["scores"] and record["scores"][:score_count] for record in selected]
    return inputs[items], outputs


def _rebuild_inputs(
    result: Result, records: list[dict[str, Any]], method: Method
) -> Iterator[tuple[Any, Indices]]:
    """Yield each plausible form of the evaluated inputs, with the indices of the first block.

    Records lack the sentences of episodes, further fields, and how a text was split into words.
    """
    if result.kind != "few-shot" and not result.settings.get("data.fields"):
        candidates: list[list[Any]]
        if result.kind == "classification":
            spans = [(Span(*record["head"]), Span(*record["tail"])) for record in records]
            pairs = zip(records, spans, strict=True)
            candidates = [[Instance(tuple(record["tokens"]), *ends) for record, ends in pairs]]
        else:
            texts = [record["text"] for record in records]
            candidates = [list(map(as_text, texts)), [aligned(t.split(), t) for t in texts]]
        for inputs in candidates:
            yield inputs, _get_first_block(inputs, method)
    if not (split := _reload_split(result)):
        return
    if result.kind == "few-shot":
        if split.fingerprint == result.fingerprint:
            episodes = every_input(split)
            has_nota = episodes.none and method.answers_none(method.config)
            yield replace(episodes, none=has_nota), split.blocks(method.block_size)[0]
        return
    items = split.examples if result.kind == "classification" else split.documents
    by_id = dict(zip((item.id for item in items), every_input(split), strict=True))
    if all(record["id"] in by_id for record in records):
        inputs = [by_id[record["id"]] for record in records]
        yield inputs, _get_first_block(inputs, method)


def _get_first_block(inputs: list[Any], method: Method) -> Indices:
    lengths = [len(item.tokens if isinstance(item, Instance) else item.words) for item in inputs]
    return blocks_by_length(lengths, method.block_size)[0]


def _reload_split(result: Result) -> Any:
    """Read the run's evaluated data again. Returns None if it is no longer available."""
    arguments = result.arguments
    settings = {key: value for key, value in arguments.settings.items() if key.startswith("data.")}
    try:
        task, *_ = TaskMaker(
            arguments.train_data,
            cast(Any, arguments.split or "test"),
            cast(Any, arguments.protocol or "standard"),
            episode_seed=arguments.episode_seed or 0,
            settings=settings,
        )(result.task, arguments.data)
        return task.reported(result.n if result.kind == "few-shot" else task.default_items)
    except BenchError:
        return None
