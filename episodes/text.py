"""From running text to words, and to instances with entities at offsets or in <e1> and <e2>."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Self

import regex

from relshot.episodes.documents import Text
from relshot.episodes.extras import NO_EXTRA
from relshot.episodes.instances import Example, Instance, Span

MAX_LENGTH = 1_000_000
"""Of one text, in characters or tokens."""

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_TOKEN = regex.compile(
    rf"""
      \p{{N}}+(?:[.,]\p{{N}}+)+                 # 3.5 and 10,000
    | ['\u2019][sS]\b                           # The possessive, a word of its own to GloVe
    | [^\s\p{{P}}\p{{S}}{_UNSPACED}]+           # A word in a spaced script
    | \S\p{{M}}*                                # Punctuation, or a character of an unspaced script
    """,
    regex.VERBOSE,
)
_UNSPACED_CHARACTER = regex.compile(f"[{_UNSPACED}]")
_UNSPACED_EDGE = regex.compile(rf"[{_UNSPACED}\u3000-\u30ff\uff00-\uff65]")  # And its punctuation.
_HAN = regex.compile(r"\p{Han}")
TAG = regex.compile(r"<(/?e[12])>", regex.IGNORECASE)


class TextTokens(tuple[str, ...]):
    """Tokens that keep the running text that they were split from, for subword tokenizers.

    They equal a plain tuple of the same tokens. Two `TextTokens` also compare their texts, so that
    a cache keyed by instance separates sentences that differ in whitespace alone.
    """

    text: str

    @classmethod
    def from_text(cls, tokens: Iterable[str], text: str) -> Self:
        """`tokens` must occur in `text`, in order."""
        result = cls(tokens)
        result.text = text
        return result

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.text == getattr(other, "text", self.text)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__


def get_tokens(text: Text) -> tuple[str, ...]:
    """Return the words of `text`: `TextTokens`, unless it is a space-joined unspaced script."""
    tokens = tuple(text.string[start:end] for start, end in text.words)
    if text.string == " ".join(map(str.strip, tokens)) and not is_space_delimited(tokens):
        return tokens
    return TextTokens.from_text(tokens, text.string)


def is_space_delimited(tokens: Sequence[str]) -> bool:
    """Return whether `tokens` has no text of its own, and is in a script with spaces."""
    if isinstance(tokens, TextTokens):
        return False
    joined = "".join(tokens)
    if joined.isascii() or not _UNSPACED_CHARACTER.search(joined):
        return True
    if max(map(len, tokens)) == 1:
        return False
    words = [token for token in tokens if any(map(str.isalpha, token))]
    return 2 * sum(bool(_UNSPACED_CHARACTER.search(word)) for word in words) <= len(words)


def get_gaps(tokens: Sequence[str]) -> list[str]:
    """Return the whitespace that precedes each stripped token in the running text.

    `TextTokens` have their own. In a token list every word follows a space, except next to a
    character of an unspaced script in a sentence of that script. A blank token has no gap.
    """
    words = list(map(str.strip, tokens))
    if is_space_delimited(tokens):
        return [" " if word else "" for word in words]
    gaps: list[str] = []
    if isinstance(tokens, TextTokens):
        text, end = tokens.text, 0
        for word in words:
            start = text.index(word, end)
            gaps.append(text[end:start])
            end = start + len(word)
        return gaps
    is_character_list = max(map(len, tokens)) == 1
    for index, word in enumerate(words):
        follows_blank = index > 0 and not words[index - 1]
        needs_space = not is_character_list and index > 0
        needs_space = needs_space and not _UNSPACED_EDGE.search(words[index - 1][-1:] + word[:1])
        gaps.append(" " if word and (follows_blank or needs_space) else "")
    return gaps


def as_text(string: str) -> Text:
    return Text(string, tuple(Span(*match.span()) for match in _TOKEN.finditer(string)))


def aligned(tokens: Sequence[str], text: str | None) -> Text:
    """The tokens' places in the record's own text; without one, they are joined by spaces."""
    string = " ".join(tokens) if text is None else text
    words, end = [], 0
    for token in map(str.strip, tokens):
        start = string.find(token, end)
        if start < 0 or string[end:start].strip():
            raise ValueError(f"its text does not go on with the token {token!r:.40}")
        words.append(Span(start, end := start + len(token)))
    return Text(string, tuple(words))


def within_limit(text: Any) -> Any:
    if isinstance(text, str | list) and len(text) > MAX_LENGTH:
        raise ValueError(f"its text has length {len(text):,}, over the limit of {MAX_LENGTH:,}")
    return text


def is_unspaced(character: str) -> bool:
    """Whether it is of a script that puts no spaces between words."""
    return bool(_UNSPACED_CHARACTER.match(character))


def is_chinese(texts: Iterable[str]) -> bool:
    """Whether most of their words are Chinese characters."""
    words = [word for text in texts for word in _TOKEN.findall(text) if word.isalpha()]
    return 2 * sum(bool(_HAN.match(word)) for word in words) > len(words)


def at_offsets(text: str, head: Span, tail: Span) -> Instance:
    """The instance whose entities are these characters. A token never crosses an entity's edge."""
    tokens: list[str] = []
    before = {0: 0}  # How many tokens precede each edge.
    for start, end in pairwise(sorted({0, *head, *tail, len(text)})):
        tokens += _TOKEN.findall(text[start:end])
        before[end] = len(tokens)
    spans = [Span(before[start], before[end]) for start, end in (head, tail)]
    for role, (start, end) in zip(("first", "second"), spans, strict=True):
        if start >= end:
            raise ValueError(f"the {role} entity is empty")
    return Instance(TextTokens.from_text(tokens, text), spans[0], spans[1])


def as_marked(instance: Instance) -> str:
    """Return the running text with its entities in <e1> and <e2>, and no other such tag."""
    words = list(instance.tokens)
    gaps = [" "] * len(words) if is_space_delimited(instance.tokens) else get_gaps(instance.tokens)
    entities = [(instance.tail, "e2"), (instance.head, "e1")]
    for (start, end), tag in sorted(entities, key=lambda e: e[0].end - e[0].start):
        # NUL protects these tags from the substitution that removes those of the text itself.
        words[start] = f"<\0{tag}>{words[start]}"
        words[end - 1] += f"<\0/{tag}>"
    text = "".join(gap + word for gap, word in zip(gaps, words, strict=True))
    return " ".join(TAG.sub(r"\1", text).replace("<\0", "<").split())


def marked_example(
    name: str, marked: str, relation: str | None, source: Mapping[str, Any] = NO_EXTRA
) -> Example:
    return Example(name, from_marked(within_limit(marked)), relation, source, TAG.sub("", marked))


def from_marked(marked: str) -> Instance:
    """The instance in `The <e1>lid</e1> of a <e2>jar</e2>`. Raises ValueError if there is none."""
    parts = TAG.split(marked)
    tags = [tag.lower() for tag in parts[1::2]]
    for tag in ("e1", "/e1", "e2", "/e2"):
        if tags.count(tag) != 1:
            raise ValueError(f"the sentence must have <{tag}> once, not {tags.count(tag)} times")
    offset = {tag: len("".join(parts[: 2 * i + 1 : 2])) for i, tag in enumerate(tags)}
    head, tail = (Span(offset[name], offset[f"/{name}"]) for name in ("e1", "e2"))
    return at_offsets("".join(parts[::2]), head, tail)
