"""A board's entry: one file with a result, its command, and the sheet of each run in it."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from math import isclose
from pathlib import Path
from statistics import fmean
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, Field

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json
from relshot.episodes.hashing import fingerprint
from relshot.episodes.places import BOARD, bench_home
from relshot.episodes.sheets import AnySheet, SampledSheet
from relshot.leaderboards.formats import printable
from relshot.leaderboards.result import FOLD, FOLD_COUNT, Result, summarise_folds, summarise_seeds
from relshot.leaderboards.runs import RESULT, Run, runs_folder

SHIPPED = Path(__file__).with_name("entries")
_FILE_NAME = re.compile(r".*_[0-9a-f]{8}_[0-9a-f]{8}.*")
_CLAIMS = "kind", "metric", "value", "ci", "n", "fingerprint"
SHEET_ERRORS = ArithmeticError, LookupError, TypeError, ValueError
"""What scoring raises for a sheet that has the right fields and invalid content."""


class Part(BaseModel):
    """One seed's run on one fold."""

    id: str
    seed: int | None
    fold: int | None
    fingerprint: str
    sheet: AnySheet

    @property
    def replicate(self) -> object:
        """Its seed. Other software's files have none, so each counts as a seed of its own."""
        return self.id if self.seed is None else self.seed


class Entry(Result):
    """Its `details` are those figures alone that its sheets give."""

    reproduce: str
    runs: list[Part] = Field(min_length=1)

    @classmethod
    def of(cls, run: Run) -> Self:
        """As the run's files have it. `checked` gives one that is fit for a board."""
        singles = [(single.result, single.sheet()) for single in run.singles()]
        parts = [
            Part(id=r.id, seed=r.seed, fold=r.fold, fingerprint=r.fingerprint, sheet=sheet)
            for r, sheet in singles
        ]
        notes = [*run.result.notes, *(note for result, _ in singles for note in result.notes)]
        fields = dict(run.result) | {"curves": {}, "notes": list(dict.fromkeys(notes))}
        return cls(**fields, reproduce=run.result.command, runs=parts)

    @classmethod
    def pooled(cls, entries: Sequence[Self]) -> Self:
        """The runs of several seeds as one entry, unscored. Of one seed's, the longest counts."""
        parts = sorted((part for entry in entries for part in entry.runs), key=lambda p: p.sheet.n)
        together = {
            "id": ",".join(dict.fromkeys(entry.id for entry in entries)),
            "runs": list({(part.replicate, part.fold): part for part in parts}.values()),
            "notes": list(dict.fromkeys(note for entry in entries for note in entry.notes)),
        }
        return entries[0].model_copy(update=together)

    @property
    def sheets(self) -> list[AnySheet]:
        return [part.sheet for part in self.runs]

    @property
    def pools(self) -> frozenset[str]:
        return frozenset(sheet.pool for sheet in self.sheets)

    @property
    def seeds(self) -> list[int]:
        return sorted({part.seed for part in self.runs if part.seed is not None})

    @property
    def is_partial(self) -> bool:
        """Whether it covers only part of a fixed test set, or is a mean of only some folds."""
        fold_count = self.settings.get(FOLD_COUNT)
        if self.fold is None and fold_count:
            runs_per_seed = Counter(part.replicate for part in self.runs)
            if any(run_count != fold_count for run_count in runs_per_seed.values()):
                return True
        return super().is_partial or any(isinstance(s, SampledSheet) for s in self.sheets)

    @property
    def file_name(self) -> str:
        """It ends with a hash of the content, so two different entries never have one name."""
        words = self.task, Path(self.data).stem, self.name
        slug = "_".join(re.sub(r"[^a-z0-9]+", "-", w.lower())[:30].strip("-") for w in words)
        return f"{slug}_{fingerprint(self.id)[:8]}_{fingerprint(self.model_dump_json())[:8]}.json"

    def compute_seed_scores(self) -> list[float]:
        """Score each seed from its sheets, as the mean over its folds."""
        fold_scores = defaultdict(list)
        for part in self.runs:
            fold_scores[part.replicate].append(part.sheet.terms(part.sheet.n).value)
        return [fmean(scores) for scores in fold_scores.values()]

    def find_sheet_error(self) -> str | None:
        """Return why its sheets cannot be compared, or do not give its value; else None.

        Unlike `checked`, it computes no interval, so a board can run it on every entry.
        """
        try:
            value = fmean(self.compute_seed_scores())
            for sheet in self.sheets:  # Only the variance parses the duplicate sentences.
                sheet.variance(np.ones(1))
        except (BenchError, *SHEET_ERRORS) as error:
            return f"its sheet is corrupt: {error}"
        if {sheet.kind for sheet in self.sheets} != {self.kind}:
            return f"its kind is {self.kind}, and it has a sheet of another kind."
        if not _same(self.value, value):
            return f"its value is {self.value}, and its predictions give {value}."
        return None

    def checked(self) -> Self:
        """With the details that its sheets give. Raises if it claims what they do not give."""
        actual = self.rescored()
        details = {k: v for k, v in actual.details.items() if isinstance(v, float | list)}
        claims = {name: getattr(self, name) for name in _CLAIMS}
        figures = {name: getattr(actual, name) for name in claims} | details
        for name, claimed in (claims | {k: self.details.get(k) for k in details}).items():
            if not _same(claimed, figures[name]):
                raise BenchError(
                    f"its {name} is {claimed}, and its predictions give {figures[name]}."
                )
        return self.model_copy(update={"details": details})

    def rescored(self) -> Result:
        by_seed = defaultdict(list)
        for part in sorted(self.runs, key=lambda part: (part.seed or 0, part.fold or 0)):
            own = part.model_dump(include={"id", "seed", "fingerprint"})
            own |= {"kind": part.sheet.kind, "settings": {FOLD: part.fold}}
            by_seed[part.seed].append(self.model_copy(update=dict(part.sheet.score()) | own))
        seeds = [summarise_folds(folds) if folds[1:] else folds[0] for folds in by_seed.values()]
        return summarise_seeds(seeds) if seeds[1:] else seeds[0]

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"runs", "curves"})


def own_board() -> Path:
    return bench_home() / BOARD


def board_folders(board: str | Path | None) -> list[Path]:
    if not board:
        return [own_board(), SHIPPED]
    if not (folder := Path(board).expanduser()).is_dir():
        raise BenchError(f"There is no board folder {folder}. bench submit --board makes one.")
    return [folder]


def entry_files(boards: Iterable[Path]) -> list[Path]:
    """Those that are named as entries are. A repository has other files too."""
    return [
        path
        for board in boards
        for path in sorted(board.rglob("*.json"))
        if _FILE_NAME.fullmatch(path.name)
        and not any(part.startswith(".") for part in path.parts[len(board.parts) :])
    ]


def read_entry(path: Path) -> Entry:
    return read_json(path, Entry, "a board's entry")


def load_entry(path: Path) -> Entry:
    """Read an entry for display, with the notes that only its runs in BENCH_HOME have."""
    entry = read_entry(path)
    return entry.restore_shared_text_notes(runs_folder() / run.id / RESULT for run in entry.runs)


def load_board_entries(board: str | Path | None) -> dict[Path, Entry]:
    """Load the entries of `board`, or of the default boards. Warn of each unreadable file."""
    entries = {}
    for path in entry_files(board_folders(board)):
        try:
            entries[path] = load_entry(path)
        except BenchError as error:
            warnings.warn(printable(f"Skipped an entry file. {error}"), stacklevel=1)
    return entries


def _same(claimed: Any, actual: Any) -> bool:
    if isinstance(claimed, Sequence) and isinstance(actual, list | tuple):
        pairs = zip(claimed, actual, strict=False)
        if claimed and all(isinstance(x, int | float) for x in [*claimed, *actual]):
            pairs = zip(sorted(claimed), sorted(actual), strict=False)  # Seeds in any order.
        return len(claimed) == len(actual) and all(_same(*pair) for pair in pairs)
    if isinstance(claimed, int | float) and isinstance(actual, int | float):
        return isclose(claimed, actual, rel_tol=0, abs_tol=1e-6)
    return bool(claimed == actual)
