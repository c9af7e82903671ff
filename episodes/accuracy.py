"""Scoring few-shot answers: our own runs', and anyone's files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from relshot.episodes.errors import BenchError
from relshot.episodes.formats import fewrel
from relshot.episodes.formats.episode_files import read_episodes
from relshot.episodes.instances import Indices
from relshot.episodes.intervals import episode_interval, sentence_interval
from relshot.episodes.labels import build_label_map
from relshot.episodes.shapes import NONE, UNANSWERED, Shape
from relshot.episodes.tally import Counts, numbered
from relshot.episodes.task import Score


class Layout(NamedTuple):
    """Numbers for the episodes' relations, support sentences and query sentences."""

    classes: Indices
    support: Indices
    query: Indices


def accuracy(choices: Indices, answers: Indices, layout: Layout | None, none: bool) -> Score:
    correct = choices == answers
    usual = episode_interval(correct)
    score = Score(
        metric="accuracy",
        value=100 * correct.mean(),
        ci=sentence_interval(correct, answers, *layout) if layout else usual,
        n=len(correct),
        details={"interval": "sentences" if layout else "episodes", "episode_ci": list(usual)},
    )
    if none:  # Always answering "none" can have a high accuracy, and has an F1 of 0.
        flags = np.stack([correct & (answers >= 0), choices >= 0, answers >= 0])
        figures = Counts(*flags.sum(1, dtype=float)).figures()
        score.details |= {name: float(figure) for name, figure in figures.items()}
        score.details["none_queries"] = 100 * float((answers == NONE).mean())
    if unanswered := int((choices == UNANSWERED).sum()):
        score.details["unanswered"] = unanswered
    return score


def score_files(shape: Shape, gold: Path, pred: Path, episodes: Path | None) -> Score:
    """Score a flat list of class positions against another."""
    answers, choices = read_positions(gold, shape, gold=True), read_positions(pred, shape)
    if len(choices) != len(answers):
        raise BenchError(
            f"{pred} has {len(choices)} predictions, and {gold} has {len(answers)} answers. "
            "Give one prediction for each episode, in order."
        )
    layout = _read_layout(episodes, len(answers), shape) if episodes else None
    return accuracy(choices, answers, layout, bool(shape.none))


def read_positions(path: Path, shape: Shape, *, gold: bool = False) -> Indices:
    positions = fewrel.read_answers(path)
    if not positions:
        raise BenchError(f"{path} is an empty list. Expected one class position for each episode.")
    others = [NONE] * bool(shape.none) + [UNANSWERED] * (not gold)
    for i, position in enumerate(positions):
        if not 0 <= position < shape.ways and position not in others:
            none = "" if shape.none else f" in a task such as {shape.name}-nota50"
            raise BenchError(
                f"{path}, at [{i}]: {position} is not a class of a {shape.ways}-way episode. "
                f"Positions run from 0 to {shape.ways - 1}; -1 is none-of-the-above{none}."
            )
    return np.array(positions)


def _read_layout(path: Path, count: int, shape: Shape) -> Layout | None:
    episodes, relations = read_episodes(path)
    if len(episodes) != count:
        raise BenchError(f"{path} has {len(episodes)} episodes, and there are {count} answers.")
    if episodes.support.shape[1:] != shape[:2]:
        raise BenchError(f"{path}, at [0]: not a {shape.ways}-way {shape.shots}-shot episode.")
    if not all(relations):
        return None
    sentence = numbered([instance.sentence for instance in episodes.instances])
    labels = [name for names in relations for name in names]
    label_map = build_label_map(labels)
    classes = numbered([label_map[label] for label in labels]).reshape(count, -1)
    return Layout(classes, sentence[episodes.support], sentence[episodes.query])
