"""From the names that users give to the entries that they mean."""

from collections.abc import Sequence
from pathlib import Path

from relshot.episodes.errors import BenchError
from relshot.leaderboards.entry import Entry, load_board_entries, load_entry
from relshot.leaderboards.result import Result
from relshot.leaderboards.runs import RunName, find_run, locate_run

Group = RunName | Sequence[RunName]
"""A run or a board's entry; or several seeds' runs, as a list or with commas between their ids."""


def find_group(group: Group) -> Entry:
    if isinstance(group, str) and "," in group and not locate_run(group):
        group = [name.strip() for name in group.split(",") if name.strip()]
    if isinstance(group, str | Path | Result):
        return _find_entry(group)
    members = [_find_entry(name) for name in group]
    if not members:
        raise BenchError("A group must name at least one run.")
    first = members[0]
    for other in members:
        if other.recipe != first.recipe or other.pools != first.pools:
            raise BenchError(
                f"{first.id[:6]} and {other.id[:6]} differ in more than their seed, so they are "
                "no group. To compare them, put a space between them."
            )
    return Entry.pooled(members)


def _find_entry(name: RunName) -> Entry:
    """A run, an entry's file, or an entry of the default boards by its id."""
    if isinstance(name, Entry):
        return name
    path = locate_run(name)
    if path and path.is_file() and b'"reproduce":' in path.read_bytes():
        return _validate_sheets(load_entry(path))
    if not path and isinstance(name, str) and name:
        entries = load_board_entries(None).values()
        matches = {entry.id: entry for entry in entries if entry.id.startswith(name.lower())}
        if len(matches) == 1:
            return _validate_sheets(matches.popitem()[1])
        if matches:
            raise BenchError(f"{len(matches)} entries start with {name}. Give more of the id.")
    return Entry.of(find_run(name))


def _validate_sheets(entry: Entry) -> Entry:
    if error := entry.find_sheet_error():
        raise BenchError(f"Entry {entry.id[:6]} cannot be compared: {error}")
    return entry
