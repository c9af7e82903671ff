"""Tables for a terminal, Markdown, a spreadsheet, LaTeX and a browser. Text stays text in each."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from rich.cells import cell_len
lazy import pandas as pd

from relshot.episodes.formats.tables import as_cell
lazy from relshot.leaderboards.html import render

_CONTROL = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MARKDOWN = str.maketrans(
    {"<": "&lt;", ">": "&gt;", "&": "&amp;"} | {c: f"\\{c}" for c in "\\`*_[]|~$#"}
)
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"{{{c}}}" for c in "[]*"}  # After a line's end, these would be its options.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\`{}"}
    | {"–": "--", "±": r"$\pm$", "†": r"$^\dagger$"}
)
_WRAPPED = 24

type _Frame = pd.DataFrame  # As a dataclass's own annotation, it would import pandas.


@dataclass(frozen=True)
class Table:
    title: str
    frame: _Frame
    """Of strings."""
    notes: Sequence[str]
    numeric: Collection[str] = ()
    bold: Collection[tuple[int, str]] = ()
    """Cells, by row and column."""

    def rows(self, escape: Callable[[str], str], bold: str = "{}") -> list[list[str]]:
        """The header, then each row."""
        header = list(self.frame.columns)
        rows = [[escape(cell) for cell in row] for row in [header, *self.frame.to_numpy().tolist()]]
        for row, column in self.bold:
            cells, place = rows[row + 1], header.index(column)
            cells[place] = bold.format(cells[place])
        return rows

    @property
    def right(self) -> list[bool]:
        return [column in self.numeric for column in self.frame.columns]


class Footnotes:
    """Numbers the distinct notes of a table."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def register(self, notes: Iterable[str]) -> str:
        """Add a row's notes, and return their numbers as the text of a cell."""
        numbers = {self._numbers.setdefault(note, len(self._numbers) + 1) for note in notes}
        return ", ".join(map(str, sorted(numbers)))

    def format_lines(self) -> list[str]:
        return [f"({number}) {note}" for note, number in self._numbers.items()]


def drop_empty_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the cells to strings, and drop the columns in which all are empty."""
    frame = frame.astype(str)
    return frame.loc[:, (frame != "").any()]


def printable(text: str) -> str:
    """On one line, and without a terminal's control codes."""
    return _CONTROL.sub(" ", text)


def as_text(tables: Iterable[Table]) -> str:
    blocks = []
    for table in tables:
        header, *rows = _padded(table.rows(printable, "[{}]"), table.right)
        rule = ["─" * cell_len(cell) for cell in header]
        lines = ("  ".join(row).rstrip() for row in [header, rule, *rows])
        notes = (printable(note).replace("in bold", "in brackets") for note in table.notes)
        blocks.append("\n".join([printable(table.title), "", *lines, *notes]))
    return "\n\n\n".join(blocks) + "\n"


def as_markdown(tables: Iterable[Table]) -> str:
    def escape(text: str) -> str:
        return printable(text).translate(_MARKDOWN)

    blocks = []
    for table in tables:
        header, *rows = _padded(table.rows(escape, "**{}**"), table.right)
        ends = zip(header, table.right, strict=True)
        rule = ["-" * max(cell_len(cell) - 1, 2) + "-:"[right] for cell, right in ends]
        lines = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
        blocks += [f"### {escape(table.title)}", lines, *map(escape, table.notes)]
    return "\n\n".join(blocks) + "\n"


def as_latex(tables: Iterable[Table]) -> str:
    """Floats to `\\input`, which need the booktabs package."""

    def escape(text: str) -> str:
        return re.sub("-(?=-)", "-{}", printable(text)).translate(_LATEX)

    blocks = []
    for table in tables:
        header, *rows = (" & ".join(row) + r" \\" for row in table.rows(escape, r"\textbf{{{}}}"))
        # Long texts wrap, and share what the other columns leave of the line.
        sizes = [max(map(len, column)) for column in zip(*table.rows(str), strict=True)]
        long = [size > _WRAPPED for size in sizes]
        wrapped = rf"p{{{min(0.48 / max(sum(long), 1), 0.3):.2f}\linewidth}}"
        kinds = (wrapped if x else "lr"[r] for x, r in zip(long, table.right, strict=True))
        wide = len(sizes) > 7 or sum(sizes) > 60
        spills = len(sizes) > 10  # A full board reaches into both margins, not off one side.
        lines = [
            r"\begin{table}[ht]",
            r"\centering" + (r"\scriptsize\setlength{\tabcolsep}{2pt}" if wide else r"\small"),
            rf"\caption{{{escape(table.title)}}}",
            r"\makebox[\linewidth]{" * spills + rf"\begin{{tabular}}{{{''.join(kinds)}}}",
            *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
            r"\end{tabular}" + "}" * spills,
            rf"\par\smallskip{{\footnotesize {' '.join(map(escape, table.notes))}\par}}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return "\n\\clearpage\n".join(blocks) + "\n"  # LaTeX holds only so many floats back.


def as_html(tables: Iterable[Table]) -> str:
    return render("board.html", title="Leaderboard", tables=list(tables))


def as_csv(frame: pd.DataFrame) -> str:
    def escape(cell: object) -> object:
        return as_cell(printable(cell)) if isinstance(cell, str) else cell

    # `frame.map` would convert a column of integers with empty cells to floats.
    cells = [list(map(escape, row)) for row in frame.to_numpy(dtype=object)]
    escaped = pd.DataFrame(cells, columns=list(map(escape, frame.columns)), dtype=object)
    return escaped.to_csv(index=False, lineterminator="\n")


def _padded(rows: list[list[str]], right: Sequence[bool]) -> list[list[str]]:
    columns = []
    for cells, to_right in zip(zip(*rows, strict=True), right, strict=True):
        sizes = [len(cell) if cell.isascii() else cell_len(cell) for cell in cells]
        width = max(sizes)
        spaces = (" " * (width - size) for size in sizes)
        columns.append([s + c if to_right else c + s for s, c in zip(spaces, cells, strict=True)])
    return [list(row) for row in zip(*columns, strict=True)]
