"""What a model has computed, for as long as its weights stay as they are."""

from typing import Any, Self

import torch
from torch import Tensor, nn


class Memo(nn.Module):
    """As a part of the model, it hears of each change of mode and each loaded checkpoint."""

    def __init__(self, *, outlasts_training: bool = False) -> None:
        super().__init__()
        self._lasting = outlasts_training
        self.known: dict[Any, Tensor] = {}
        self.register_load_state_dict_post_hook(lambda memo, _: memo.known.clear())

    @property
    def usable(self) -> bool:
        return not self.training and not torch.is_grad_enabled()

    def train(self, mode: bool = True) -> Self:
        if not self._lasting:
            self.known.clear()
        return super().train(mode)
