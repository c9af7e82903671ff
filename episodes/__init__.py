"""What is asked, and how an answer is scored. Imports nothing else of ours, and no torch."""

from relshot.episodes.errors import BenchError
from relshot.episodes.exchange import export_episodes, score
from relshot.episodes.fewshot import FewShotTask
from relshot.episodes.inspection import check_data
from relshot.episodes.instances import Instance, Span
from relshot.episodes.sampler import Episodes
from relshot.episodes.task import Score

__all__ = [
    "BenchError",
    "Episodes",
    "FewShotTask",
    "Instance",
    "Score",
    "Span",
    "check_data",
    "export_episodes",
    "score",
]
