"""Linear layers that multiply in 8-bit integers on a CPU, for prediction only."""

import torch
from torch import Tensor, nn

_LARGEST = 63  # Without VNNI, two products must fit in 16 bits, which leaves a weight 7.
_TRAILER = 8  # The bytes after each quantised row: its scale and its least value.


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so that batch mates have no say in its rounding."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias  # A checkpoint stays as it was.
        weight = layer.weight.detach()
        self._scales = weight.abs().amax(1).clamp(min=1e-12) / _LARGEST
        rounded = (weight / self._scales[:, None]).round()
        bias = torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()
        self._sums, self._bias = rounded.sum(1) * self._scales, bias
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        padded = nn.functional.pad(rounded, (0, _TRAILER)).to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(padded, None)

    @torch.no_grad()
    def forward(self, inputs: Tensor) -> Tensor:
        rows = torch.ops.quantized.embedding_bag_byte_prepack(inputs.flatten(0, -2).contiguous())
        trailers = rows[:, -_TRAILER:].clone(memory_format=torch.contiguous_format)
        scale, least = trailers.view(torch.float32).split(1, 1)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 0, self._packed, self._scales, self._zeros,
            None, 1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        outputs.mul_(scale).addcmul_(least, self._sums).add_(self._bias)
        return outputs.unflatten(0, inputs.shape[:-1])


def quantise(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear) and not name.startswith("pooler"):
            model.set_submodule(name, Int8Linear(module))
