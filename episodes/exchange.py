"""Files from and for other software: episodes to answer, and predictions to score."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from relshot.episodes import accuracy, extraction_sets, sentences, texts
from relshot.episodes.errors import BenchError, unknown
from relshot.episodes.extraction import TaskSettings, resolve_symmetric
from relshot.episodes.fewshot import FewShotTask
from relshot.episodes.files import check_apart
from relshot.episodes.formats import fewrel
from relshot.episodes.formats.documents import read_documents
from relshot.episodes.formats.episode_files import write_episodes
from relshot.episodes.items import labels_of
from relshot.episodes.matching import score_documents
from relshot.episodes.protocol import SplitName
from relshot.episodes.relabeling import list_entity_types
from relshot.episodes.sampler import Sample
from relshot.episodes.shapes import parse_task
from relshot.episodes.task import Score
from relshot.episodes.tasks import normal_name, task_kind


def export_episodes(
    task: str,
    data: str = "fewrel1",
    *,
    out: str | Path,
    answers: str | Path | None = None,
    episodes: int = FewShotTask.default_items,
    episode_seed: int = 0,
    split: SplitName = "test",
    train_data: str | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Sample:
    """Write the episodes that `run` evaluates, as FewRel leaderboard input, and their answers."""
    if task_kind(task) != "few-shot":
        raise BenchError(f"{task} has no episodes. Name a few-shot task, such as 5w1s.")
    check_apart([out, answers], [data, train_data])
    source = FewShotTask(
        task,
        str(data),
        train_data=train_data,
        split=split,
        episode_seed=episode_seed,
        settings=settings or {},
    )
    if source.settings["data.mask"] != "none":
        raise BenchError("Episodes are written with whole sentences. Drop data.mask.")
    sample = source.reported(episodes).sample
    write_episodes(sample, Path(out))
    if answers:
        fewrel.write_answers(sample.answers.tolist(), Path(answers))
    return sample


def score(
    task: str,
    *,
    gold: str | Path,
    pred: str | Path,
    episodes: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> Score:
    """Score anyone's predictions. A few-shot task's default interval needs its `episodes`."""
    gold, pred = Path(gold), Path(pred)
    if task_kind(task) == "few-shot":
        if settings:
            raise BenchError("Scoring a few-shot task has no settings. Drop --set.")
        given = Path(episodes) if episodes else None
        return accuracy.score_files(parse_task(task), gold, pred, given)
    if episodes:
        raise BenchError(f"{task} takes no --input. Give the labelled sentences as --gold.")
    name, settings = normal_name(task), settings or {}
    if task_kind(task) == "classification":
        null = _only(settings, "data.null").get("data.null", "auto")
        return sentences.score_files(gold, pred, official=name == "semeval", null=null)
    chosen = _only(settings, "data.metric", "data.symmetric", "data.null")
    return _score_documents(name, gold, pred, chosen)


def _score_documents(name: str, gold: Path, pred: Path, settings: Mapping[str, Any]) -> Score:
    """By the criterion of that task, as a run on the same gold would be scored."""
    extraction_sets.check_null(null := str(settings.get("data.null", "auto")), [gold, pred])
    benchmark = extraction_sets.PUBLIC.get(name)
    expected = read_documents(gold, null=null, is_benchmark=bool(benchmark))
    predicted = read_documents(
        pred,
        null=null,
        known_relations={*labels_of(expected), *(benchmark.distinct_labels if benchmark else ())},
        known_entities=list_entity_types(expected),
    )
    own = extraction_sets.own_settings(name, expected, gold)
    options = TaskSettings().updated({**own, **settings}).data
    symmetric = options.symmetric
    if "data.symmetric" in settings:
        symmetric = resolve_symmetric(symmetric, expected)
    predicted = texts.in_order_of(expected, predicted, pred)
    metric = texts.fitting_metric(options.metric, expected, gold)
    metric = texts.fitting_metric(metric, predicted, pred)
    return score_documents(expected, predicted, metric, symmetric)


def _only(settings: Mapping[str, Any], *keys: str) -> Mapping[str, Any]:
    for other in settings.keys() - keys:
        raise unknown("setting for scoring this task", other, keys)
    return settings
