"""Which execution strategies suit a device. Tests run the GPU strategies on a CPU."""

import os
import shutil
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

_BYTES_PER_TOKEN = 2**18  # About five times what BERT-base needs, which leaves room for any head.


class DeviceProfile(NamedTuple):
    token_budget: int = 2048
    """Maximum padded token count per batch."""
    is_gpu: bool = False
    """Whether to prefer few, large operations."""
    prefers_half: bool = False
    """Whether token states keep the autocast dtype, and `inference=auto` may choose fp16."""
    pins_memory: bool = False
    has_flash_attention: bool = False
    has_compiler: bool = False
    max_graph_tokens: int = 0
    """Training passes up to this token count replay a CUDA graph. Larger ones hide launch time."""


def get_device_profile(module: nn.Module) -> DeviceProfile:
    """Return the profile of the device that holds the parameters of `module`."""
    return build_device_profile(next(module.parameters()).device)


def are_cuda_kernels_enabled() -> bool:
    """Whether the user has opted in to the strategies that a CPU can test only by emulation."""
    return os.environ.get("BENCH_CUDA_KERNELS") == "1"


@cache
def build_device_profile(device: torch.device) -> DeviceProfile:
    if device.type != "cuda":
        return DeviceProfile()
    properties = torch.cuda.get_device_properties(device)
    token_budget = min(properties.total_memory // _BYTES_PER_TOKEN, 2**16)
    if not are_cuda_kernels_enabled():
        return DeviceProfile(token_budget, is_gpu=True)
    return DeviceProfile(
        token_budget,
        is_gpu=True,
        prefers_half=True,
        pins_memory=True,
        has_flash_attention=properties.major >= 8
        and torch.version.cuda is not None
        and torch.backends.cuda.is_flash_attention_available(),
        has_compiler=_can_build_triton_kernels(),
        max_graph_tokens=token_budget * 3 // 8,
    )


def _can_build_triton_kernels() -> bool:
    """Triton builds its kernel launchers with a C compiler, against Python's headers."""
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    return has_headers and bool(find_spec("triton") and shutil.which("gcc"))
