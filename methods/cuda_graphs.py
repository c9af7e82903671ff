"""CUDA graphs of the packed layers' forward and backward passes, for small training batches.

A small batch takes the GPU less time than Python needs to launch its kernels. A graph launches
them all at once, but only for fixed shapes, so each batch is padded to one of a few buckets.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.func import functional_call
from torch.nn.functional import pad

from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Indices
from relshot.methods.packed_attention import VarlenAttention
from relshot.methods.packed_layers import PackedLayers

MAX_GRAPH_COUNT = 32
_MIN_TOKEN_STEP, _MIN_LENGTH, _MIN_ROW_COUNT = 256, 128, 32


class Bucket(NamedTuple):
    token_count: int
    row_count: int
    max_length: int


def select_bucket(lengths: Indices) -> tuple[Bucket, Indices]:
    """Round a batch's shape up.

    Returns:
        The bucket, and `lengths` followed by those of the filler sequences, which may be empty.
    """
    token_count = int(lengths.sum())
    step = max(_MIN_TOKEN_STEP, _round_up_to_power_of_two(token_count) // 16)
    max_length = max(_MIN_LENGTH, _round_up_to_power_of_two(int(lengths.max())))
    row_count = len(lengths) + -(-step // max_length)
    row_count = max(_MIN_ROW_COUNT, _round_up_to_power_of_two(row_count))
    filler_count = -token_count % step
    fillers = (filler_count - max_length * np.arange(row_count - len(lengths))).clip(0, max_length)
    bucket = Bucket(token_count + filler_count, row_count, max_length)
    return bucket, np.concatenate([lengths, fillers])


def _round_up_to_power_of_two(value: int) -> int:
    return 1 << (value - 1).bit_length()


class _CapturedPasses(NamedTuple):
    """Two graphs, and the tensors that they read and write."""

    forward: torch.cuda.CUDAGraph
    backward: torch.cuda.CUDAGraph
    states: Tensor
    boundaries: Tensor
    output: Tensor
    output_gradient: Tensor
    gradients: list[Tensor]
    """Of `states`, then of each trainable parameter."""


class _PendingBackward:
    """Alive while the autograd graph may still ask for the gradient of a replayed forward pass."""


class GraphCache:
    """The graphs of one encoder. They share a memory pool, so one pass is in flight at a time."""

    def __init__(self) -> None:
        self._graphs: dict[Bucket, _CapturedPasses] = {}
        self._signature: object = None
        self._parameter_gradients: list[Tensor] = []
        self._pending: WeakSet[_PendingBackward] = WeakSet()

    def __len__(self) -> int:
        return len(self._graphs)

    def __reduce__(self) -> tuple[Callable[[], Self], tuple[()]]:
        """A copy starts empty: a graph holds the addresses of the original's parameters."""
        return type(self), ()

    def run_layers(self, layers: PackedLayers, states: Tensor, lengths: Indices) -> Tensor | None:
        """Return the layers' output, or None if no graph can compute it now."""
        modules = list(layers.modules())
        parameters = [p for m in modules for p in m._parameters.values() if p is not None]
        # Meta-learning replaces parameters with computed tensors, whose addresses vary.
        if self._pending or not all(isinstance(p, nn.Parameter) for p in parameters):
            return None
        trainable = list(dict.fromkeys(p for p in parameters if p.requires_grad))
        signature = (
            states.dtype,
            [(p.data_ptr(), p.requires_grad) for p in parameters],
            [(m.training, vars(m).get("p")) for m in modules],  # `p` is a dropout rate.
        )
        if signature != self._signature:
            if self._graphs:  # Capturing again at each change could be slower than no graph.
                return None
            self._signature = signature
            self._parameter_gradients = [torch.empty_like(p) for p in trainable]

        bucket, lengths = select_bucket(lengths)
        if bucket not in self._graphs and len(self) >= MAX_GRAPH_COUNT:
            return None
        padded = pad(states, (0, 0, 0, bucket.token_count - len(states)))
        attention = VarlenAttention.from_lengths(lengths, bucket.max_length, states)
        if bucket not in self._graphs:
            self._graphs[bucket] = self._capture_passes(layers, padded, attention)
        passes = self._graphs[bucket]
        passes.boundaries.copy_(attention.boundaries)
        return _Replay.apply(passes, self._pending, padded, *trainable)[: len(states)]

    def _capture_passes(
        self, layers: PackedLayers, states: Tensor, attention: VarlenAttention
    ) -> _CapturedPasses:
        states = states.detach().clone().requires_grad_()
        output_gradient = torch.zeros_like(states)

        def run_forward() -> tuple[Tensor, list[Tensor]]:
            # The parameters' own autograd nodes may belong to a stream that is not being captured.
            aliases: dict[str, Tensor] = {
                name: nn.Parameter(parameter.detach())
                for name, parameter in layers.named_parameters()
                if parameter.requires_grad
            }
            with torch.autocast(states.device.type, states.dtype, cache_enabled=False):
                output = functional_call(layers, aliases, (states, attention))
            return output, [states, *aliases.values()]

        def run_backward(output: Tensor, inputs: Sequence[Tensor]) -> Tensor:
            with torch.autocast(states.device.type, enabled=False):
                gradient, *others = torch.autograd.grad(output, inputs, output_gradient)
            if others:
                torch._foreach_copy_(self._parameter_gradients, others)
            return gradient

        forward, backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        pool = next((passes.forward.pool() for passes in self._graphs.values()), None)
        # A step's dropout masks must not depend on whether that step captured a graph.
        with torch.random.fork_rng([states.device]):
            run_backward(*run_forward())  # Compiles, and initializes cuBLAS, outside the capture.
            with torch.cuda.graph(forward, pool):
                output, inputs = run_forward()
            with torch.cuda.graph(backward, forward.pool()):
                gradients = [run_backward(output, inputs), *self._parameter_gradients]
        tensors = states.detach(), attention.boundaries, output.detach(), output_gradient
        return _CapturedPasses(forward, backward, *tensors, gradients)


class _Replay(torch.autograd.Function):
    """Results are copied, because the next replay overwrites a graph's own tensors."""

    @staticmethod
    def forward(
        ctx: Any,
        passes: _CapturedPasses,
        pending: WeakSet[_PendingBackward],
        states: Tensor,
        *parameters: Tensor,
    ) -> Tensor:
        ctx.passes, ctx.pending = passes, _PendingBackward()
        pending.add(ctx.pending)
        passes.states.copy_(states)
        passes.forward.replay()
        return passes.output.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.pending is None:
            raise BenchError(
                "The method differentiates one encoder pass twice, and a CUDA graph keeps its "
                "activations for one backward pass. Set cuda_graphs=false."
            )
        ctx.pending, passes = None, ctx.passes
        passes.output_gradient.copy_(output_gradient)
        passes.backward.replay()
        states_gradient, *gradients = passes.gradients
        copies = torch._foreach_mul(gradients, 1) if gradients else ()
        return None, None, states_gradient.clone(), *copies
