"""How every table and page words the same things."""

from collections import Counter
from collections.abc import Collection

from relshot.episodes.task import Score
from relshot.leaderboards.result import Result


def interval(score: Score) -> str:
    return f"{score.ci[0]:.2f}–{score.ci[1]:.2f}"


def caveats(result: Result) -> list[str]:
    return [*(f"also uses {what}" for what in result.extra_information), *result.notes]


def distinct_names(results: Collection[Result]) -> list[str]:
    counts = Counter(result.name for result in results)
    return [f"{r.name} ({r.id[:6]})" if counts[r.name] > 1 else r.name for r in results]


def distinct_titles(boards: Collection[tuple[str, str]]) -> list[str]:
    """From each board's title and its pool of items."""
    counts = Counter(title for title, _ in boards)
    return [f"{title} (items {pool[:6]})" if counts[title] > 1 else title for title, pool in boards]
