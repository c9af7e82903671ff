"""What a run shows on standard error while it works."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

Advance = Callable[[int, str], None]
"""Takes the units of work just done, and a status to show beside the bar."""


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False)

    def say(self, text: str) -> None:
        self._console.print(text)

    @contextmanager
    def bar(self, title: str, total: int, done: int = 0) -> Iterator[Advance]:
        progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("left  {task.fields[status]}", markup=False),
            console=self._console,
            refresh_per_second=2,
            speed_estimate_period=600,
        )
        task = progress.add_task(title, total=total, completed=done, status="")

        def advance(units: int, status: str) -> None:
            nonlocal done
            progress.update(task, advance=units, status=status)
            tenth, done = 10 * done // total, done + units
            # A log file shows no live bar, so it gets a line at each tenth.
            if not self._console.is_terminal and tenth < 10 * done // total < 10:
                self._console.print(progress.get_renderable())

        with progress:
            yield advance
