"""Encoders that keep the states of rows that will be asked for again."""

from abc import abstractmethod
from collections.abc import Set

import numpy as np
import torch
from torch import Tensor

from relshot.episodes.instances import Indices, Instance
from relshot.methods.backbone import Layout
from relshot.methods.device_profile import get_device_profile
from relshot.methods.encoder import Encoder, EncoderSettings, Sides
from relshot.methods.memo import Memo
from relshot.methods.tensors import packing, take

# The cache holds up to 1 GiB on a CPU, and a tenth of the memory of an 80 GB GPU.
_MIN_CAPACITY, _ELEMENTS_PER_BUDGET_TOKEN = 2**28, 2**15


class _Remembering(Encoder):
    def __init__(self, config: EncoderSettings, sides: int, memo: Memo) -> None:
        super().__init__(config, sides)
        self._memo, self._element_count = memo, 0

    @abstractmethod
    def _repeatable(self) -> bool:
        """Whether a row would now get the states that it got before, and needs no gradient."""

    def _states(self, sides: Sides, layout: Layout, wanted: Indices | None) -> Tensor:
        if not self._repeatable():
            return self._run(layout, wanted)
        known, keys = self._memo.known, [(*row, wanted is None) for row in zip(*sides, strict=True)]
        mask = layout.mask if wanted is None else np.ones(wanted.shape, bool)
        new, found = np.flatnonzero([key not in known for key in keys]), {}
        if len(new):
            part = Layout(*(array[new] for array in layout))
            states = self._run(part, None if wanted is None else wanted[new])
            packed = take(states.flatten(0, 1), np.flatnonzero(mask[new]))
            rows = packed.split(mask[new].sum(1).tolist())
            found = {keys[i]: row for i, row in zip(new.tolist(), rows, strict=True)}
            self._element_count = packed.numel() + (self._element_count if known else 0)
            capacity = _ELEMENTS_PER_BUDGET_TOKEN * get_device_profile(self).token_budget
            if self._element_count <= max(capacity, _MIN_CAPACITY):
                known |= found
            if len(new) == len(keys):
                return states
        packed = torch.cat([found[key] if key in found else known[key] for key in keys])
        return take(packed, packing(mask)[1])


class PairEncoder(_Remembering):
    """Nested settings share their queries and their pairs, so it keeps the present queries'."""

    gpu_precision = "fp16"  # Only pair methods spend long on evaluation.

    def __init__(self, config: EncoderSettings) -> None:
        super().__init__(config, 2, Memo())
        self._queries: Set[Instance] = set()

    def turn_to(self, queries: Set[Instance]) -> None:
        if queries != self._queries:
            self._queries = queries
            self._memo.known.clear()

    def _repeatable(self) -> bool:
        if not self._memo.usable:  # A method may adapt its weights as it predicts.
            self._memo.known.clear()
        return self._memo.usable


class FrozenEncoder(_Remembering):
    """It does not learn, so each training sentence is encoded in the first epoch alone."""

    def __init__(self, config: EncoderSettings) -> None:
        super().__init__(config, 1, Memo(outlasts_training=True))
        self.requires_grad_(False)

    def _repeatable(self) -> bool:
        if thawed := any(weights.requires_grad for weights in self.parameters()):
            self._memo.known.clear()
        return self.training and not self.config.encoder_dropout and not thawed
