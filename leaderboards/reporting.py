"""One self-contained page on some runs: their scores, their training and their errors."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

lazy import pandas as pd

from relshot.episodes.errors import BenchError
from relshot.episodes.files import write_text
from relshot.leaderboards.cases import cases
from relshot.leaderboards.formats import Table
from relshot.leaderboards.phrases import caveats, distinct_titles, interval
from relshot.leaderboards.result import Result
from relshot.leaderboards.runs import Run, RunName, find_run
lazy from relshot.leaderboards import plots
lazy from relshot.leaderboards.html import render

_MOST_LABELS = 25


def report(*runs: RunName, out: str | Path) -> Path:
    """A mean shows as its score, its runs' curves, and the errors of the first of them."""
    found = list({run.result.id: run for run in map(find_run, runs)}.values())
    if not found:
        raise BenchError("Name at least one run to report on.")
    target = check_page(out)
    singles = [sorted(run.singles(), key=lambda single: single.result.part) for run in found]
    every = [single.result for of_run in singles for single in of_run]

    boards = defaultdict(list)
    for result in (run.result for run in found):
        boards[result.board, result.pool].append((_name(result), result.value, result.ci))
    panels = dict(zip(distinct_titles(boards), boards.values(), strict=True))
    curves = {_name(r): r.curves for r in {r.model: r for r in every if r.curves}.values()}
    lengths = {r.data: rows for r in every if (rows := r.details.get("segment_lengths"))}
    page = render(
        "report.html",
        title="Report",
        scores=_scores([run.result for run in found]),
        score_plot=plots.scores(panels),
        curve_plot=curves and plots.curves(curves),
        segment_plot=lengths and plots.segments(lengths),
        sections=map(_section, {of_run[0].result.id: of_run[0] for of_run in singles}.values()),
    )
    write_text(target, page)
    return target


def check_page(out: str | Path) -> Path:
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise BenchError(f"A report is a web page, so --out must end in .html, unlike {out}.")
    return Path(out)


def sweep_page(points: Sequence[tuple[Mapping[str, Any], Result]], out: Path) -> None:
    """From each result with its swept settings. A line holds the other settings fixed."""
    lines: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for swept, r in points:
        for setting, value in swept.items():
            others = (f"{key}={fixed}" for key, fixed in swept.items() if key != setting)
            lines[setting][r.board][" ".join([r.method, *others])].append(
                (str(value), r.value, r.ci)
            )
    drawn = {setting: plots.swept(boards) for setting, boards in lines.items()}
    scores = _scores([result for _, result in points])
    write_text(out, render("sweep.html", title="Sweep", scores=scores, plots=drawn))


def _name(result: Result) -> str:
    return f"{result.name}, seed {result.part} ({result.id[:6]})"


def _scores(results: Sequence[Result]) -> Table:
    rows = [
        {
            "run": r.id[:6],
            "name": r.name,
            "task": r.task,
            "data": r.data,
            "seed": r.part,
            "metric": r.metric,
            "score": f"{r.value:.2f}",
            "95% interval": interval(r),
            "n": str(r.n),
            "preset": r.preset,
            "encoder": r.encoder or "",
        }
        for r in results
    ]
    remarks = {r.id[:6]: caveats(r) for r in results}
    notes = [f"{run}: {'; '.join(notes)}" for run, notes in remarks.items() if notes]
    return Table("Scores", pd.DataFrame(rows), notes, {"score", "n"})


def _section(run: Run) -> dict[str, Any]:
    result, sheet = run.result, run.sheet()
    rows = {name: row for name, row in sheet.by_relation(sheet.n).items() if row[1]}
    commonest = sorted(rows, key=lambda name: -rows[name][1])[:_MOST_LABELS]
    confusion, uses = sheet.confusion(), Counter[str]()
    for (gold, predicted), count in confusion.items():
        uses.update({gold: count})
        uses.update({predicted: count})
    labels = sorted(name for name, _ in uses.most_common(_MOST_LABELS))
    shown = cases(result, run.records())
    return {
        "title": f"{_name(result)}. {result.board}",
        "command": result.command,
        "relation_plot": plots.relations(
            {name: rows[name] for name in sorted(commonest, key=lambda name: -rows[name][0])},
            "accuracy" if result.kind == "few-shot" else "F1",
        ),
        "labels": labels,
        "confusion": [[confusion[gold, predicted] for predicted in labels] for gold in labels],
        "left_out": len(uses) > len(labels)
        and f"The {len(labels)} commonest of {len(uses)} labels.",
        "cases": shown,
        "attended": any(p.weight for case in shown for line in case.lines for p in line.pieces),
    }
