"""The two choices that every task takes: what is reported, and whose rules select the model."""

from typing import Literal, get_args

from relshot.episodes.errors import BenchError, unknown

SplitName = Literal["dev", "test"]
Protocol = Literal["standard", "paper"]

MAX_EPISODE_SEED = 2**32 - 1


def check_protocol(protocol: Protocol, split: SplitName) -> None:
    for what, value, names in (("split", split, SplitName), ("protocol", protocol, Protocol)):
        if value not in get_args(names):
            raise unknown(what, value, get_args(names))
    if protocol == "paper" and split == "dev":
        raise BenchError("--protocol paper sets no data aside, so it has no --split dev.")


def validate_episode_seed(episode_seed: int) -> None:
    if not 0 <= episode_seed <= MAX_EPISODE_SEED:
        raise BenchError(f"The episode seed must be from 0 to {MAX_EPISODE_SEED}.")
