"""The page on the papers' claims says what the stored runs give."""

import re
from pathlib import Path

import pytest

from relshot.leaderboards import compare, verify
from relshot.leaderboards.entry import entry_files, read_entry

ROOT = Path(__file__).parents[2]
BOARD = ROOT / "benchmarks" / "claims"
PAGE = (ROOT / "docs" / "claims.md").read_text(encoding="utf-8")
ROWS = re.findall(r"^\|[^|]+\| `(.+?)` \| `(.+?)` \| `(.+?)` \| (.+) \|$", PAGE, re.M)


@pytest.fixture(scope="module")
def entries():
    return {(e.task, e.name): e for e in map(read_entry, entry_files([BOARD]))}


def test_every_run_is_on_the_page(entries):
    assert entries
    assert {(task, name) for task, *names, _ in ROWS for name in names} == entries.keys()


@pytest.mark.parametrize(("task", "a", "b", "stated"), ROWS, ids=[row[2] for row in ROWS])
def test_a_row_has_its_runs_difference_and_verdict(entries, task, a, b, stated):
    a, b = entries[task, a], entries[task, b]
    [found] = compare(a, b)
    low, high = found.ci
    figures = f"{a.value:.1f}, {b.value:.1f} | {found.difference:+.1f} ({low:.1f} to {high:.1f})"
    verdict = "Supported" if low > 0 else "Open"
    assert stated == f"{figures.replace('-', '−')} | {verdict} at `{a.preset}`"
    assert (a.preset, a.seeds, a.encoder) == (b.preset, b.seeds, b.encoder)


def test_the_runs_verify(real_data):
    assert {verdict.fault for verdict in verify(BOARD)} == {None}
