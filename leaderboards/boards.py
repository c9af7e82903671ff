"""Entries gathered into boards, with the published figures that go beside each."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

lazy import pandas as pd

from relshot.episodes.catalogue import dataset_names
from relshot.episodes.errors import unknown
from relshot.episodes.tasks import listed, normal_name, task_kind
from relshot.leaderboards.entry import Entry, load_board_entries
from relshot.leaderboards.phrases import distinct_titles
from relshot.leaderboards.published import Published, published, published_beside
from relshot.leaderboards.ranking import BoardRow, build_row, rank_rows
from relshot.leaderboards.result import board_title
from relshot.leaderboards.verifying import Verdict


@dataclass(frozen=True)
class Board:
    """One task, data set and metric. The ranked entries answered the same items."""

    title: str
    rows: Sequence[BoardRow]
    """The ranked rows, best first, then the unranked rows."""
    published: Sequence[Published]

    @property
    def entries(self) -> list[Entry]:
        return [row.entry for row in self.rows]

    @property
    def ranks(self) -> list[int | None]:
        """Each entry's position by score, or None if it is unranked."""
        return [row.rank for row in self.rows]

    def frame(self) -> pd.DataFrame:
        """A row for each entry."""
        frame = pd.DataFrame([self._build_record(row) for row in self.rows])
        return frame.astype({"rank": "Int64"}) if self.rows else frame

    def as_json(self) -> list[dict[str, Any]]:
        records = [row.entry.as_json() | self._describe_ranking(row) for row in self.rows]
        records += [figure.as_json() for figure in self.published]
        return [record | {"board": self.title} for record in records]

    def _describe_ranking(self, row: BoardRow) -> dict[str, Any]:
        tied_ids = [self.rows[index].entry.id for index in row.tied_with or ()]
        return {
            "rank": row.rank,
            "tied_with": None if row.tied_with is None else tied_ids,
            "unranked": row.unranked_reason,
            "verified": row.verified,
        }

    def _build_record(self, row: BoardRow) -> dict[str, Any]:
        entry, ranking = row.entry, self._describe_ranking(row)
        # The entity F1 is averaged as the relation F1 is, as in the published figures.
        entity_metric = "entity_f1_macro" if entry.metric.endswith("_macro") else "entity_f1"
        entity_f1 = entry.details.get(entity_metric)
        return {
            "rank": row.rank,
            "name": entry.name,
            "method": entry.method,
            "task": entry.task,
            "data": entry.data,
            "metric": entry.metric,
            "value": entry.value,
            "low": entry.ci[0],
            "high": entry.ci[1],
            "entity_f1": entity_f1 if isinstance(entity_f1, float) else None,
            "n": entry.n,
            "seeds": max(len(entry.seeds), 1),
            "preset": entry.preset,
            "encoder": entry.encoder or "",
            "extra_information": "; ".join(entry.extra_information),
            "train_seconds": entry.seconds.train,
            "evaluate_seconds": entry.seconds.evaluate,
            "device": entry.environment.get("device", ""),
            "notes": "; ".join(entry.notes),
            "id": entry.id,
            "fingerprint": entry.fingerprint,
            "command": entry.reproduce,
            "tied_with": "untested" if row.tied_with is None else " ".join(ranking["tied_with"]),
            "unranked": row.unranked_reason,
            "verified": row.verified,
        }


def leaderboard(
    board: str | Path | None = None,
    tasks: str | Sequence[str] = (),
    data: str | Sequence[str] = (),
    *,
    verdicts: Iterable[Verdict] = (),
) -> list[Board]:
    """Gather entries into boards. An unreadable entry file is skipped with a warning.

    Args:
        board: A directory of entries. Default: the user's own entries and the shipped ones.
        tasks: Only these tasks. Default: all.
        data: Only these data sets. Default: all.
        verdicts: The result of `verify(board)`. Entries that failed are marked and unranked.
    """
    tasks, data = listed(tasks), listed(data)
    for task in tasks:
        task_kind(task)
    tasks = [normal_name(task) for task in tasks]

    def is_selected(row: Entry | Published) -> bool:
        return row.task in (tasks or [row.task]) and row.data in (data or [row.data])

    entries = load_board_entries(board)
    known = {*dataset_names(), *(entry.data for entry in entries.values())}
    known.update(figure.data for figure in published())
    for name in set(data) - known:
        raise unknown("data set", name, known)
    verdict_by_path = {verdict.path: verdict for verdict in verdicts}
    rows = [
        build_row(entry, verdict_by_path.get(path))
        for path, entry in entries.items()
        if is_selected(entry)
    ]
    boards = sorted(map(_build_board, _group_rows(rows)), key=_order)
    titles = distinct_titles([(one.title, min(one.rows[0].entry.pools)) for one in boards])
    boards = [replace(one, title=title) for one, title in zip(boards, titles, strict=True)]

    shown = {figure for one in boards for figure in one.published}
    alone: dict[tuple[str, str], list[Published]] = defaultdict(list)
    for figure in filter(is_selected, published() if tasks or not board else ()):
        if figure not in shown:
            alone[figure.task, figure.data].append(figure)
    return boards + [
        Board(board_title(task, name, figures[-1].metric), [], _by_split(figures))
        for (task, name), figures in alone.items()
    ]


def _group_rows(rows: Iterable[BoardRow]) -> list[list[BoardRow]]:
    """Group rows by their items.

    A partial or unverified entry may have items of its own. It joins the ranked entries that have
    its title, where a second table would rename theirs and add a column to the paper table.
    """
    groups: dict[object, dict[object, BoardRow]] = defaultdict(dict)
    keys_by_title: dict[str, list[object]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: bool(row.unranked_reason)):
        entry = row.entry
        key: object = entry.task, entry.metric, entry.arguments.split, entry.pools
        title = _build_title([entry])
        if not row.unranked_reason:
            keys_by_title[title].append(key)
        elif (row.fault or entry.is_partial) and key not in groups:
            key = next(iter(keys_by_title[title]), key)
        # Two people may submit one run, and may have one file under two paths.
        identity = entry.id, entry.name, entry.value, row.unranked_reason
        groups[key].setdefault(identity, row)
    return [list(group.values()) for group in groups.values()]


def _build_board(rows: Sequence[BoardRow]) -> Board:
    rows = rank_rows(rows)
    entries = [row.entry for row in rows if row.rank] or [row.entry for row in rows]
    figures = next(filter(None, map(published_beside, entries)), [])
    return Board(_build_title(entries), rows, _by_split(figures))


def _build_title(entries: Sequence[Entry]) -> str:
    first = entries[0]
    is_one_fold = first.fold is not None and all(entry.fold == first.fold for entry in entries)
    return first.titled(f"fold {first.fold}") if is_one_fold else first.board


def _by_split(figures: Sequence[Published]) -> list[Published]:
    return sorted(figures, key=lambda f: (f.split == "hidden test", "entity" in f.metric, -f.value))


def _order(board: Board) -> tuple[object, ...]:
    first = board.rows[0].entry
    return first.kind != "few-shot", first.kind, first.data, len(first.task), board.title
