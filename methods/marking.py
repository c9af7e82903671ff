"""From instances to word pieces, with four markers around the entities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from transformers import PreTrainedTokenizerBase

from relshot.episodes.instances import Floats, Indices, Instance
from relshot.methods.subwords import Subwords, SubwordTokenizer

HEAD_START, HEAD_END, TAIL_START, TAIL_END = MARKERS = range(4)


class Marked(NamedTuple):
    ids: Indices
    """Word pieces. Marker `m` is `-1 - m`, which no text can produce."""
    markers: Indices
    """[4]: where each marker stands in `ids`."""
    words: Indices
    """For each of `ids`, the index of the first token that it overlaps. A marker keeps its id."""
    cropped: bool = False


class Marker:
    """Marks instances, each once. The markers never change how the running text is tokenized."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self.subword_tokenizer = SubwordTokenizer(tokenizer)
        self._marked: dict[tuple[Instance, int], Marked] = {}
        self._owner_tokens: dict[tuple[str, ...], Indices] = {}

    def __call__(self, instances: Sequence[Instance], limit: int) -> list[Marked]:
        """The instances, each cropped to `limit` pieces, markers included."""
        if new := [instance for instance in instances if (instance, limit) not in self._marked]:
            encoded = self.subword_tokenizer.encode_sentences([i.tokens for i in new])
            for instance, subwords in zip(new, encoded, strict=True):
                self._marked[instance, limit] = _crop(_mark(instance, subwords), limit)
        return [self._marked[instance, limit] for instance in instances]

    def pieces(self, words: Sequence[str]) -> list[list[int]]:
        """Return the subword IDs of each word without context."""
        return self.subword_tokenizer.encode_words(words)

    def get_owner_tokens(self, instance: Instance) -> Indices:
        """Return, for each token, the value in `Marked.words` that labels its last subword.

        That is its own index, unless the subword starts in an earlier token.
        """
        if instance.tokens not in self._owner_tokens:
            [(_, starts, ends)] = self.subword_tokenizer.encode_sentences([instance.tokens])
            self._owner_tokens[instance.tokens] = np.where(
                np.less(starts, ends), np.searchsorted(ends, ends), np.arange(len(ends))
            )
        return self._owner_tokens[instance.tokens]


def mark_words(instance: Instance, limit: int) -> Marked:
    """The instance word by word: each id is a marker, or the index of a token."""
    offsets = list(range(len(instance.tokens) + 1))
    return _crop(_mark(instance, Subwords(offsets[:-1], offsets[:-1], offsets[1:])), limit)


def owners(instance: Instance, words: Indices) -> Indices:
    """The `words` of a marked instance, with each marker counted to its entity's edge."""
    head, tail = instance.head, instance.tail
    edges = np.array([tail.end - 1, tail.start, head.end - 1, head.start])
    return np.where(words < 0, edges[words.clip(max=-1)], words)


def by_token(instance: Instance, tokens: Indices, weights: Floats) -> list[float]:
    """Each token's share of the weights. `tokens` says whose each is, or is negative at padding."""
    totals = np.bincount(tokens[tokens >= 0], weights[tokens >= 0], len(instance.tokens))
    return (totals / (totals.sum() or 1)).round(6).tolist()


def _mark(instance: Instance, subwords: Subwords) -> Marked:
    """Insert each entity's markers around all subwords that overlap the entity."""
    # Sorted by subword offset, then token, start before end, and the longer entity outermost.
    insertions = []
    for span, start, end in (
        (instance.head, HEAD_START, HEAD_END),
        (instance.tail, TAIL_START, TAIL_END),
    ):
        length = span.end - span.start
        insertions.append((subwords.starts[span.start], span.start, 0, -length, start, start))
        insertions.append((subwords.ends[span.end - 1], span.end - 1, 1, length, -end, end))
    ids, positions = subwords.ids.copy(), [0] * len(MARKERS)
    token_indices = np.searchsorted(subwords.ends, np.arange(len(ids)), "right")
    for inserted_count, insertion in enumerate(sorted(insertions)):
        marker = insertion[-1]
        positions[marker] = insertion[0] + inserted_count
        ids.insert(positions[marker], -1 - marker)
    marked_ids = np.array(ids)
    sources = marked_ids.copy()
    sources[marked_ids >= 0] = token_indices
    return Marked(marked_ids, np.array(positions), sources)


def _crop(marked: Marked, limit: int) -> Marked:
    """Keep the markers, then the entities, then the context nearest to them."""
    ids, markers, words, _ = marked
    if len(ids) <= limit:
        return marked
    position = np.arange(len(ids))[:, None]
    distance = np.abs(position - markers).min(1)
    inside = ((markers[::2] <= position) & (position <= markers[1::2])).any(1)
    kept = np.sort(np.lexsort((distance, ~inside))[:limit])
    return Marked(ids[kept], np.searchsorted(kept, markers), words[kept], cropped=True)
