"""Boards in full, as tables of text."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import pandas as pd

from relshot.leaderboards.boards import Board
from relshot.leaderboards.difference import LEVEL
from relshot.leaderboards.formats import Footnotes, Table, drop_empty_columns
from relshot.leaderboards.phrases import interval
from relshot.leaderboards.published import Published
from relshot.leaderboards.ranking import MAX_TESTED_RANK, BoardRow


def full_tables(boards: Sequence[Board]) -> Iterator[Table]:
    for board in boards:
        if board.rows:
            yield _measured(board)
        if board.published:
            yield _published(board)


def _measured(board: Board) -> Table:
    frame, footnotes, metric = board.frame(), Footnotes(), board.rows[0].entry.metric
    minutes = (frame.train_seconds + frame.evaluate_seconds) / frame.seeds / 60
    columns = {
        "rank": list(map(_format_rank, board.rows)),
        "name": frame["name"],
        metric: frame.value.map("{:.2f}".format),
        "95% interval": list(map(interval, board.entries)),
        "tied with": [_format_ties(board, row) for row in board.rows],
        "entity F1": frame.entity_f1.map("{:.2f}".format, na_action="ignore").fillna(""),
        "n": frame.n,
        "seeds": frame.seeds,
        "preset": frame.preset,
        "encoder": [name.rstrip("/").rpartition("/")[2] for name in frame.encoder],
        "extra": frame.extra_information,
        "minutes": minutes.map("{:.1f}".format).where(frame.device != "", ""),
        "device": frame.device,
        "run": frame.id.str[:6],
        "notes": [
            footnotes.register(filter(None, [row.unranked_reason, *row.entry.notes]))
            for row in board.rows
        ],
    }
    lines = footnotes.format_lines()
    ranked_entries = [row.entry for row in board.rows if row.rank]
    if len(ranked_entries) > 1:
        legend = "Every two ranked entries differ"
        if any(columns["tied with"]):
            legend = "Tied with: the ranks from which an entry does not differ"
        legend += f" significantly (p < {LEVEL} for the pair, on the items that both answered)."
        if len(ranked_entries) > MAX_TESTED_RANK:
            legend += f" Only pairs among the first {MAX_TESTED_RANK} entries are tested."
        lines.append(legend)
    numeric = {"rank", metric, "entity F1", "n", "seeds", "minutes"}
    return Table(board.title, drop_empty_columns(pd.DataFrame(columns)), lines, numeric)


def _format_rank(row: BoardRow) -> str:
    if row.fault:
        return "not verified"
    return str(row.rank or "unranked")


def _format_ties(board: Board, row: BoardRow) -> str:
    """Format the ranks that `row` is tied with as ranges, such as "1, 3–5"."""
    if row.rank and row.tied_with is None:
        return "untested"
    ranks = sorted({rank for index in row.tied_with or () if (rank := board.rows[index].rank)})
    ranges = []
    for _, group in groupby(enumerate(ranks), key=lambda item: item[1] - item[0]):
        first, *rest = (rank for _, rank in group)
        ranges.append(f"{first}–{rest[-1]}" if rest else str(first))
    return ", ".join(ranges)


def _describe_extras(figure: Published) -> list[str]:
    return [f"with {name}" for name in figure.extra_information]


def _published(board: Board) -> Table:
    rows = [
        {
            "method": figure.method,
            "score": f"{figure.value:.2f}",
            "metric": figure.metric,
            "split": figure.split,
            "source": figure.source,
            "note": "; ".join(filter(None, [figure.setup, *_describe_extras(figure), figure.note])),
        }
        for figure in board.published
    ]
    title = f"{board.title}. Published, not measured here"
    return Table(title, drop_empty_columns(pd.DataFrame(rows)), [], {"score"})
