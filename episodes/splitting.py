"""Seeded, stratified parts of a labelled set. Items with the same text stay in one part."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from relshot.episodes.hashing import fingerprint
from relshot.episodes.items import Item


def hold_share[T: Item](items: Sequence[T], share: float, seed: int) -> tuple[list[T], list[T]]:
    """The rest, and that share of the sentences: of each label's too, to within one."""
    return _deal(items, seed, lambda turn: int((turn + 1) * share) > int(turn * share))


def hold_fold[T: Item](
    items: Sequence[T], folds: int, fold: int, seed: int
) -> tuple[list[T], list[T]]:
    """The rest, and one of `folds` disjoint parts, counted from 0."""
    return _deal(items, seed, lambda turn: turn % folds == fold)


def by_content[T: Item](items: Sequence[T]) -> list[T]:
    """In an arbitrary order, in which neither the file's order nor a label shows."""
    return sorted(items, key=lambda item: (fingerprint(item.sentence), item.digest))


def _deal[T: Item](
    items: Sequence[T], seed: int, held: Callable[[int], bool]
) -> tuple[list[T], list[T]]:
    """Deal the sentences out label by label. A sentence counts for its rarest label."""
    labels: dict[str, set[str]] = defaultdict(set)
    for item in items:
        labels[item.sentence] |= item.labels or {""}
    sizes = Counter(label for names in labels.values() for label in names)
    order = sorted(
        (min((sizes[label], label) for label in names), fingerprint(seed, sentence), sentence)
        for sentence, names in labels.items()
    )
    # A label's only sentence is never held out: the label could not be learnt.
    dealt = [sentence for (size, _), _, sentence in order if size > 1]
    out = {sentence for turn, sentence in enumerate(dealt) if held(turn)}
    parts: tuple[list[T], list[T]] = [], []
    for item in by_content(items):
        parts[item.sentence in out].append(item)
    return parts
