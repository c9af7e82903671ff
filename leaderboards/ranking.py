"""The rows of a board: which entries are ranked, their order, and which pairs are tied.

Everything stated about two entries is computed from those two alone. For that reason a rank is a
position by score, and ties are listed pair by pair. "Not significantly different" is not
transitive, so ranks shared by tied entries would depend on the other entries of the board.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from relshot.leaderboards.difference import is_significant
from relshot.leaderboards.entry import Entry
from relshot.leaderboards.verifying import Verdict

MIN_RANKED_EPISODES = 1000
MAX_TESTED_RANK = 20
"""Ties are tested down to this rank, because the number of pairs grows quadratically."""


@dataclass(frozen=True)
class BoardRow:
    entry: Entry
    fault: str | None = None
    """Why the entry is not verified. The sheets of such an entry may be unusable."""
    verified: bool | None = None
    """None if the entry has no known fault and was not checked against the data."""
    rank: int | None = None
    tied_with: tuple[int, ...] | None = None
    """Indices of the rows that do not differ significantly from this one. None if untested."""

    @property
    def unranked_reason(self) -> str | None:
        if self.fault:
            return f"not verified: {self.fault}"
        if self.entry.kind == "few-shot":
            if min(sheet.n for sheet in self.entry.sheets) < MIN_RANKED_EPISODES:
                return f"unranked: fewer than {MIN_RANKED_EPISODES:,} episodes"
        elif self.entry.is_partial:
            return "unranked: evaluated on part of the test set"
        return None


def build_row(entry: Entry, verdict: Verdict | None) -> BoardRow:
    """Create an entry's row, without a rank. With no `verdict`, only its value is checked."""
    if verdict:
        return BoardRow(entry, verdict.fault, verified=not verdict.fault)
    fault = entry.find_sheet_error()
    return BoardRow(entry, fault, verified=False if fault else None)


def rank_rows(rows: Sequence[BoardRow]) -> list[BoardRow]:
    """Return the ranked rows by descending score, then the unranked rows by name."""
    ranked = [row for row in rows if not row.unranked_reason]
    ranked.sort(key=lambda row: (-_round_score(row), row.entry.name, row.entry.id))
    unranked = [row for row in rows if row.unranked_reason]
    unranked.sort(key=lambda row: (bool(row.fault), row.entry.name, row.entry.id))

    ties = _find_ties([row.entry for row in ranked[:MAX_TESTED_RANK]])
    rank_by_score: dict[float, int] = {}
    for index, row in enumerate(ranked):
        rank = rank_by_score.setdefault(_round_score(row), index + 1)
        ranked[index] = replace(row, rank=rank, tied_with=ties.get(index))
    return ranked + unranked


def _round_score(row: BoardRow) -> float:
    """Remove the floating-point error by which two means of equal scores can differ."""
    return round(row.entry.value, 9)


def _find_ties(entries: Sequence[Entry]) -> dict[int, tuple[int, ...]]:
    ties: dict[int, tuple[int, ...]] = dict.fromkeys(range(len(entries)), ())
    # Pairs with one item count are tested together, so that their cached episodes are reused.
    item_counts = [min(sheet.n for sheet in entry.sheets) for entry in entries]
    pairs = sorted(combinations(ties, 2), key=lambda pair: min(item_counts[i] for i in pair))
    for first, second in pairs:
        if not is_significant(entries[first].sheets, entries[second].sheets):
            ties[first] += (second,)
            ties[second] += (first,)
    return {index: tuple(sorted(indices)) for index, indices in ties.items()}
