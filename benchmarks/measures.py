"""A measured figure beside its goal, and a clock for the matrix products."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from resource import struct_rusage
from time import perf_counter
from typing import Any, NamedTuple
from unittest.mock import patch

lazy import torch
lazy from torch import nn
lazy from torch.utils.benchmark import timer


class Row(NamedTuple):
    work: str
    value: float
    goal: float | None
    unit: str
    """× for a ratio, which should reach its goal; s for a time, which should stay under it."""
    remark: str = ""
    megabytes: float | None = None

    @property
    def gap(self) -> float:
        """How many times too slow it is. Under 1, the goal is met."""
        if self.goal is None:
            return 0
        return self.goal / self.value if self.unit == "×" else self.value / self.goal


@dataclass
class Clock:
    seconds: float = 0
    products: float = 0
    """Of those, the seconds in linear layers and their gradients."""


def megabytes(usage: struct_rusage) -> float:
    """The peak memory, which macOS gives in bytes and Linux in KiB."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def seconds(work: Callable[[], object]) -> float:
    """Until a GPU, too, has finished it."""
    began = timer()
    work()
    return timer() - began


@contextmanager
def timing(model: Any = None) -> Iterator[Clock]:
    """Time the linear layers of `model`, or all, on a CPU. Hooks would disable packed layers."""
    clock, weights = Clock(), None if model is None else set(model.parameters())
    linear, int8_linear = nn.functional.linear, torch.ops.onednn.qlinear_pointwise

    def start(*_: Any) -> None:
        clock.products -= perf_counter()

    def stop(*_: Any) -> None:
        clock.products += perf_counter()

    def run_timed(function: Callable[..., Any], *arguments: Any) -> Any:
        start()
        output = function(*arguments)
        stop()
        node = output.grad_fn
        while node and "mm" not in node.name().lower():  # A reshaping or the bias comes first.
            node = node.next_functions[0][0]
        if node:
            node.register_prehook(start)
            node.register_hook(stop)
        return output

    def run_linear(inputs: Any, weight: Any, bias: Any = None) -> Any:
        function = partial(run_timed, linear) if weights is None or weight in weights else linear
        return function(inputs, weight, bias)

    with (
        patch.object(nn.functional, "linear", run_linear),
        patch.object(torch.ops.onednn, "qlinear_pointwise", partial(run_timed, int8_linear)),
    ):
        began = perf_counter()
        yield clock
        clock.seconds = perf_counter() - began


def measure_gpu_seconds(work: Callable[[], object]) -> float:
    """Return the total time of the kernels and copies that `work` runs on the GPU."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds(work)
    return sum(event.self_device_time_total for event in profile.key_averages()) / 1e6
