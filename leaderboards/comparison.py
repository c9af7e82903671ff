"""Comparing runs: is one better, by how much, and on which relations?"""

from collections import Counter, defaultdict
from itertools import combinations
from statistics import fmean

from pydantic import BaseModel

from relshot.episodes.errors import BenchError
from relshot.episodes.intervals import Interval
from relshot.episodes.sheets import SampledSheet
from relshot.leaderboards.difference import LEVEL, by_pool, holm, paired
from relshot.leaderboards.entry import Entry
from relshot.leaderboards.lookup import Group, find_group
from relshot.leaderboards.notes import is_shortened
from relshot.leaderboards.phrases import caveats, distinct_names

_MOVED = 5


class Moved(BaseModel):
    relation: str
    a: float
    b: float
    gold: int


class Comparison(BaseModel):
    a: str
    b: str
    difference: float
    ci: Interval
    p: float
    """Of this pair alone, whatever other runs are compared with them."""
    n: int
    p_uncorrected: float
    p_holm: float
    """Corrected for the number of pairs, for a claim about all of them at once."""
    real: bool
    metric: str
    names: tuple[str, str]
    seeds: tuple[int, int]
    notes: tuple[list[str], list[str]]
    """Each side's extra information and notes."""
    verdict: str
    moved: list[Moved]


def compare(*groups: Group) -> list[Comparison]:
    """Every pair, in the order given, on the items that the two share."""
    entries = [find_group(group) for group in groups]
    if len(entries) < 2:
        raise BenchError("Name at least two runs to compare.")
    pairs = list(combinations(zip(distinct_names(entries), entries, strict=True), 2))
    for (_, a), (_, b) in pairs:
        if not a.pools & b.pools:
            raise _incomparable(a, b)
    differences = [paired(a.sheets, b.sheets) for (_, a), (_, b) in pairs]
    corrected = holm([difference.p for difference in differences])

    comparisons = []
    for ((a_name, a), (b_name, b)), found, p_holm in zip(
        pairs, differences, corrected, strict=True
    ):
        seeds = len({part.replicate for part in a.runs}), len({part.replicate for part in b.runs})
        comparison = Comparison(
            a=a.id,
            b=b.id,
            difference=found.value,
            ci=found.ci,
            p=found.p,
            n=found.n,
            p_uncorrected=found.p,
            p_holm=p_holm,
            real=found.p < LEVEL,
            metric=a.metric,
            names=(a_name, b_name),
            seeds=seeds,
            notes=(caveats(a), caveats(b)),
            verdict=_verdict(a_name, b_name, found.value, found.p < LEVEL, seeds),
            moved=_moved(a, b),
        )
        comparisons.append(comparison)
    return comparisons


def _verdict(a: str, b: str, difference: float, real: bool, seeds: tuple[int, int]) -> str:
    if not real:
        return f"{a} and {b} cannot be told apart: a difference of {difference:+.2f} may be chance."
    better, worse = (a, b) if difference > 0 else (b, a)
    scope = "" if min(seeds) > 1 else " That is for these runs: other seeds may differ."
    return f"{better} is better than {worse} by {abs(difference):.2f}, and that is real.{scope}"


def _moved(a: Entry, b: Entry) -> list[Moved]:
    """The relations whose scores differ most, weighed by the root of how common they are."""
    scores: dict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    gold: Counter[str] = Counter()
    for ours, theirs, count in by_pool(a.sheets, b.sheets):
        gold.update({name: size for name, (_, size) in ours[0].by_relation(count).items()})
        for side, sheets in enumerate((ours, theirs)):
            for sheet in sheets:
                for name, (score, size) in sheet.by_relation(count).items():
                    scores[name][side].extend([score] * bool(size))
    moved = [
        Moved(relation=name, a=fmean(scores[name][0]), b=fmean(scores[name][1]), gold=size)
        for name, size in gold.items()
        if size
    ]
    moved.sort(key=lambda m: (-abs(m.a - m.b) * m.gold**0.5, m.relation))
    return [m for m in moved[:_MOVED] if m.a != m.b]


def _incomparable(a: Entry, b: Entry) -> BenchError:
    cause = f"{a.id[:6]} ({a.board}) and {b.id[:6]} ({b.board}) share no items."
    if a.kind != b.kind:
        return BenchError(f"{cause} One is a {a.kind} run, and the other a {b.kind} one.")
    for entry in (a, b):
        is_sampled = any(isinstance(sheet, SampledSheet) for sheet in entry.sheets)
        if entry.kind != "few-shot" and is_shortened(entry.notes) and not is_sampled:
            return BenchError(
                f"{cause} {entry.id[:6]} was evaluated on the first rows of its test file, not on "
                f"a sample. Evaluate it again:\n{entry.reproduce}"
            )
    if a.board == b.board:
        cause += " Their data, or the way it is split or scored, differs."
    ours, theirs = (a, b) if b.seeds else (b, a)  # Other software's run cannot be redone here.
    arguments = theirs.arguments.asking_as(ours.arguments)
    if arguments == theirs.arguments or not theirs.seeds:
        redo = "\n".join(entry.reproduce for entry in (a, b))
        return BenchError(f"{cause} Run both on the data as it is now:\n{redo}")
    command = theirs.command_with(arguments)
    return BenchError(f"{cause} This evaluates {theirs.name} on the other's items:\n{command}")
