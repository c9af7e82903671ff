"""Adding entries to a board: our own runs, and other software's predictions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from relshot.episodes.errors import BenchError
from relshot.episodes.hashing import fingerprint
from relshot.episodes.protocol import SplitName
from relshot.episodes.task import shortened
from relshot.episodes.tasks import TaskMaker
from relshot.leaderboards.arguments import Arguments
from relshot.leaderboards.entry import SHIPPED, Entry, Part, own_board, read_entry
from relshot.leaderboards.result import FOLD, Seconds
from relshot.leaderboards.runs import RunName, find_run

_TOLD = {"name", "value", "reproduce", "encoder", "extra_information", "notes"}


class Submitted(NamedTuple):
    entry: Entry
    path: Path
    new: bool


def submit(*runs: RunName, board: str | Path | None = None) -> list[Submitted]:
    """Score each run again from its sheet, and add it. If one is faulty, none is added."""
    entries = []
    for run in map(find_run, runs):
        entry = Entry.of(run)
        try:
            entries.append(entry.checked())
        except BenchError as error:
            raise BenchError(f"{run.folder} cannot be submitted: {error}") from None
    return [_add(entry, board) for entry in entries]


def submit_predictions(
    pred: str | Path,
    task: str,
    data: str | None = None,
    *,
    name: str,
    command: str = "",
    encoder: str | None = None,
    extra_information: Sequence[str] = (),
    episode_seed: int = 0,
    split: SplitName = "test",
    train_data: str | None = None,
    settings: Mapping[str, Any] | None = None,
    board: str | Path | None = None,
) -> Submitted:
    """Add a file of predictions, in the form that `bench score` takes, for a run's items."""
    make = TaskMaker(train_data, split, episode_seed=episode_seed, settings=settings or {})
    made, *others = make(task, data and str(data))
    if others:
        raise BenchError(f"{task} has folds. Say which one the file is for: --set data.fold=0.")
    sheet = made.reported(made.default_items).read_sheet(Path(pred))
    evaluated = made.reported(sheet.n).fingerprint
    run_id = fingerprint(name, sheet.model_dump_json())
    fold = made.settings.get(FOLD)
    # External software trains on the files as given, including any test texts in them.
    overlap_notes = getattr(made, "overlap_notes", ())
    entry = Entry(
        **dict(sheet.score()),
        id=run_id,
        name=name,
        method=name,
        kind=made.kind,
        task=made.name,
        data=made.data,
        preset="",
        encoder=encoder,
        seed=None,
        fingerprint=evaluated,
        seconds=Seconds(train=0, evaluate=0),
        notes=["by other software", *made.notes, *overlap_notes, *shortened(made, sheet.n)],
        extra_information=list(extra_information),
        arguments=Arguments.of(made, sheet.n, {}),
        settings=dict(made.settings),
        hashes={},
        environment={},
        reproduce=command,
        runs=[Part(id=run_id, seed=None, fold=fold, fingerprint=evaluated, sheet=sheet)],
    )
    return _add(entry.checked(), board)


def _add(entry: Entry, board: str | Path | None) -> Submitted:
    """An entry that is there already stays, unless it is this very run, described otherwise."""
    folder = Path(board).expanduser() if board else own_board()
    installed = not (SHIPPED.parents[1] / "pyproject.toml").exists()
    if installed and folder.resolve().is_relative_to(SHIPPED.resolve()):
        raise BenchError("The board that comes with relshot is read-only. Name another --board.")
    renamed = []
    for path in folder.glob(f"*_{entry.file_name.split('_')[-2]}_*.json"):
        try:
            there = read_entry(path)
        except BenchError:  # A corrupt file must not block the submission of an intact entry.
            continue
        if (there.id, there.sheets) == (entry.id, entry.sheets):
            if there.model_dump(include=_TOLD) == entry.model_dump(include=_TOLD):
                return Submitted(there, path, new=False)
            renamed += [path] * (there.created == entry.created or not entry.seeds)
    entry.save(path := folder / entry.file_name)
    for outdated in set(renamed) - {path}:
        outdated.unlink()
    return Submitted(entry, path, new=True)
