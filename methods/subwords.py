"""The tokenizer's own subwords for a running text, aligned with the text's tokens."""

import json
from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
lazy from tokenizers import Encoding, Tokenizer, models, pre_tokenizers
lazy from transformers import PreTrainedTokenizerBase

from relshot.episodes.text import get_gaps, is_space_delimited, is_unspaced

_MAX_GAP_LENGTH = 8
"""Longer whitespace is truncated: a byte-level tokenizer spends one subword on each character."""


class Subwords(NamedTuple):
    """Token `i` overlaps `ids[starts[i] : ends[i]]`, and `starts` and `ends` never decrease.

    The ranges of adjacent tokens intersect where one subword covers both. A token that the
    tokenizer deletes has an empty range. A whitespace subword belongs to the following token.
    """

    ids: list[int]
    starts: list[int]
    ends: list[int]


class SubwordTokenizer:
    """Text that spells a special token, such as `[SEP]`, is tokenized as ordinary text."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._backend: Any = tokenizer.backend_tokenizer
        added_tokens = self._backend.get_added_tokens_decoder()
        self._special_ids = {index for index, token in added_tokens.items() if token.special}
        self._is_unigram = isinstance(self._backend.model, models.Unigram)
        self._word_prefix_id = self._backend.token_to_id("▁") if self._is_unigram else None
        # BERT's pre-tokenizer isolates words, unless an added token matches across them.
        self.isolates_words = isinstance(
            self._backend.pre_tokenizer, pre_tokenizers.BertPreTokenizer
        ) and all(token.special for token in added_tokens.values())
        self._word_cache: dict[str, list[int]] = {}
        self._separators: set[str] = set()
        self._checked_characters: set[str] = set()

    def encode_sentences(self, sentences: Sequence[Sequence[str]]) -> list[Subwords]:
        """Tokenize the running text of each token sequence, as `get_gaps` reconstructs it."""
        cacheable = list(map(self._can_use_word_cache, sentences))
        self._cache_words(
            chain.from_iterable(s for s, flag in zip(sentences, cacheable, strict=True) if flag)
        )
        remaining = [s for s, flag in zip(sentences, cacheable, strict=True) if not flag]
        encoded = iter(self._encode_running_texts(remaining))
        return [
            self._join_cached_words(tokens) if flag else next(encoded)
            for tokens, flag in zip(sentences, cacheable, strict=True)
        ]

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """Return the subword IDs of each word without context."""
        self._cache_words(words)
        return [self._word_cache[word] for word in words]

    def _can_use_word_cache(self, tokens: Sequence[str]) -> bool:
        """Return whether the tokenizer splits the running text at every token boundary."""
        if not self.isolates_words:
            return False
        if is_space_delimited(tokens):
            return True
        # Shortcut for Chinese: every other token, at least, is a known separator character.
        if b"\0\0" not in bytes(map(self._separators.__contains__, tokens)):
            return True
        previous = " "
        for gap, token in zip(get_gaps(tokens), tokens, strict=True):
            if word := token.strip():
                if gap != " " and not any(map(self._is_separator, (word[0], previous[-1], *gap))):
                    return False
                previous = word
        return True

    def _is_separator(self, character: str) -> bool:
        """Return whether the pre-tokenizer splits on both sides of `character`."""
        if character not in self._checked_characters:
            self._checked_characters.add(character)
            text, normalizer = f"1{character}1", self._backend.normalizer
            text = normalizer.normalize_str(text) if normalizer else text
            parts = [part for part, _ in self._backend.pre_tokenizer.pre_tokenize_str(text)]
            if parts[0] == parts[-1] == "1":
                self._separators.add(character)
        return character in self._separators

    def _cache_words(self, words: Iterable[str]) -> None:
        new_words = list(set(words).difference(self._word_cache))
        stripped = [word.strip() for word in new_words]
        # A leading space marks the start of a word, which an unspaced script does not have.
        texts = [word if not word or is_unspaced(word[0]) else f" {word}" for word in stripped]
        for word, text, encoding in zip(new_words, texts, self._encode(texts), strict=True):
            ids = encoding.ids
            if ids[:1] == [self._word_prefix_id] and not text.startswith(" "):
                ids = ids[1:]
            self._word_cache[word] = ids

    def _join_cached_words(self, tokens: Sequence[str]) -> Subwords:
        words = list(map(self._word_cache.__getitem__, tokens))
        offsets = list(accumulate(map(len, words), initial=0))
        return Subwords(list(chain.from_iterable(words)), offsets[:-1], offsets[1:])

    def _encode_running_texts(self, sentences: Sequence[Sequence[str]]) -> list[Subwords]:
        segments = [
            [
                part
                for gap, token in zip(get_gaps(tokens), tokens, strict=True)
                for part in (gap[-_MAX_GAP_LENGTH:], token.strip())
            ]
            for tokens in sentences
        ]
        encodings = self._encode(["".join(parts) for parts in segments])
        return list(map(_align_subwords, encodings, segments, strict=True))

    def _encode(self, texts: list[str]) -> list[Encoding]:
        if not texts:
            return []
        # transformers sets these three options on the shared backend in each of its own calls.
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True
        encodings = self._backend.encode_batch(texts, add_special_tokens=False)
        if self._is_unigram:
            for index, (text, encoding) in enumerate(zip(texts, encodings, strict=True)):
                if self._matches_special_token(encoding):
                    encodings[index] = self._text_only_backend.encode(
                        text, add_special_tokens=False
                    )
        return encodings

    def _matches_special_token(self, encoding: Encoding) -> bool:
        """An unknown character also has a special ID, but keeps its own text as its token."""
        return not self._special_ids.isdisjoint(encoding.ids) and any(
            index in self._special_ids and self._backend.id_to_token(index) in token
            for index, token in zip(encoding.ids, encoding.tokens, strict=True)
        )

    @cached_property
    def _text_only_backend(self) -> Tokenizer:
        """A copy whose Unigram vocabulary, which lists the special tokens, cannot match them."""
        backend = deepcopy(self._backend)
        model = json.loads(backend.to_str())["model"]
        # The pre-tokenizer replaces every space, so an entry with a space matches no text.
        vocabulary = [
            (f" {token}" if index in self._special_ids else token, score)
            for index, (token, score) in enumerate(model["vocab"])
        ]
        backend.model = models.Unigram(vocabulary, model["unk_id"], model["byte_fallback"])
        backend.encode_special_tokens = True
        return backend


def _align_subwords(encoding: Encoding, segments: Sequence[str]) -> Subwords:
    """Align by character offsets. `segments` alternates between a gap and a token."""
    boundaries = np.fromiter(accumulate(map(len, segments)), np.int64, len(segments))
    token_starts, token_ends = boundaries[::2], boundaries[1::2]
    offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64, 2 * len(encoding))
    # The first and the last token that each subword overlaps.
    first_tokens = np.maximum.accumulate(token_ends[:-1].searchsorted(offsets[::2], "right"))
    last_tokens = np.maximum(token_starts.searchsorted(offsets[1::2]) - 1, first_tokens)
    token_indices = np.arange(len(token_starts))
    starts = np.maximum.accumulate(last_tokens).searchsorted(token_indices)
    ends = first_tokens.searchsorted(token_indices, "right")
    return Subwords(encoding.ids, starts.tolist(), ends.tolist())
