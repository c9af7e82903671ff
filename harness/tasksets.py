"""Our few-shot data as learn2learn's types, for meta-learning code of your own."""

from typing import Any, Literal

import torch
from torch.utils.data import Dataset

from relshot.episodes.fewshot import FewShotTask
from relshot.episodes.instances import Corpus, Instance
from relshot.episodes.sampler import sample_episodes
from relshot.methods.optional import library

Part = Literal["train", "dev", "test"]


class Sentences(Dataset[tuple[Instance, int]]):
    """Each instance with the number of its relation among `corpus.relations`."""

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus

    def __len__(self) -> int:
        return len(self.corpus)

    def __getitem__(self, index: int) -> tuple[Instance, int]:
        return self.corpus.instances[index], int(self.corpus.labels[index])


def meta_dataset(task: FewShotTask, part: Part = "train") -> Any:
    """A `MetaDataset`, for learn2learn's own transforms. Its task sets need our `collate`."""
    return library("learn2learn").data.MetaDataset(Sentences(_corpus(task, part).without_nulls()))


def taskset(task: FewShotTask, part: Part = "train", count: int = 10_000) -> Any:
    """A task set whose task i is our episode i, so on "test" the one that `run` evaluates.

    A task is its instances and their class positions: the support, class by class, then the query.
    """
    data, (ways, shots, none) = library("learn2learn").data, task.shape
    seed = task.settings["episode_seed"]
    sample = sample_episodes(_corpus(task, part), ways, shots, count, seed, none)
    positions = torch.arange(ways).repeat_interleave(shots).tolist()

    class Episodes(data.Taskset):  # type: ignore[misc, name-defined]
        def __getitem__(self, i: int) -> tuple[list[Instance], torch.Tensor]:
            rows = [*sample.support[i].flat, sample.query[i]]
            labels = [*positions, int(sample.answers[i])]
            return collate([(self.dataset[r][0], y) for r, y in zip(rows, labels, strict=True)])

    return Episodes(data.MetaDataset(Sentences(sample.corpus)), num_tasks=count)


def collate(pairs: list[tuple[Instance, int]]) -> tuple[list[Instance], torch.Tensor]:
    """Instances stay as they are, for an encoder to read."""
    return [instance for instance, _ in pairs], torch.tensor([label for _, label in pairs])


def _corpus(task: FewShotTask, part: Part) -> Corpus:
    if part == "train":
        return task.training(False).examples
    return (task.dev(1) if part == "dev" else task.reported(1)).sample.corpus
