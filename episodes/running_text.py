"""Hashing the running text of instances, whose whitespace their digests ignore."""

from collections.abc import Iterable

from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Instance
from relshot.episodes.text import TextTokens


def extend_hash_with_texts(base_hash: str, instances: Iterable[Instance]) -> str:
    """Return a hash of `base_hash` and the running texts, or `base_hash` if there are none."""
    texts = [i.tokens.text for i in instances if isinstance(i.tokens, TextTokens)]
    return fingerprint(base_hash, texts) if texts else base_hash
