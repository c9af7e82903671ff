"""What the timed commands work on: runs of a method that costs nothing, and a large board."""

from pathlib import Path
from typing import Any

import numpy as np

from relshot.episodes import Episodes, FewShotTask
from relshot.episodes.formats.fewrel import write_answers
from relshot.episodes.hashing import fingerprint, noise
from relshot.episodes.shapes import STANDARD_TASKS
from relshot.episodes.sheets.base import as_digits
from relshot.leaderboards import submit_predictions
from relshot.methods import Method

GUESS = f"{__name__}:Guess"


class Guess(Method):
    def predict(self, inputs: Episodes) -> Any:
        lengths = np.array([len(instance.tokens) for instance in inputs.instances])
        return (noise(lengths[inputs.support], lengths[inputs.query, None, None]) % 99).sum(2)


def fill_board(board: Path, data: str, entries: int) -> None:
    """Entries of 10,000 episodes on the four standard tasks, of 60% to 90% accuracy."""
    rng, pred = np.random.default_rng(0), board / "answers.json"
    for task in STANDARD_TASKS:
        answers = FewShotTask(task, data).reported(10_000).sample.answers
        write_answers(answers.tolist(), pred)
        entry, path, _ = submit_predictions(pred, task, data, name="perfect", board=board)
        path.unlink()
        [part] = entry.runs
        for number in range(entries // len(STANDARD_TASKS)):
            right = rng.random(len(answers)) < rng.uniform(0.6, 0.9)
            digits = as_digits(np.where(right, answers, answers == 0))
            sheet = part.sheet.model_copy(update={"predicted": digits})
            runs = [part.model_copy(update={"sheet": sheet})]
            own = {"id": fingerprint(digits), "name": f"method {number}", "runs": runs}
            made = entry.model_copy(update=dict(sheet.score()) | own).checked()
            made.save(board / made.file_name)
