"""Boards in the format and layout that the user asks for."""

from collections.abc import Sequence
from typing import Literal, get_args

lazy import pandas as pd

from relshot.episodes.errors import BenchError, unknown
from relshot.leaderboards import formats
from relshot.leaderboards.boards import Board
from relshot.leaderboards.published import Published
lazy from relshot.leaderboards.board_tables import full_tables
lazy from relshot.leaderboards.paper_table import build_paper_table

Format = Literal["table", "md", "csv", "latex", "html"]


def export(
    boards: Sequence[Board],
    format: Format = "table",
    *,
    paper: bool = False,
    baseline: str | None = None,
) -> str:
    """The boards in full, or as one `paper` table whose marks refer to the `baseline` row."""
    if format not in get_args(Format):
        raise unknown("format", format, get_args(Format))
    if baseline and not paper:
        raise BenchError("--baseline is for the paper's table. Add --paper.")
    if format == "csv" and paper:
        return formats.as_csv(build_paper_table(boards, baseline, numbered=False).frame)
    if format == "csv":
        rows = [
            {"board": board.title, **row}
            for board in boards
            for row in [*board.frame().to_dict("records"), *map(_published, board.published)]
        ]
        return formats.as_csv(pd.DataFrame(rows, dtype=object))
    writers = {
        "table": formats.as_text,
        "md": formats.as_markdown,
        "latex": formats.as_latex,
        "html": formats.as_html,
    }
    return writers[format]([build_paper_table(boards, baseline)] if paper else full_tables(boards))


def _published(figure: Published) -> dict[str, object]:
    own = {key: getattr(figure, key) for key in ("method", "task", "data", "metric", "value")}
    told = {"encoder": figure.setup, "notes": figure.note, "published_split": figure.split}
    told["extra_information"] = "; ".join(figure.extra_information)
    return {"name": figure.method, **own, **told, "published_by": figure.source}
