"""What is made of results. Imports `episodes` alone of ours, and no torch.

pandas and Matplotlib are imported only by the functions that draw on them.
"""

from relshot.leaderboards.boards import Board, leaderboard
from relshot.leaderboards.comparison import Comparison, compare
from relshot.leaderboards.entry import Entry
from relshot.leaderboards.exporting import export
from relshot.leaderboards.published import Published, nearest_published
from relshot.leaderboards.reporting import report
from relshot.leaderboards.result import Result, read_result
from relshot.leaderboards.submitting import submit, submit_predictions
from relshot.leaderboards.verifying import verify

__all__ = [
    "Board",
    "Comparison",
    "Entry",
    "Published",
    "Result",
    "compare",
    "export",
    "leaderboard",
    "nearest_published",
    "read_result",
    "report",
    "submit",
    "submit_predictions",
    "verify",
]
