"""One table for a paper: a row for each variant, and a column for each board."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import pandas as pd

from relshot.episodes.errors import BenchError, unknown
from relshot.leaderboards.boards import Board
from relshot.leaderboards.difference import LEVEL, is_significant
from relshot.leaderboards.entry import Entry
from relshot.leaderboards.formats import Footnotes, Table, drop_empty_columns
from relshot.leaderboards.phrases import caveats, distinct_names


class _RowKey(NamedTuple):
    is_unranked: bool
    variant: str


class _Cell(NamedTuple):
    """The pooled seeds of one variant on one board."""

    entry: Entry
    seed_scores: list[float]
    unranked_reason: str | None


def build_paper_table(
    boards: Sequence[Board], baseline: str | None, numbered: bool = True
) -> Table:
    """Build the table. Unranked entries get rows of their own, below the others.

    Args:
        boards: The columns. Boards without entries are left out.
        baseline: The name of the row that the others are tested against. Default: the best.
        numbered: Whether the notes column has footnote numbers, or the notes themselves.
    """
    boards = [board for board in boards if board.rows]
    if not boards:
        raise BenchError("There are no entries for a table. Add some with bench submit.")
    columns = dict(zip(_build_headings(boards), map(_pool_variants, boards), strict=True))
    names = _name_rows(columns.values())
    if baseline is not None and baseline not in names.values():
        raise unknown("row for --baseline", baseline, names.values())

    texts, bold, untested = {}, set(), []
    for heading, column in columns.items():
        ranked = {names[key]: cell for key, cell in column.items() if not key.is_unranked}
        significant_names = set()
        if ranked:
            best = max(ranked, key=lambda name: fmean(ranked[name].seed_scores))
            bold.add((list(names.values()).index(best), heading))
            if reference := ranked.get(baseline or best):
                significant_names = {
                    name
                    for name, cell in ranked.items()
                    if is_significant(reference.entry.sheets, cell.entry.sheets)
                }
            else:
                untested.append(f"{heading} has no ranked entry of {baseline}, and is untested.")
        texts[heading] = {
            names[key]: _format_cell(cell, names[key] in significant_names)
            for key, cell in column.items()
        }

    frame = pd.DataFrame(texts, index=list(names.values())).fillna("–")
    frame.insert(0, "method", frame.index)
    footnotes = Footnotes()
    row_notes = [_collect_notes(columns, key) for key in names]
    frame["notes"] = list(map(footnotes.register if numbered else "; ".join, row_notes))
    legend = (
        "The best of a column is in bold. ± is the standard deviation over seeds. * differs from "
        f"{baseline or 'the best'} in a paired test (p < {LEVEL} for that pair)."
    )
    if any(key.is_unranked for key in names):
        legend += " † is unranked and untested."
    metrics = ", ".join(dict.fromkeys(board.rows[0].entry.metric for board in boards))
    frame = drop_empty_columns(frame.reset_index(drop=True))
    notes = [legend, *untested, *footnotes.format_lines()]
    return Table(f"Results ({metrics})", frame, notes, set(texts), bold)


def _pool_variants(board: Board) -> dict[_RowKey, _Cell]:
    """Pool each variant's seeds. A variant run on other data or files gets a separate key."""
    groups = defaultdict(list)
    for index, row in sorted(enumerate(board.rows), key=lambda x: x[1].entry.created.timestamp()):
        entry = row.entry
        # Unverified entries are never pooled: their sheets may be unusable.
        groups[entry.name, entry.recipe, row.unranked_reason, row.fault and index].append(row)
    cells: dict[_RowKey, _Cell] = {}
    for (name, recipe, reason, _), rows in groups.items():
        entry = Entry.pooled([row.entry for row in rows])
        key = _RowKey(reason is not None, f"{name} {entry.variant}")
        while key in cells:
            key = key._replace(variant=f"{key.variant} {recipe}")
        scores = [entry.value] if rows[0].fault else entry.compute_seed_scores()
        cells[key] = _Cell(entry, scores, reason)
    return dict(sorted(cells.items(), key=lambda item: (item[0].is_unranked, _sort_score(item[1]))))


def _sort_score(cell: _Cell) -> float:
    """An unranked score may be NaN, which would corrupt the order."""
    return 0 if cell.unranked_reason else fmean(cell.seed_scores)


def _name_rows(columns: Iterable[Mapping[_RowKey, _Cell]]) -> dict[_RowKey, str]:
    """Give each row a unique name. An unranked row never changes the name of a ranked one."""
    entries = {key: cell.entry for column in columns for key, cell in column.items()}
    names: dict[_RowKey, str] = {}
    for is_unranked in (False, True):
        section = {key: entry for key, entry in entries.items() if key.is_unranked == is_unranked}
        ranked_names = {entries[key].name for key in names}
        for key, name in zip(section, distinct_names(section.values()), strict=True):
            if name in ranked_names:
                name += " (unranked)"
            while name in names.values():
                name += "'"
            names[key] = name
    return names


def _build_headings(boards: Sequence[Board]) -> list[str]:
    short = [board.title.rpartition(": ")[0] for board in boards]
    return [s if short.count(s) == 1 else b.title for s, b in zip(short, boards, strict=True)]


def _format_cell(cell: _Cell, has_significance_mark: bool) -> str:
    text = f"{fmean(cell.seed_scores):.2f}"
    if len(cell.seed_scores) > 1:
        text += f" ± {stdev(cell.seed_scores):.2f}"
    if cell.unranked_reason:
        return f"{text}†"
    return f"{text}*" if has_significance_mark else text


def _collect_notes(columns: Mapping[str, Mapping[_RowKey, _Cell]], key: _RowKey) -> list[str]:
    """Return a row's notes. A note that holds for only some of its cells names their columns."""
    cells = {heading: column[key] for heading, column in columns.items() if key in column}
    headings_by_note = defaultdict(list)
    for heading, (entry, _, unranked_reason) in cells.items():
        setup = ", ".join(filter(None, [entry.preset and f"preset {entry.preset}", entry.encoder]))
        for note in dict.fromkeys(filter(None, [unranked_reason, setup, *caveats(entry)])):
            headings_by_note[note].append(heading)
    return [
        note if len(headings) == len(cells) else f"{note} ({', '.join(headings)})"
        for note, headings in headings_by_note.items()
    ]
