"""How often each 95% interval holds the true accuracy, in a seeded simulation.

A world has 16 relations, each a Gaussian cloud of sentence vectors, and a nearest-prototype
classifier. Its true accuracy is measured on episodes whose sentences are all new. A trial draws a
data set from the world, and evaluates on it as `bench run` does.
"""

import argparse
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from relshot.episodes import Instance, Span
from relshot.episodes.instances import Corpus, Example
from relshot.episodes.intervals import episode_interval, sentence_interval
from relshot.episodes.sampler import sample_episodes

RELATIONS, WAYS, WIDTH = 16, 5, 8


class Coverage(NamedTuple):
    """All in percent."""

    accuracy: float
    default: float
    usual: float
    half_width: float


class World:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.centres = self.rng.normal(size=(RELATIONS, WIDTH))
        self.spreads = self.rng.uniform(0.4, 0.9, RELATIONS)  # Some relations are harder.

    def sentences(self, relations: NDArray[np.int64]) -> NDArray[np.float32]:
        """New vectors. Some sentences are atypical: poor as queries and as support alike."""
        spread = self.spreads[relations] * self.rng.lognormal(0, 0.3, relations.shape)
        offsets = spread[..., None] * self.rng.normal(size=(*relations.shape, WIDTH))
        return (self.centres[relations] + offsets).astype(np.float32)

    def true_accuracy(self, shots: int, episodes: int = 1_000_000) -> float:
        right, chunk = 0, 50_000
        for _ in range(episodes // chunk):
            classes = self.rng.random((chunk, RELATIONS)).argsort(1)[:, :WAYS]
            support = self.sentences(classes[..., None].repeat(shots, -1))
            right += int((classify(support, self.sentences(classes[:, 0])) == 0).sum())
        return 100 * right / episodes


def classify(support: NDArray[np.float32], query: NDArray[np.float32]) -> NDArray[np.int64]:
    return np.square(support.mean(2) - query[:, None]).sum(-1).argmin(1)


def simulate(shots: int, size: int, episodes: int, trials: int, seed: int = 0) -> Coverage:
    world = World(seed)
    truth = world.true_accuracy(shots)
    records = (
        Example("", Instance((str(relation), str(i)), Span(0, 1), Span(1, 2)), f"{relation:02}")
        for relation in range(RELATIONS)
        for i in range(size)
    )
    corpus = Corpus("simulated", records)
    intervals = []
    for trial in range(trials):
        vectors = world.sentences(corpus.labels)
        s = sample_episodes(corpus, WAYS, shots, episodes, trial)
        correct = classify(vectors[s.support], vectors[s.query]) == s.answers
        default = sentence_interval(correct, s.answers, s.classes, s.support, s.query)
        intervals.append([default, episode_interval(correct)])
    low, high = np.array(intervals).T  # Each [2 kinds, trials].
    default_held, usual_held = 100 * ((low <= truth) & (truth <= high)).mean(1)
    return Coverage(truth, default_held, usual_held, (high - low)[0].mean() / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(
        "| Episodes | Shots | Sentences per relation | Accuracy | Default | Usual | Default's ± |"
    )
    print("| --- " * 7 + "|")
    for episodes in (10_000, 1_000):
        for shots in (1, 5):
            for size in (100, 700):
                c = simulate(shots, size, episodes, options.trials, options.seed)
                print(
                    f"| {episodes:,} | {shots} | {size} | {c.accuracy:.1f} | {c.default:.1f}% "
                    f"| {c.usual:.1f}% | {c.half_width:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
