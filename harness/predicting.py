"""Labelling new input with the model of a finished run."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from relshot.episodes import answer_tables
from relshot.episodes.catalogue import DATASETS
from relshot.episodes.corpora import read_corpus
from relshot.episodes.episode_split import EpisodeSplit, UnlabelledEpisodes
from relshot.episodes.errors import BenchError
from relshot.episodes.fewshot import FewShotTask
from relshot.episodes.files import check_apart
from relshot.episodes.formats.documents import read_documents
from relshot.episodes.formats.episode_files import read_episodes
from relshot.episodes.formats.examples import read_examples
from relshot.episodes.items import with_fields
from relshot.episodes.labelling import Labelling
from relshot.episodes.matching import Metric
from relshot.episodes.none_rule import NoneRule
from relshot.episodes.sentences import SentenceSplit
from relshot.episodes.shapes import Shape, parse_task
from relshot.episodes.submission import find_inputs, named_shape, write_submission
from relshot.episodes.task import every_input
from relshot.episodes.texts import DocumentSplit
from relshot.episodes.views import View
from relshot.harness.configuring import Device, calibration_size
from relshot.harness.display import Display
from relshot.harness.evaluation import predict as predict_items
from relshot.harness.model_verification import reject_changed_tokenization
from relshot.harness.reference_outputs import read_reference_outputs
from relshot.harness.restoring import method_of, restore_method
from relshot.leaderboards.result import Result
from relshot.leaderboards.runs import Run, RunName, find_run
from relshot.methods.base import Method

_RULE_SHOTS = 5


class _Input(NamedTuple):
    items: Any
    none: float = 0
    """The percentage of none-of-the-above queries to expect."""


def predict(
    run: RunName,
    source: str | Path | Sequence[Any],
    *,
    examples: str | Path | None = None,
    out: str | Path | None = None,
    method: str | type[Method] | None = None,
    encoder: str | None = None,
    device: Device = "auto",
    force: bool = False,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Label `source`: a file, or a list of texts or records. Returns a record for each item.

    A few-shot run answers episodes, or labels sentences from a file of labelled `examples`. `out`
    gets the task's own format; or a table, for .csv and .tsv; or a FewRel submission, for .zip. A
    method of your own must be given again, since a stored result never decides what code runs.
    `encoder` says where the run's encoder is on this machine. A model that no longer gives its
    stored outputs is rejected, unless `force` is set.
    """
    found, target = find_run(run).single("model"), Path(out) if out else None
    result, cls = found.result, method_of(found.result, method)
    given = isinstance(source, str | Path)
    path, text = (Path(str(source)), None) if given else (Path("input.json"), json.dumps(source))
    suffix = target.suffix.lower() if target else ""
    own = [result.settings.get("train_data"), result.data, found.folder]
    check_apart([target], [examples, *own, *[path] * (given and suffix != ".zip")])
    of_episodes = result.kind == "few-shot" and not examples
    if (suffix == ".zip" and not of_episodes) or (suffix in answer_tables.SUFFIXES and of_episodes):
        raise BenchError("A .zip is for a few-shot run's episodes, and a table for sentences.")
    if path.is_dir() and of_episodes and suffix != ".zip":
        raise BenchError(f"{path} is a folder. For a FewRel submission, give --out name.zip.")

    # Every file is checked before any work.
    if suffix == ".zip":
        inputs = {
            name: _Input(file.checked(_read(result, file.path, None).items), file.shape.none)
            for name, file in find_inputs(path).items()
        }
    elif examples:
        inputs = {path.name: _labelling(result, path, text, Path(examples))}
    else:
        inputs = {path.name: _read(result, path, text)}
    predictions, seed = {}, result.seed or 0
    with restore_method(found, cls, encoder, device, force=force) as model:
        for name, (items, none) in inputs.items():
            if not force:
                reject_changed_tokenization(found, model, every_input(items))
            known = _get_calibration(found, model, items, none, force=force) if none else None
            with Display(quiet).bar(name, len(items)) as advance:
                predictions[name], *_ = predict_items(model, items, seed, None, advance, known)

    answers = {name: list(inputs[name].items.answers(made)) for name, made in predictions.items()}
    if target and suffix == ".zip":
        write_submission({k: [a["predicted"] for a in v] for k, v in answers.items()}, target)
        return [{"file": name} | answer for name, of_file in answers.items() for answer in of_file]
    if target and suffix in answer_tables.SUFFIXES:
        answer_tables.write_table(answers[path.name], target)
    elif target:
        inputs[path.name].items.write(predictions[path.name], target)
    return answers[path.name]


def _read(result: Result, path: Path, text: str | None) -> _Input:
    """Labels are not used. Episodes have the rate in their file's name, or else the run's."""
    view, schema = View.of(result.settings), result.labels
    if result.kind == "classification":
        examples = with_fields(read_examples(path, text, labelled=False), view.fields, path)
        return _Input(SentenceSplit(examples, schema, view.mask))
    if result.kind == "extraction":
        documents = with_fields(read_documents(path, text, labelled=False), view.fields, path)
        return _Input(DocumentSplit(documents, schema, cast(Metric, result.metric)))
    if text is not None or path.suffix.lower() != ".json":
        raise BenchError(f"{path} is no JSON file of episodes. To label sentences, add --examples.")
    none = (named_shape(path) or parse_task(result.task)).none
    episodes, relations = read_episodes(path, view.fields)
    shown = view.episodes(replace(episodes, none=none > 0), relations, path)
    return _Input(UnlabelledEpisodes(shown), none)


def _labelling(result: Result, path: Path, text: str | None, examples: Path) -> _Input:
    """Sentences have the share of null labels that the examples have, or else the run's rate."""
    if result.kind != "few-shot":
        raise BenchError(f"--examples is for few-shot runs. This {result.kind} run has its labels.")
    view = View.of(result.settings)
    corpus = read_corpus(examples, view.fields, result.settings["data.null"], required=False)
    queries = with_fields(read_examples(path, text, labelled=False), view.fields, path)
    share = corpus.nulls and min(max(round(100 * corpus.nulls / len(corpus)), 1), 99)
    none = share or parse_task(result.task).none
    return _Input(Labelling(corpus, queries, view, none > 0), none)


def _get_calibration(
    run: Run, model: Method, items: Any, none: float, *, force: bool
) -> EpisodeSplit | NoneRule | None:
    """Return the run's rule or, for other ways, shots or rates, the episodes to fit one on.

    With `force`, the model's scores may have changed, so its stored rule is not used.
    """
    if model.answers_none(model.config):
        return None
    settings, (_, ways, shots) = run.result.settings, items.episodes.support.shape
    shots = min(shots, _RULE_SHOTS) if isinstance(items, Labelling) else shots
    shape, references = Shape(ways, shots, none), None if force else read_reference_outputs(run)
    if references and references.none_rule and shape.name == run.result.task:
        weights, bias, spread = references.none_rule
        return NoneRule(np.array(weights), bias, spread)
    data, split = settings["data"], settings["split"]
    if not settings["data.test_share"] and settings["protocol"] != "paper":
        # A task on dev reads only the training file. A user's evaluated one may have moved.
        data, split = data if data in DATASETS else "fewrel1", "dev"
    task = FewShotTask(
        shape.name,
        data,
        train_data=settings["train_data"],
        split=split,
        protocol=settings["protocol"],
        settings={key: value for key, value in settings.items() if key.startswith("data.")},
    )
    return task.calibration(calibration_size(type(model)))
