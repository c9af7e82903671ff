"""Inputs word by word: markers, word vectors, and embedded distances to the two entities."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from pydantic import AfterValidator, Field
from torch import Tensor, nn

from relshot.episodes.hashing import file_fingerprint, fingerprint
from relshot.episodes.instances import Indices, Instance
from relshot.episodes.settings import Settings
from relshot.methods.backbone import MINILM
from relshot.methods.marking import Marked, Marker, mark_words, owners
from relshot.methods.pretrained import load_pretrained
from relshot.methods.tensors import beside
from relshot.methods.vector_files import find_vectors, read_vectors

GLOVE = "glove.6B.100d.txt"
FROM_ENCODER = "encoder"
PADDING = -5
"""What stands in `Words.ids` past a row's end. The markers are -1 to -4."""
_SPREAD = 0.5  # About that of GloVe's numbers.


def _anchored(name: str) -> str:
    """A file in the working folder is named in full, so that a model finds it from any other."""
    return str(Path(name).absolute()) if os.path.isfile(name) else name


class WordSettings(Settings):
    """docs/classification.md describes each setting."""

    encoder: str = MINILM
    vectors: Literal["encoder"] | Annotated[str, AfterValidator(_anchored)] = FROM_ENCODER
    vector_limit: int = Field(400_000, ge=1)
    tuned_words: int = Field(0, ge=0, le=10**6)
    max_words: int = Field(64, ge=8)
    position_width: int = Field(50, ge=0)
    max_distance: int = Field(60, ge=1)


class Words(NamedTuple):
    vectors: Tensor  # [rows, positions, width], zero at the padding
    ids: Indices  # [rows, positions]: the index of an instance's token, a marker, or PADDING
    owners: Indices  # [rows, positions]: the same, with a marker counted to its entity's edge
    mask: Tensor


def vector_resources(config: WordSettings) -> dict[str, str]:
    if config.vectors == FROM_ENCODER:
        return {}
    return {"vectors": file_fingerprint(find_vectors(config.vectors))}


def unused_encoder(config: WordSettings) -> dict[str, Any]:
    """For a method that reads the encoder for its word vectors alone."""
    return {} if config.vectors == FROM_ENCODER else {"encoder": ""}


def bag_means(bags: Sequence[Sequence[int]], table: Tensor) -> Tensor:
    """[bags, width]: the mean of each bag's rows of the table, or zeros if it has none."""
    rows = torch.tensor([row for bag in bags for row in bag], dtype=torch.long)
    starts = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
    return nn.functional.embedding_bag(beside(table, rows), table, beside(table, starts))


class WordVectors(nn.Module):
    """A fixed pretrained vector, plus a learnt change for the commonest training words.

    That is fine-tuning, at a cost that does not grow with the pretrained vocabulary.
    """

    table: Tensor
    tuned: Tensor

    def __init__(self, config: WordSettings) -> None:
        super().__init__()
        from_encoder = config.vectors == FROM_ENCODER
        self._rows, table = _encoder_table(config) if from_encoder else _file_table(config)
        self.width = table.shape[1]
        self.register_buffer("table", table, persistent=from_encoder)  # A file's hash is checked.
        # The tuned words' keys, in order. Unused places hold -1, which is no word's.
        self.register_buffer("tuned", torch.full([config.tuned_words], -1))
        self.change = nn.Parameter(torch.zeros(config.tuned_words, self.width))

    def choose(self, words: Iterable[str]) -> None:
        """Tune the commonest of these."""
        counts = Counter(map(_key, words))
        keys = sorted(key for key, _ in counts.most_common(len(self.tuned)))
        self.tuned.copy_(torch.tensor([-1] * (len(self.tuned) - len(keys)) + keys))

    def known(self, word: str) -> bool:
        return bool(self._rows([word])[0])

    def forward(self, words: Sequence[str]) -> Tensor:
        vectors = bag_means(self._rows(words), self.table)
        if not len(self.tuned):
            return vectors
        keys = beside(vectors, [_key(word) for word in words])
        place = torch.searchsorted(self.tuned, keys).clamp(max=len(self.tuned) - 1)
        return vectors + self.change.index_select(0, place) * (self.tuned[place] == keys)[:, None]


class WordInputs(nn.Module):
    def __init__(self, config: WordSettings) -> None:
        super().__init__()
        self.config = config
        self.vectors = WordVectors(config)
        self.markers = nn.Parameter(_SPREAD * torch.randn(4, self.vectors.width))
        distances = 2 * config.max_distance + 1
        self.distances = nn.Parameter(_SPREAD * torch.randn(2, distances, config.position_width))
        self.width = self.vectors.width + 2 * config.position_width
        self._marked: dict[Instance, Marked] = {}

    def prepare(self, instances: Iterable[Instance]) -> None:
        self.vectors.choose(word for instance in instances for word in instance.tokens)

    def mark(self, instance: Instance) -> Marked:
        if instance not in self._marked:
            self._marked[instance] = mark_words(instance, self.config.max_words)
        return self._marked[instance]

    def describe(self, instances: Sequence[Instance]) -> dict[str, Any]:
        words = Counter(word for instance in instances for word in instance.tokens)
        unknown = sum(count for word, count in words.items() if not self.vectors.known(word))
        return {"words_without_vector": 100 * unknown / words.total()}

    def forward(self, instances: Sequence[Instance], positions: int = 0) -> Words:
        """The instances, padded to the longest, or to that many `positions`."""
        marked = [self.mark(instance) for instance in instances]
        shape = len(marked), positions or max(len(row.ids) for row in marked)
        ids, owned = np.full((2, *shape), PADDING)
        words: list[str] = []
        for r, (instance, row) in enumerate(zip(instances, marked, strict=True)):
            ids[r, : len(row.ids)] = row.ids
            owned[r, : len(row.ids)] = owners(instance, row.ids)
            words += [instance.tokens[i] for i in row.ids.tolist() if i >= 0]

        # One table for the batch: its words in order, then padding and the markers from the end.
        vectors, limit = self.vectors(words), self.config.max_distance
        table = torch.cat([vectors, torch.zeros_like(vectors[:1]), self.markers.flip(0)])
        rows = np.where(ids < 0, len(table) + ids, (ids >= 0).cumsum().reshape(shape) - 1)
        starts = np.array([row.markers[::2] + 1 for row in marked]).T  # [2, rows]
        distances = (np.arange(shape[1]) - starts[..., None]).clip(-limit, limit) + limit
        parts = zip([rows, *distances], [table, *self.distances], strict=True)
        joined = torch.cat([nn.functional.embedding(beside(t, i), t) for i, t in parts], -1)
        mask = beside(joined, ids != PADDING)
        return Words(joined * mask[..., None], ids, owned, mask)


_Lookup = Callable[[Sequence[str]], list[list[int]]]
"""For each word, the rows of a table whose mean is its vector."""


def _encoder_table(config: WordSettings) -> tuple[_Lookup, Tensor]:
    tokenizer, model = load_pretrained(config.encoder)
    table: Any = model.get_input_embeddings().weight
    table = table.detach() - table.detach().mean(0)
    return Marker(tokenizer).pieces, table * (_SPREAD / table.std())


def _file_table(config: WordSettings) -> tuple[_Lookup, Tensor]:
    rows, table = read_vectors(find_vectors(config.vectors), config.vector_limit)

    def lookup(words: Sequence[str]) -> list[list[int]]:
        found = (rows.get(word, rows.get(word.lower())) for word in words)
        return [[] if row is None else [row] for row in found]

    return lookup, torch.from_numpy(table)


@cache
def _key(word: str) -> int:
    """A word as a number, so that a checkpoint holds the vocabulary."""
    return int(fingerprint(word.lower())[:15], 16)
