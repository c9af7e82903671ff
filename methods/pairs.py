"""Few-shot methods that read each support sentence together with the query."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Indices, Instance
from relshot.episodes.sampler import Episodes
from relshot.methods.device_profile import get_device_profile
from relshot.methods.encoder import MINILM_CROSS
from relshot.methods.episodic import TOOLKIT, BatchSettings, EpisodicConfig, EpisodicMethod, without
from relshot.methods.remembering import PairEncoder
from relshot.methods.tensors import at, in_order, take
from relshot.methods.trainable import TrainSettings

PAIR_TOOLKIT: dict[str, Any] = TOOLKIT | {
    "batch.ways": 5,
    "batch.queries": 5,
    "pool_rivals": False,
    "train.keep": 1.0,
}


class PairConfig(EpisodicConfig):
    encoder: str = MINILM_CROSS
    batch: BatchSettings = BatchSettings(episodes=8, ways=2, queries=1, rotate=False)
    train: TrainSettings = TrainSettings(steps=1500, dev_every=750, dev_items=500, keep=0.75)
    pool_rivals: bool = True


class Pairs(NamedTuple):
    """Distinct pairs of like length, and every use that the episodes make of them."""

    support: Sequence[Instance]
    query: Sequence[Instance]
    pair: Indices  # [uses]: which of these pairs
    episode: Indices  # [uses]: in which episode


class PairMethod(EpisodicMethod):
    """Write `score_pairs`; or `forward`, with `map_pairs`, if a score depends on the episode."""

    Config: ClassVar[type[PairConfig]] = PairConfig
    shares_work = True
    cpu_items = 1000

    @property
    def block_size(self) -> int:  # type: ignore[override]
        """Several batches on a GPU, which idles from the end of one block to the next."""
        return 400 if get_device_profile(self).is_gpu else 25

    def build_encoder(self) -> Any:
        return PairEncoder(self.config)

    def score_pairs(self, support: Sequence[Instance], query: Sequence[Instance]) -> Tensor:
        """[pairs]: how surely the two sentences hold the same relation."""
        raise BenchError(f"{type(self).__name__} must define score_pairs.")

    def forward(self, episodes: Episodes) -> Tensor:
        return self.map_pairs(
            episodes, lambda p: take(self.score_pairs(p.support, p.query), p.pair)
        ).mean(2)

    def class_loss(self, scores: Tensor, answers: Indices) -> Tensor:
        """Cross-entropy. With `pool_rivals`, a right class must beat the whole batch's wrong ones.

        That gets many more comparisons out of the same pairs.
        """
        if not self.config.pool_rivals:
            return super().class_loss(scores.float(), answers)
        rivals = without(scores.float(), answers).logsumexp((0, 1))
        return torch.nn.functional.softplus(rivals - at(scores, answers[:, None])[:, 0]).mean()

    def map_pairs(self, episodes: Episodes, score: Callable[[Pairs], Tensor]) -> Tensor:
        """[episodes, ways, shots, ...] from `score`, which gives [uses, ...] for a batch."""
        episodes = episodes.compact()
        instances, (support, query, pair_of_use) = episodes.instances, _distinct_pairs(episodes)
        sizes = np.array([len(marked.ids) for marked in self.encoder.mark(instances)])
        if isinstance(self.encoder, PairEncoder):
            self.encoder.turn_to({instances[i] for i in episodes.query})

        scores, order = [], []
        for batch in map(np.sort, self.encoder.batches(sizes[support] + sizes[query])):
            uses = np.flatnonzero(np.isin(pair_of_use, batch))
            pairs = Pairs(
                [instances[i] for i in support[batch]],
                [instances[i] for i in query[batch]],
                np.searchsorted(batch, pair_of_use[uses]),
                uses // episodes.support[0].size,
            )
            scores.append(score(pairs))
            order.append(uses)
        return in_order(scores, order).reshape(*episodes.support.shape, *scores[0].shape[1:])

    def work(self, inputs: Episodes) -> float:
        support, query, _ = _distinct_pairs(inputs)
        words = np.array([len(instance.tokens) for instance in inputs.instances])
        return float(words[support].sum() + words[query].sum())


def _distinct_pairs(episodes: Episodes) -> tuple[Indices, Indices, Indices]:
    """Each pair's support and query instance, and the pair in each support slot."""
    count = len(episodes.instances)
    keys = episodes.support * count + episodes.query[:, None, None]
    distinct, pair_of_use = np.unique(keys.ravel(), return_inverse=True)
    return distinct // count, distinct % count, pair_of_use
