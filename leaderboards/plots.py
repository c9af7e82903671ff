"""Plots as inline SVG. Their labels stay text, so the browser's fonts show any script."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from io import StringIO
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from rich.cells import cell_len

from relshot.episodes.intervals import Interval
from relshot.leaderboards.formats import printable
from relshot.leaderboards.result import Curves

_BLUE = "#2563a8"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "relshot",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e9ef",
    "legend.frameon": False,
}
_SEGMENTS = "to the first entity's end", "to the second's", "the rest"
_MARKERS, _MOST_NAMED = "os^vD<>p*X", 10
_LONGEST = 60


def _as_svg[**P](draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def drawn(*args: P.args, **kwargs: P.kwargs) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # Ours only measure the text.
            draw(*args, **kwargs).savefig(svg := StringIO(), format="svg", metadata={"Date": None})
        return re.sub(r"^.*?(?=<svg)|<metadata>.*?</metadata>", "", svg.getvalue(), flags=re.S)

    return drawn


@_as_svg
def scores(boards: Mapping[str, Sequence[tuple[str, float, Interval]]]) -> Figure:
    """A panel for each board, with each run's name, value and interval."""
    heights = [len(rows) + 1.6 for rows in boards.values()]
    figure = Figure((9, 0.3 * sum(heights) + 0.2 * len(boards)), layout="constrained")
    panels = figure.subplots(len(boards), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (title, rows) in zip(panels, boards.items(), strict=True):
        for y, (_, value, (low, high)) in enumerate(rows):
            axes.plot([low, high], [y, y], color=_BLUE)
            axes.plot(value, y, "o", color=_BLUE)
        _name_rows(axes, [name for name, _, _ in rows])
        axes.set_title(f"{_label(title)}, with 95% intervals", loc="left", fontsize=9)
    return figure


@_as_svg
def curves(runs: Mapping[str, Curves]) -> Figure:
    """A panel for each quantity."""
    names = list(dict.fromkeys(name for of_run in runs.values() for name in of_run))
    figure = Figure((min(4.5 * len(names), 12), 2.6 + 0.1 * len(runs)), layout="constrained")
    lines = {}
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for number, (run, of_run) in enumerate(runs.items()):
            if points := of_run.get(name):
                style = {"color": f"C{number}", "marker": "o" if len(points) < 30 else ""}
                [lines[run]] = axes.plot(*zip(*points, strict=True), **style)
        axes.set(xlabel="step", title=_label(name.replace("_", " ", 1)))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid()
    figure.legend(lines.values(), map(_label, lines), loc="outside lower center", ncols=2)
    return figure


@_as_svg
def swept(boards: Mapping[str, Mapping[str, Sequence[tuple[str, float, Interval]]]]) -> Figure:
    """A panel for each board, and in it lines over a setting's values, with 95% intervals."""
    figure = Figure((9, 2.8 * len(boards)), layout="constrained")
    panels = figure.subplots(len(boards), squeeze=False)[:, 0]
    for axes, (title, lines) in zip(panels, boards.items(), strict=True):
        values = list(dict.fromkeys(value for line in lines.values() for value, _, _ in line))
        drawn = []
        for number, line in enumerate(lines.values()):
            x = [values.index(value) + 0.2 * number / len(lines) for value, _, _ in line]
            style = {"color": f"C{number}", "marker": _MARKERS[number // 10 % len(_MARKERS)]}
            drawn += axes.plot(x, [score for _, score, _ in line], **style)
            axes.vlines(x, *zip(*(ci for _, _, ci in line), strict=True), color=f"C{number}")
        axes.set_xticks(range(len(values)), map(_label, values))
        axes.set_title(_label(title), loc="left", fontsize=9)
        named = list(map(_label, lines))[:_MOST_NAMED]
        some = f"{len(named)} of {len(lines)} lines" if len(named) < len(lines) else None
        axes.legend(drawn[: len(named)], named, title=some, loc="upper left", bbox_to_anchor=(1, 1))
        axes.grid(axis="y")
    return figure


@_as_svg
def relations(rows: Mapping[str, tuple[float, int]], metric: str) -> Figure:
    """Each relation's score, with how often the gold has it."""
    figure = Figure((5.2, 0.22 * len(rows) + 0.7), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(rows)), [score for score, _ in rows.values()], color=_BLUE)
    axes.bar_label(bars, fmt="%.1f", padding=3)
    _name_rows(axes, [f"{name} ({size:,})" for name, (_, size) in rows.items()])
    axes.set(xlim=(0, 100), xlabel=metric)
    return figure


@_as_svg
def segments(data: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """For each data set, the percentiles of each of its three segments."""
    figure = Figure((9, 0.35 * len(data) + 0.9), layout="constrained")
    keys = "whislo", "q1", "med", "q3", "whishi"
    for segment, axes in enumerate(figure.subplots(1, 3, sharex=True, sharey=True)):
        boxes = [dict(zip(keys, lengths[segment], strict=True)) for lengths in data.values()]
        axes.bxp(boxes, range(len(data)), widths=0.5, orientation="horizontal", showfliers=False)
        _name_rows(axes, list(data))
        axes.set(title=_SEGMENTS[segment], xlabel="words")
    return figure


def _name_rows(axes: Any, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), [_label(name) for name in names])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.grid(axis="x")


def _label(text: str) -> str:
    text = printable(text)
    while cell_len(text) > _LONGEST:
        text = f"…{text[-_LONGEST:][2:]}"
    return text
