"""The maximum over any run of words, without a tensor of spans × words × width."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from relshot.episodes.instances import Indices
from relshot.methods.tensors import take


class SpanMax:
    """Holds the maxima over runs of 1, 2, 4, ... words. Any run is covered by two of one size."""

    def __init__(self, states: Tensor) -> None:
        """`states` are [rows, words, width]."""
        self._rows, self._words, _ = states.shape
        levels = [states]
        while 2 ** len(levels) <= self._words:
            step, last = 2 ** (len(levels) - 1), levels[-1]
            levels.append(_larger(last, pad(last[:, step:], (0, 0, 0, step))))
        blank = states.new_zeros(1, states.shape[2])
        self._table = torch.cat([*(level.flatten(0, 1) for level in levels), blank])

    def __call__(self, rows: Indices, starts: Indices, ends: Indices) -> Tensor:
        """[spans, width]. A span without words gets zeros."""
        level = np.frexp(np.maximum(ends - starts, 1))[1].astype(np.int64) - 1
        origin = (level * self._rows + rows) * self._words
        runs = origin + np.stack([starts, ends - 2**level])
        places = np.where(starts < ends, runs, len(self._table) - 1)
        return _larger(*take(self._table, places).unbind())


def _larger(a: Tensor, b: Tensor) -> Tensor:
    """`maximum` shares its gradient out between equals, which takes several passes."""
    return torch.where(a >= b, a, b) if a.requires_grad else torch.maximum(a, b)
