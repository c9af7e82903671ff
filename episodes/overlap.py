"""Texts that occur in both the training data and the evaluated data."""

from collections.abc import Iterable

from relshot.episodes.items import Item
from relshot.episodes.normalization import normalize_unicode


def compute_text_key(item: Item) -> str:
    """Return the text of `item` without letter case, spacing or differences in Unicode form."""
    sentence = item.sentence
    return sentence if sentence.isascii() else "".join(normalize_unicode(sentence).split())


def collect_text_keys(items: Iterable[Item]) -> set[str]:
    return set(map(compute_text_key, items))


def drop_texts[T: Item](items: Iterable[T], text_keys: set[str]) -> list[T]:
    """Return the `items` whose text is not among `text_keys`."""
    return [item for item in items if compute_text_key(item) not in text_keys]


def count_shared_texts(items: Iterable[Item], text_keys: set[str]) -> int:
    """Return the number of `items` whose text is among `text_keys`."""
    return sum(compute_text_key(item) in text_keys for item in items)


def describe_shared_texts(shared_count: int) -> list[str]:
    """Return the note for evaluated items whose text remains in the training data, if any."""
    if not shared_count:
        return []
    return [f"{shared_count:,} evaluated texts are also in the training data"]


def describe_dropped_texts(training_count: int, dev_count: int) -> list[str]:
    """Return the note for examples that were dropped because their text is evaluated, if any."""
    if not training_count + dev_count:
        return []
    return [
        f"dropped {training_count + dev_count:,} examples whose texts are evaluated: "
        f"{training_count:,} from the training data and {dev_count:,} from the dev data"
    ]
