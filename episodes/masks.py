"""Diagnostics that hide part of every sentence: its entities' names, or all but those."""

from itertools import accumulate
from typing import Literal

from relshot.episodes.instances import Instance, Span

Mask = Literal["none", "entities", "context"]
BLANK = "_"


def masked(instance: Instance, mask: Mask) -> Instance:
    tokens, head, tail, extra = instance
    if mask == "context":  # The head comes first, since their order is part of the context.
        names, middle = tokens[slice(*head)] + tokens[slice(*tail)], head.end - head.start
        return Instance(names, Span(0, middle), Span(middle, len(names)), extra)
    if mask == "entities":  # Each mention becomes one blank, so that its length does not show.
        mentions = [
            range(i, i + len(name))
            for name in (tokens[slice(*head)], tokens[slice(*tail)])
            for i, token in enumerate(tokens)
            if token == name[0] and tokens[i : i + len(name)] == name
        ]
        inside, starts = set().union(*mentions), {mention.start for mention in mentions}
        kept = [i not in inside or i in starts for i in range(len(tokens))]
        words = (BLANK if i in inside else token for i, token in enumerate(tokens) if kept[i])
        ends = list(accumulate(kept))
        head, tail = (Span(ends[span.start] - 1, ends[span.start]) for span in (head, tail))
        return Instance(tuple(words), head, tail, extra)
    return instance
