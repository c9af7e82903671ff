"""Scores and results for the terminal. Users' names stay text, and never become markup."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from relshot.episodes.inspection import DataReport
from relshot.episodes.task import Score
from relshot.leaderboards.comparison import Comparison
from relshot.leaderboards.formats import printable
from relshot.leaderboards.phrases import caveats, interval
from relshot.leaderboards.published import nearest_published
from relshot.leaderboards.result import Result

_FURTHER = (
    *("precision", "recall", "f1", "unanswered", "prompt_tokens", "completion_tokens"),
    *("macro_f1_directed_labels", "micro_f1", "accuracy"),
    *("entity_f1", "relation_f1_strict", "relation_f1_boundaries", "triple_f1"),
)
_SHOWN_RELATIONS, _SHOWN_FAULTS = 20, 5


def plain_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    columns = (
        Column(header, overflow="fold", no_wrap=header.endswith("interval")) for header in headers
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    return table


def score_report(score: Score) -> Group:
    """The headline, and whatever breakdown the score has."""
    return Group(_headline(score), *_breakdown(score))


def _headline(score: Score) -> Text:
    line = f"{score.metric} {score.value:.2f} (95% interval {interval(score)}, n = {score.n:,})"
    if score.details.get("interval") == "episodes":
        line += (
            "\nThis is the usual interval, which takes episodes to be independent and is too "
            "narrow. For one that accounts for sentences, give --input with relation names."
        )
    return Text(line)


def results_table(results: Sequence[Result]) -> Group:
    """A row for each result, and below them its notes and the nearest published figure."""
    rows, with_data = [], any(result.data != result.task for result in results)
    remarks: dict[str, list[str]] = defaultdict(list)  # The runs that each is about.
    for r in results:
        setting = [r.id[:6], r.name, r.task, *[r.data] * with_data, r.preset, r.part]
        rows.append([*setting, f"{r.value:.2f}", interval(r), r.n])
        for remark in _remarks(r):
            remarks[remark].append(r.id[:6])
    metric = " / ".join(dict.fromkeys(result.metric for result in results)) or "score"
    headers = ["run", "method", "task", *["data"] * with_data, "preset", "seed"]
    headers += [metric, "95% interval", "n"]
    lines = (
        Text(remark if len(runs) == len(rows) else f"{', '.join(runs)}: {remark}", "dim")
        for remark, runs in remarks.items()
    )
    breakdown = _breakdown(results[0]) if len(results) == 1 else ()
    return Group(*breakdown, plain_table(headers, rows), *lines)


def comparison_report(comparisons: Sequence[Comparison]) -> Group:
    """A row for each pair, then each verdict. A few pairs also show the relations that moved."""
    rows = [
        [*c.names, f"{c.difference:+.2f}", f"{c.ci[0]:+.2f} to {c.ci[1]:+.2f}", _p(c.p), c.n]
        for c in comparisons
    ]
    headers = ["a", "b", f"{comparisons[0].metric}, a − b", "95% interval", "p", "n"]
    if len(rows) > 1:
        headers.append("p (Holm)")
        rows = [[*row, _p(c.p_holm)] for row, c in zip(rows, comparisons, strict=True)]
    parts: list[Table | Text] = [plain_table(headers, rows)]
    for c in comparisons:
        parts.append(Text(printable(c.verdict), "bold" if c.real else ""))
        if c.moved and len(rows) <= 3:
            moved = (
                [m.relation, _number(m.a), _number(m.b), f"{m.a - m.b:+.2f}", m.gold]
                for m in c.moved
            )
            parts.append(plain_table(["moved most", "a", "b", "a − b", "gold"], moved))
    notes_by_name = {
        name: notes for c in comparisons for name, notes in zip(c.names, c.notes, strict=True)
    }
    for name, notes in notes_by_name.items():
        parts += [Text(printable(f"{name}: {note}"), "dim") for note in notes]
    return Group(*parts)


def data_report(report: DataReport) -> Group:
    """What a file holds, and the first few faults of each kind."""
    counts = (
        f"{report.instances:,} instances, {report.relations:,} relations, {report.labels:,} labels"
    )
    facts = {
        "format": report.format,
        "holds": counts,
        "splits": ", ".join(f"{role} {size:,}" for role, size in report.splits.items()),
        "null label": report.null,
        "words": ", ".join(f"{name} {size:,.0f}" for name, size in report.words.items()),
        "fingerprint": report.fingerprint,
    }
    parts: list[Table | Text] = [Text(printable(f"{k}: {v}")) for k, v in facts.items() if v]
    if labels := list(report.label_counts.items())[:_SHOWN_RELATIONS]:
        some = f", the commonest of {report.labels}" if len(labels) < report.labels else ""
        parts.append(plain_table([f"label{some}", "count"], labels))
    parts.append(plain_table(["serves", ""], report.tasks.items()))
    for kind, count in Counter(fault.kind for fault in report.faults).items():
        shown = [fault for fault in report.faults if fault.kind == kind][:_SHOWN_FAULTS]
        parts.append(
            Text(f"{kind}: {count:,}" + " (--json lists all)" * (count > len(shown)), "bold")
        )
        parts += [Text(printable(f"  {fault.place}: {fault.cause}")) for fault in shown]
    return Group(*parts, *[Text("No faults.")] * (not report.faults))


def _p(p: float) -> str:
    return f"{p:.3f}" if p >= 0.001 else "< 0.001"


def _breakdown(score: Score) -> Iterator[Table | Text]:
    details = score.details
    if relations := details.get("relations"):
        columns = list(next(iter(relations.values())))
        shown = sorted(relations, key=lambda name: -relations[name]["gold"])[:_SHOWN_RELATIONS]
        rows = ([name, *(_number(relations[name][c]) for c in columns)] for name in sorted(shown))
        some = f", the commonest of {len(relations)}" if len(shown) < len(relations) else ""
        yield plain_table([f"relation{some}", *columns], rows)
    if shown := [name for name in _FURTHER if name in details]:
        where = "On the real classes: " if "none_queries" in details else ""
        yield Text(where + ", ".join(f"{name} {_number(details[name])}" for name in shown))
    if skipped := details.get("skipped"):
        yield Text(f"{skipped:,} of the {score.n:,} ids have no answer, and count as misses.")


def _number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:.2f}"


def _remarks(result: Result) -> Iterator[str]:
    if result.encoder:
        yield f"encoder: {result.encoder}"
    yield from caveats(result)
    details = result.details
    if "none_queries" in details:
        yield f"F1 on the real classes: {details['f1']:.2f}"
    if unseen := details.get("unseen_labels"):
        yield f"labels that training lacks, and that count as misses: {', '.join(unseen[:10])}"
    if details.get("null_label", True) is None:
        yield "every label counts as a relation; data.null names one that means none"
    if figure := nearest_published(result):
        setup = " and ".join([figure.setup, *figure.extra_information])
        yield (
            f"published, not measured here: {figure.value:.2f} for {figure.method} with "
            f"{setup} on the {figure.split} set "
            f"({'; '.join(filter(None, [figure.source, figure.note]))})"
        )
