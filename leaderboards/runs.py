"""A finished run's folder, in BENCH_HOME or copied from another machine."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relshot.episodes.errors import BenchError
from relshot.episodes.files import read_json, read_text
from relshot.episodes.places import RUNS, bench_home
from relshot.episodes.sheets import AnySheet
from relshot.leaderboards.result import Result, Versioned, read_result

RESULT, PREDICTIONS, SHEET = "result.json", "predictions.jsonl", "sheet.json"
WEIGHTS, TRAINED = "weights.safetensors", "trained.txt"

RunName = str | Path | Result
"""A run's id, a unique prefix of it, the path of its result file or folder, or its result."""


class SheetFile(Versioned):
    sheet: AnySheet


@dataclass(frozen=True)
class Run:
    result: Result
    folder: Path

    def singles(self) -> list[Run]:
        """The runs that this is the mean of, or itself. They are beside it, or in BENCH_HOME."""
        singles = []
        for member in self.result.members:
            places = (runs / member for runs in (self.folder.resolve().parent, runs_folder()))
            folder = next((p for p in places if os.path.isfile(p / RESULT)), None)
            if not folder or member == self.result.id:
                raise BenchError(
                    f"{self.result.id[:6]} is a mean, and its run {member} is missing. Copy that "
                    f"run's folder beside {self.folder}."
                )
            singles += open_run(folder).singles()
        return singles or [self]

    def single(self, wanted: str) -> Run:
        if members := self.result.members:
            raise BenchError(
                f"{self.result.id[:6]} is a mean, and has no {wanted}. Name one of its runs: "
                f"{', '.join(member[:6] for member in members)}."
            )
        return self

    def sheet(self) -> AnySheet:
        return read_json(self._file(SHEET), SheetFile, "a run's answer sheet").sheet

    def records(self) -> list[dict[str, Any]]:
        """The record of each evaluated item, in order."""
        path = self.single("predictions")._file(PREDICTIONS)
        try:
            return [json.loads(line) for line in read_text(path).splitlines()]
        except ValueError as error:
            raise BenchError(f"{path} is damaged: {error}. Delete the run, and redo it.") from None

    def weights(self) -> Path:
        return self.single("model")._file(WEIGHTS)

    def trained_texts(self) -> set[str]:
        """The hash of each text that its weights have been trained on."""
        return set(read_text(self._file(TRAINED)).split())

    def _file(self, name: str) -> Path:
        if not (self.folder / name).is_file():
            raise BenchError(
                f"{self.folder} has no {name}. Copy the run's whole folder, or delete it and run "
                f"again: {self.result.command}"
            )
        return self.folder / name


def runs_folder() -> Path:
    return bench_home() / RUNS


def open_run(path: Path) -> Run:
    """From its folder, or its result file."""
    file = path / RESULT if path.is_dir() else path
    return Run(read_result(file), file.parent)


def locate_run(name: RunName) -> Path | None:
    """The folder of the run with that id or prefix; else the path, if there is one."""
    text = name.id if isinstance(name, Result) else str(name)
    folders = (path.parent for path in runs_folder().glob(f"*/{RESULT}"))
    matches = sorted(folder for folder in folders if text and folder.name.startswith(text.lower()))
    if len(matches) > 1:
        names = ", ".join(folder.name for folder in matches[:5])
        raise BenchError(f"{len(matches)} runs begin with {text!r}: {names}. Give more of the id.")
    path = matches[0] if matches else Path(os.path.expanduser(text))  # noqa: PTH111 (never raises)
    return path if text and os.path.exists(path) else None


def find_run(name: RunName) -> Run:
    if path := locate_run(name):
        return open_run(path)
    shown = name.id if isinstance(name, Result) else str(name)
    raise BenchError(f"There is no run {shown!r} in {bench_home()}. See: bench list runs.")
