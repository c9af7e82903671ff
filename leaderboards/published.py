"""Figures from papers, to set beside ours and never among them."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from relshot.leaderboards.notes import is_transductive
from relshot.leaderboards.result import Result

_TRAINING_SETTINGS = {"data.dev_relations", "data.dev_share", "data.folds", "data.split_seed"}
"""Settings that divide only the training data. Any other changes the test items or the scoring."""


@dataclass(frozen=True)
class Published:
    method: str
    task: str
    data: str
    split: str
    metric: str
    value: float
    source: str
    ours: str = ""
    setup: str = ""
    note: str = ""
    extra_information: tuple[str, ...] = ()
    """What it used beyond the labelled data, in the terms of `Result.extra_information`."""
    transductive: bool = False

    def as_json(self) -> dict[str, Any]:
        """With the fields of a result, of which it lacks most."""
        lacking = dict.fromkeys(["id", "preset", "seed", "ci", "n", "fingerprint", "seconds"])
        own = {key: value for key, value in vars(self).items() if key != "ours"}
        return lacking | {"name": self.method, "details": {}} | own


@cache
def published() -> list[Published]:
    text = Path(__file__).with_name("published.toml").read_text(encoding="utf-8")
    figures = []
    for fields in tomllib.loads(text)["figures"]:
        values = fields.pop("values")
        fields["extra_information"] = tuple(fields.get("extra_information", ()))
        figures += [Published(task=task, value=value, **fields) for task, value in values.items()]
    return figures


def published_beside(result: Result) -> list[Published]:
    """Return the figures for the result's task and data, unless its items or scoring differ."""
    changes_test_set = result.arguments.items().settings.keys() - _TRAINING_SETTINGS
    if result.settings.get("split") != "test" or changes_test_set or result.fold is not None:
        return []
    data = result.data if result.kind == "few-shot" else result.task
    return [figure for figure in published() if (figure.task, figure.data) == (result.task, data)]


def nearest_published(result: Result) -> Published | None:
    """Return the figure that the result can be compared with, or None.

    It has the same items, metric and extra information. Among those, a figure for the same method
    is preferred, then one on the same split.
    """
    is_masked = result.settings.get("data.mask", "none") != "none"
    # PERD's splits are the user's own files, so there `train_data` is the usual training set.
    train_data = result.arguments.train_data or "fewrel1"
    has_other_training = result.kind == "few-shot" and train_data != "fewrel1"
    if result.is_partial or is_masked or has_other_training:
        return None
    figures = [
        figure
        for figure in published_beside(result)
        if figure.ours
        and figure.metric == result.metric
        and set(figure.extra_information) == set(result.extra_information)
        and (figure.transductive or not is_transductive(result.notes))
    ]
    return max(
        figures, key=lambda f: (f.ours == result.method, f.split == "validation"), default=None
    )
