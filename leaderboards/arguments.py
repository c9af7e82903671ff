"""What a run was asked for, from which its command is written."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel

from relshot.episodes.task import Task
from relshot.episodes.views import SHOWN


class Arguments(BaseModel):
    """Those of `bench run` other than the method, preset and seed. None is a default."""

    task: str = ""
    data: str | None = None
    train_data: str | None = None
    episodes: int | None = None
    episode_seed: int | None = None
    split: str | None = None
    protocol: str | None = None
    settings: dict[str, Any] = {}

    @classmethod
    def of(cls, task: Task[Any, Any, Any], items: int, settings: Mapping[str, Any]) -> Self:
        """For a run on that many items, with those `settings` of its method."""
        usual = {"train_data": None, "episode_seed": 0, "split": "test", "protocol": "standard"}
        given = {k: v for k, v in task.settings.items() if k in usual and v != usual[k]}
        data = task.settings.get("data", task.data)
        is_sample = task.kind == "few-shot" or items < task.default_items
        if not is_sample:  # The seed has no effect on a complete split.
            given.pop("episode_seed", None)
        return cls(
            task=task.name,
            data=None if data == task.name else data,
            episodes=items if is_sample else None,
            settings={**settings, **task.changes},
            **given,
        )

    def command(self, method: str, preset: str, seeds: Sequence[int]) -> str:
        options = {"method": method, **self.model_dump(exclude={"settings"}), "preset": preset}
        options["seeds" if len(seeds) > 1 else "seed"] = seeds
        words = ["bench", "run"]
        for name, value in options.items():
            words += [f"--{name.replace('_', '-')}", typed(value)] * (value is not None)
        for key, value in self.settings.items():
            words += ["--set", f"{key}={typed(value)}"]
        return shlex.join(words)

    def items(self) -> Self:
        """Those alone that say which items are evaluated."""
        settings = {key: value for key, value in self.settings.items() if picks_items(key)}
        return self.model_copy(update={"protocol": None, "settings": settings})

    def asking_as(self, other: Self) -> Self:
        """These, changed so as to meet the items of `other`."""
        ours = {key: value for key, value in self.settings.items() if not picks_items(key)}
        protocol, settings = None if other.split else self.protocol, ours | other.items().settings
        kept = {"protocol": protocol, "settings": settings}
        if other.episodes and not other.split:  # Only dev episodes come from the training data.
            kept["train_data"] = self.train_data
        return other.model_copy(update=kept)


def typed(value: Any) -> str:
    """A setting's value, as it is written on the command line."""
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def picks_items(key: str) -> bool:
    return key.startswith("data.") and key not in SHOWN
