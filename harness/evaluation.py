"""Predicting a split block by block, so that an interrupted evaluation goes on where it was."""

import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from relshot.episodes.episode_split import EpisodeSplit, UnlabelledEpisodes
from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json, write_text
from relshot.episodes.instances import Indices
from relshot.episodes.none_rule import NoneRule
from relshot.episodes.sampler import Episodes
from relshot.episodes.task import Items
from relshot.harness.display import Advance
from relshot.harness.seeding import seed_generators
from relshot.methods.base import Method

_MAX_DEPTH = 50


class Predicted(NamedTuple):
    predictions: list[Any]
    seconds: float
    """Spent predicting, in this process and in those it took over from."""
    none_rule: NoneRule | None = None


class _Block(TypedDict):
    predictions: list[Any]
    seconds: float


def predict(
    method: Method,
    split: Items[Any],
    seed: int = 0,
    folder: Path | None = None,
    advance: Advance | None = None,
    calibration: EpisodeSplit | NoneRule | None = None,
) -> Predicted:
    """One prediction for each item. Given a `folder`, finished blocks are kept there.

    `calibration` is the rule that answers none-of-the-above, or the episodes to fit it on.
    """
    if calibration and isinstance(split, UnlabelledEpisodes):
        rule, fitting_seconds = calibration, 0.0
        if not isinstance(rule, NoneRule):
            known, fitting_seconds, _ = predict(
                method, rule.closed(), seed, folder and folder / "rule"
            )
            rule = NoneRule.fit(known, rule.sample.answers)
        scores, scoring_seconds, _ = predict(method, split.closed(), seed, folder, advance)
        return Predicted(list(map(rule.applied, scores)), fitting_seconds + scoring_seconds, rule)

    predictions: list[Any] = [None] * len(split)
    seconds = 0.0
    for items, block in _blocks(method, split, seed, folder):
        for item, prediction in zip(items, block["predictions"], strict=True):
            predictions[item] = prediction
        seconds += block["seconds"]
        if advance:
            advance(len(items), "")
    return Predicted(predictions, seconds)


def predict_in_step(
    method: Method, splits: Mapping[Path, Items[Any]], seed: int, advance: Advance
) -> None:
    """Fill each split's folder with its blocks, taking one of each in turn."""
    streams = [_blocks(method, split, seed, folder) for folder, split in splits.items()]
    for turn in zip_longest(*streams):
        advance(sum(len(items) for items, _ in filter(None, turn)), "")


def _blocks(
    method: Method, split: Items[Any], seed: int, folder: Path | None
) -> Iterator[tuple[Indices, _Block]]:
    for number, items in enumerate(split.blocks(method.block_size)):
        path = folder / f"{number}.json" if folder else None
        if not (block := _saved_block(path, len(items))):
            seed_generators(seed, number)
            start = perf_counter()
            predictions = _predict_fitting(method, split, items)
            block = {"predictions": predictions, "seconds": perf_counter() - start}
            if path:
                write_text(path, json.dumps(block))
        yield items, block


def _saved_block(path: Path | None, size: int) -> _Block | None:
    """One that is damaged is predicted again, like one that is missing."""
    with suppress(BenchError):
        if path and len((block := read_json(path, _Block, "a block"))["predictions"]) == size:
            return block
    return None


def _predict_fitting(method: Method, split: Items[Any], items: Indices) -> list[Any]:
    """No prediction depends on another, so those that do not fit at once are made in halves."""
    with suppress(*method.out_of_memory):  # Only once it is dropped are its tensors freed.
        return _predict_checked(method, split, items)
    if len(items) == 1:
        raise BenchError(
            f"The device has too little memory for item {items[0]} alone. Lower token_budget, "
            "which keeps the trained model."
        )
    halves = np.array_split(items, 2)
    return [one for half in halves for one in _predict_fitting(method, split, half)]


def _predict_checked(method: Method, split: Items[Any], items: Indices) -> list[Any]:
    predictions = predict_inputs(method, split.inputs(items))
    split.check(items, predictions)
    return predictions


def predict_inputs(method: Method, inputs: Any) -> list[Any]:
    """Call `method.predict`, and return one JSON value for each input."""
    input_count = len(inputs)
    predictions = method.predict(copy_inputs(inputs))
    predictions = plain(list(predictions) if isinstance(predictions, Iterator) else predictions)
    if not isinstance(predictions, list) or len(predictions) != input_count:
        raise BenchError(
            f"{type(method).__name__}.predict must return one prediction for each of its "
            f"{input_count} inputs."
        )
    return predictions


def copy_inputs[Inputs](inputs: Inputs) -> Inputs:
    """Copy the mutable containers, so that a method cannot change the data that is scored."""
    if isinstance(inputs, Episodes):
        support, query = inputs.support.copy(), inputs.query.copy()
        return replace(inputs, instances=list(inputs.instances), support=support, query=query)
    return cast(Inputs, list(inputs)) if isinstance(inputs, list) else inputs


@contextmanager
def reject_system_exit(method_name: str) -> Iterator[None]:
    """Turn a method's `sys.exit` into an error. Its exit status could report success."""
    try:
        yield
    except SystemExit as error:
        raise BenchError(f"{method_name} called sys.exit({error.code!r}).") from error


def plain(value: Any, depth: int = 0) -> Any:
    """Convert a method's output, with its arrays and tensors, to a JSON value.

    Raises:
        BenchError: A part has no JSON form, or is not finite. A NaN would score as a guess.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float | int):
        if not abs(value) <= sys.float_info.max:
            shown = value if isinstance(value, float) else "an integer beyond the range of a float"
            raise BenchError(
                f"The method gave {shown}, and its numbers must be finite. If training has "
                "diverged, try a lower train.lr."
            )
        return value
    if value is None or isinstance(value, str):
        return value
    if depth > _MAX_DEPTH:
        raise BenchError(f"The method's output is circular, or nested over {_MAX_DEPTH} levels.")
    if isinstance(value, list | tuple):
        return [plain(part, depth + 1) for part in value]
    if isinstance(value, Mapping):
        return {_convert_key(key): plain(part, depth + 1) for key, part in value.items()}
    raise BenchError(
        f"The method's output contains {value!r:.60} of type {type(value).__name__}, which is not "
        "JSON. Use numbers, strings, None, lists, dicts, arrays and tensors."
    )


def _convert_key(key: object) -> str:
    if isinstance(converted := plain(key), list | dict):
        raise BenchError(f"The method's output has the dict key {key!r:.60}. Use a string.")
    return converted if isinstance(converted, str) else json.dumps(converted)
