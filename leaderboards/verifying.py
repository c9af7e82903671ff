"""Verification of a board: each entry's scores against its sheets, and those against the data."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from relshot.episodes.corpora import Shelf
from relshot.episodes.errors import BenchError
from relshot.episodes.tasks import TaskMaker, rebuild_split, task_kind
from relshot.leaderboards.entry import (
    SHEET_ERRORS,
    Entry,
    Part,
    board_folders,
    entry_files,
    read_entry,
)
from relshot.leaderboards.result import FOLD, FOLD_COUNT


class Verdict(BaseModel):
    path: Path
    fault: str | None = None
    """Why the entry is not verified. None only if its scores and its gold were both confirmed."""


def verify(board: str | Path | None = None) -> list[Verdict]:
    """Verify each entry of `board`, or of the user's own board and the shipped one.

    An entry whose data cannot be loaded fails, as does one that contradicts the data. The entry
    itself says which data to load, so a forged one could otherwise opt out of the check.
    """
    verdicts, gold_cache = [], _GoldCache()
    for path in entry_files(board_folders(board)):
        fault = None
        try:
            entry = read_entry(path)
            _check_scores(entry)
            _check_gold(entry, gold_cache)
        except BenchError as error:
            fault = str(error).removeprefix(f"{path}, ")
        except SHEET_ERRORS as error:
            fault = f"it is corrupt: {error}"
        verdicts.append(Verdict(path=path, fault=fault))
    return verdicts


def _check_scores(entry: Entry) -> None:
    if extra_keys := entry.details.keys() - entry.checked().details.keys():
        raise BenchError(f"its {min(extra_keys)} does not follow from its predictions.")
    if len({(part.seed, part.fold) for part in entry.runs}) < len(entry.runs):
        raise BenchError("it contains two runs with the same seed and fold.")


def _check_gold(entry: Entry, gold_cache: _GoldCache) -> None:
    """Raise a `BenchError` unless every run has the items and gold that the data gives."""
    folds_by_seed = defaultdict(set)
    for part in entry.runs:
        gold = gold_cache.load_gold(entry, part)
        claimed = entry.task, entry.data, part.sheet.pool, part.fingerprint
        if claimed != (gold.task, gold.data, gold.pool, gold.fingerprint):
            raise BenchError(
                f"its items or their gold are not those of {entry.board}. The entry was edited, "
                "or was evaluated on a different copy or split of the data. Run its command again."
            )
        if entry.kind != "few-shot" and part.sheet.n < gold.item_count and not entry.is_partial:
            raise BenchError(
                f"it has {part.sheet.n:,} of the {gold.item_count:,} items of {entry.board}, and "
                "is not marked as shortened."
            )
        folds_by_seed[part.seed].add(part.fold)

    expected_folds = {entry.fold}
    if entry.fold is None and gold.fold_count:
        expected_folds = {*range(gold.fold_count)}
    if any(folds != expected_folds for folds in folds_by_seed.values()):
        raise BenchError(f"its runs do not cover exactly the folds of {entry.board}.")


class _Gold(NamedTuple):
    """What the data gives for one run's arguments."""

    task: str
    data: str
    pool: str
    """The hash of a blank sheet, which covers the gold."""
    fingerprint: str
    item_count: int
    fold_count: int | None


class _GoldCache:
    """Reads the data once for all runs that have the same arguments."""

    def __init__(self) -> None:
        self._outcomes: dict[str, _Gold | str] = {}
        self._corpus_cache = Shelf()

    def load_gold(self, entry: Entry, part: Part) -> _Gold:
        sample = type(part.sheet), part.sheet.n, getattr(part.sheet, "seed", None)
        key = repr((entry.task, entry.arguments.items(), part.fold, sample))
        if key not in self._outcomes:
            try:
                self._outcomes[key] = self._read_gold(entry, part)
            except BenchError as error:
                self._outcomes[key] = str(error)
        if isinstance(outcome := self._outcomes[key], str):
            raise BenchError(f"its gold could not be checked against the data. {outcome}")
        return outcome

    def _read_gold(self, entry: Entry, part: Part) -> _Gold:
        arguments = entry.arguments.items()
        if arguments.split not in (None, "dev"):
            raise BenchError(f"arguments.split must be null or 'dev', not {arguments.split!r}.")
        # Few-shot test episodes do not depend on the training file, which may be absent here.
        needs_train_data = arguments.split or task_kind(entry.task) != "few-shot"
        make_tasks = TaskMaker(
            train_data=arguments.train_data if needs_train_data else None,
            split="dev" if arguments.split else "test",
            episode_seed=arguments.episode_seed or 0,
            settings=arguments.settings | ({} if part.fold is None else {FOLD: part.fold}),
            shelf=self._corpus_cache,
        )
        task, *_ = make_tasks(entry.task, arguments.data)
        split = rebuild_split(task, part.sheet)
        return _Gold(
            task=task.name,
            data=task.data,
            pool=split.read_sheet(None).pool,
            fingerprint=split.fingerprint,
            item_count=task.default_items,
            fold_count=task.settings.get(FOLD_COUNT),
        )
