"""How long the three parts of a sentence are, into which its two entities divide it."""

from collections.abc import Sequence

import numpy as np

from relshot.episodes.instances import Instance


def segment_lengths(instances: Sequence[Instance]) -> list[list[float]]:
    """In words: up to the first entity's end, up to the second's, and the rest.

    Each is given by its 5th, 25th, 50th, 75th and 95th percentile.
    """
    ends = np.sort([(0, i.head.end, i.tail.end, len(i.tokens)) for i in instances])
    return np.percentile(np.diff(ends), [5, 25, 50, 75, 95], axis=0).T.round(2).tolist()
