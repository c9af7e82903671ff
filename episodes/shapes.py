"""The shape of a few-shot task's episodes, and how their answers are numbered."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from relshot.episodes.errors import unknown
from relshot.episodes.instances import Flags, Indices

STANDARD_TASKS = ("5w1s", "5w5s", "10w1s", "10w5s")
NONE_TASKS = ("5w1s-nota15", "5w5s-nota15", "5w1s-nota50", "5w5s-nota50")

NONE, UNANSWERED = -1, -2
"""The answers that are no class. After a list of the classes' names, `OTHER_ANSWERS` are theirs."""
OTHER_ANSWERS = "(no answer)", "(none)"

_NAME = re.compile(r"0*([2-9]|[1-9]\d{1,5})w0*([1-9]\d{0,5})s(?:-nota(\d\d?(?:\.\d{1,3})?))?")


class Shape(NamedTuple):
    ways: int
    shots: int
    none: float = 0
    """The percentage of queries whose relation is none of the classes."""

    @property
    def name(self) -> str:
        return f"{self.ways}w{self.shots}s" + (f"-nota{self.none:g}" if self.none else "")


def parse_task(name: str, known: Iterable[str] = STANDARD_TASKS + NONE_TASKS) -> Shape:
    """Any other name is offered the nearest of `known`."""
    if match := _NAME.fullmatch(name.strip().lower()):
        return Shape(int(match[1]), int(match[2]), float(match[3] or 0))
    hint = "Any NwKs with N ≥ 2 and K ≥ 1 will do, and NwKs-notaR with a percentage R below 100."
    raise unknown("task", name, known, hint)


def position(same: Flags) -> Indices:
    """For [episodes, ways] flags, where each row's is, or `NONE`."""
    return np.where(same.any(1), same.argmax(1), NONE)
