"""The result of a run, and its versioned file."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json, write_text
from relshot.episodes.hashing import fingerprint
from relshot.episodes.intervals import mean_interval
from relshot.episodes.overlap import describe_shared_texts
from relshot.episodes.task import Kind, Schema, Score
from relshot.leaderboards.arguments import Arguments
from relshot.leaderboards.notes import has_shared_text_count, is_shortened

FORMAT = 1
FOLD, FOLD_COUNT = "data.fold", "data.folds"

Curves = dict[str, list[tuple[int, float]]]
"""For each quantity, its value by training step."""


class Versioned(BaseModel):
    """A stored record, which refuses a format that it would misread."""

    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _known(cls, version: int) -> int:
        if version != FORMAT:
            raise ValueError(f"it has format {version}, and this relshot reads {FORMAT}; upgrade")
        return version

    def save(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1) + "\n")


class Seconds(BaseModel):
    train: float
    evaluate: float


class Result(Score, Versioned):
    """A method's score on a task, with all that produced it. docs/results.md has the fields."""

    id: str
    name: str
    method: str
    source: str = ""
    """The method's `module:Class`."""
    kind: Kind
    task: str
    data: str
    preset: str
    encoder: str | None
    seed: int | None
    fingerprint: str
    pool: str = ""
    seconds: Seconds
    notes: list[str]
    extra_information: list[str] = []
    arguments: Arguments = Arguments()
    settings: dict[str, Any]
    hashes: dict[str, str]
    environment: dict[str, str]
    labels: Schema = Schema()
    model: str | None = None
    members: list[str] = []
    curves: Curves = {}
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @property
    def fold(self) -> int | None:
        return self.settings.get(FOLD)

    @property
    def seeds(self) -> list[int]:
        return self.details.get("seeds", []) if self.seed is None else [self.seed]

    @property
    def is_partial(self) -> bool:
        """Whether it covers only part of a fixed test set. Few-shot tasks have no such set."""
        has_item_limit = self.arguments.episodes is not None or is_shortened(self.notes)
        return self.kind != "few-shot" and has_item_limit

    def restore_shared_text_notes(self, run_paths: Iterable[Path]) -> Self:
        """Return it with the count of evaluated texts in training among its notes.

        Results of relshot 0.4.0 have the count in `details` only. Their means and entries lack it
        altogether, and take it from `run_paths`: the result files of their runs, where readable.
        """
        if has_shared_text_count(self.notes):
            return self
        results: list[Result] = [self]
        for path in run_paths:
            with suppress(BenchError):
                results.append(read_json(path, Result, "a result file"))
        counts = (result.details.get("shared_sentences") for result in results)
        notes = [note for n in counts if isinstance(n, int) for note in describe_shared_texts(n)]
        return self.model_copy(update={"notes": [*self.notes, *dict.fromkeys(notes)]})

    @property
    def command(self) -> str:
        """The one that gives this result."""
        return self.command_with(self.arguments)

    def command_with(self, arguments: Arguments) -> str:
        by_class = self.source.endswith(f":{self.method}")  # Python was given the class itself.
        command = arguments.command(
            self.source if by_class else self.method, self.preset, self.seeds
        )
        return command if self.name == self.method else f"{command} --name {shlex.quote(self.name)}"

    @property
    def board(self) -> str:
        """The title of the board that it belongs on, or that the mean of its folds does."""
        return self.titled()

    def titled(self, *more: str) -> str:
        # Samples of a fixed test set share its board, whatever their seed.
        seed = self.kind == "few-shot" and self.arguments.episode_seed
        remarks = [self.arguments.split, seed and f"episode seed {seed}", *more]
        return board_title(self.task, self.data, self.metric, *filter(None, remarks))

    @property
    def variant(self) -> str:
        """Equal where one method was asked for in one way, on whatever task."""
        given = self.arguments
        settings = {k: v for k, v in given.settings.items() if k not in given.items().settings}
        code = self.hashes.get("method_code")
        return fingerprint(
            self.method, self.preset, settings, given.train_data, given.protocol, code
        )

    @property
    def recipe(self) -> str:
        """Equal for runs on one task that differ in their seed, or number of episodes, alone."""
        ignored_keys = "data", "episode_seed", "token_budget"
        settings = {k: v for k, v in self.settings.items() if k not in ignored_keys}
        # The default was stored as "fp32", and now as "auto". The two differ only on a GPU.
        is_override = "inference" in self.arguments.settings
        on_cpu = self.environment.get("device") == "cpu"
        if settings.get("inference") == "fp32" and (on_cpu or not is_override):
            settings["inference"] = "auto"
        return fingerprint(self.method, settings, self.hashes | {"scoring_code": "", "layout": ""})

    @property
    def part(self) -> str:
        """Which seed and fold this is, or of which it is the mean."""
        seed = "mean" if self.seed is None else str(self.seed)
        if self.fold is not None:
            return f"{seed}, fold {self.fold}"
        return f"{seed}, all folds" if self.settings.get(FOLD_COUNT) else seed


def board_title(task: str, data: str, metric: str, *remarks: object) -> str:
    where = task if task == data else f"{task} on {data}"
    return f"{', '.join(map(str, [where, *remarks]))}: {metric}"


def read_result(path: str | Path) -> Result:
    path = Path(path)
    result = read_json(path, Result, "a result file")
    runs_directory = path.resolve().parent.parent
    member_paths = [runs_directory / member / path.name for member in result.members]
    return result.restore_shared_text_notes(member_paths)


def summarise_seeds(results: Sequence[Result]) -> Result:
    """The mean of runs that differ in their training seed alone."""
    mean = _mean(results)
    details = {"seeds": [result.seed for result in results], **mean.details}
    return mean.model_copy(update={"seed": None, "details": details})


def summarise_folds(results: Sequence[Result]) -> Result:
    """The mean of runs that differ in their fold alone."""
    mean = _mean(results)
    items = {result.fingerprint: result.n for result in results}
    settings = {key: value for key, value in mean.arguments.settings.items() if key != FOLD}
    summary = {
        "arguments": mean.arguments.model_copy(update={"settings": settings}),
        "settings": mean.settings | {FOLD: None},
        "details": {"folds": [result.fold for result in results], **mean.details},
        "n": sum(items.values()),
        "fingerprint": mean.fingerprint if len(items) == 1 else fingerprint(sorted(items)),
    }
    return mean.model_copy(update=summary)


def _mean(results: Sequence[Result]) -> Result:
    members = sorted(result.id for result in results)
    values = [result.value for result in results]
    item_sets = len({result.fingerprint for result in results})
    shared = [
        k for k in results[0].details if all(type(r.details.get(k)) is float for r in results)
    ]
    summary = {
        "id": fingerprint(members),
        "value": fmean(values),
        "ci": mean_interval(values, [result.ci for result in results], item_sets),
        "seconds": Seconds(
            train=sum(result.seconds.train for result in results),
            evaluate=sum(result.seconds.evaluate for result in results),
        ),
        "notes": list(dict.fromkeys(note for result in results for note in result.notes)),
        "details": {"values": values} | {k: fmean(r.details[k] for r in results) for k in shared},
        "model": None,
        "members": members,
        "curves": {},
        "created": max(result.created for result in results),
    }
    return results[0].model_copy(update=summary)
