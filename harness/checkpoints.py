"""Weights and optimiser state in safetensors files. Loading one never runs code."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from relshot.episodes.errors import BenchError
from relshot.episodes.files import replacing

_OPTIMISER = "optimiser/"


class Damaged(BenchError):
    """The file is not as it was written."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause} Delete its folder, and run again.")
        self.cause = cause


class Checkpoint(NamedTuple):
    """A copy in host memory, which further training does not change."""

    path: Path
    tensors: dict[str, Tensor]
    progress: str


def copy_checkpoint(
    path: Path, model: nn.Module, optimiser: Optimizer | None = None, progress: str = ""
) -> Checkpoint:
    """One file holds all three, so that no interruption can leave them at different steps."""
    tensors = dict(model.state_dict())
    if optimiser:
        for number, state in optimiser.state_dict()["state"].items():
            tensors |= {f"{_OPTIMISER}{number}/{name}": value for name, value in state.items()}
    # Copies, since the format refuses tied weights.
    tensors = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}
    return Checkpoint(path, tensors, progress)


def write_checkpoints(*checkpoints: Checkpoint) -> None:
    """Write the files in order, and stop at the first failure."""
    for path, tensors, progress in checkpoints:
        metadata = {"progress": progress, "crc": _checksum(tensors, progress)}
        with replacing(path) as partial:
            partial.touch()
            mode = partial.stat().st_mode  # It follows the umask, which `save_file` ignores.
            try:
                save_file(tensors, partial, metadata)
            except SafetensorError as error:
                raise BenchError(f"Cannot write {path}: {error}.") from None
            partial.chmod(mode)


def save_checkpoint(
    path: Path, model: nn.Module, optimiser: Optimizer | None = None, progress: str = ""
) -> None:
    write_checkpoints(copy_checkpoint(path, model, optimiser, progress))


@contextmanager
def write_in_background() -> Iterator[Callable[[Sequence[Checkpoint]], None]]:
    """Yield a function that starts a write. Its next call, or the exit, awaits that write."""
    pending: list[Future[None]] = []

    def wait_for_write() -> None:
        if pending:
            pending.pop().result()

    def start_write(checkpoints: Sequence[Checkpoint]) -> None:
        wait_for_write()
        pending.append(executor.submit(write_checkpoints, *checkpoints))

    with ThreadPoolExecutor(1) as executor:
        yield start_write
        wait_for_write()


def load_checkpoint(path: Path, model: nn.Module, optimiser: Optimizer | None = None) -> str:
    """Restore every weight, or fail. Returns the `progress` that was saved."""
    tensors, progress = _read(path)
    state: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key in [key for key in tensors if key.startswith(_OPTIMISER)]:
        _, number, name = key.split("/")
        state[int(number)][name] = tensors.pop(key).clone()
    try:
        model.load_state_dict(tensors, strict=True)
    except RuntimeError as error:
        cause = " ".join(str(error).split())[:300]
        raise BenchError(f"The checkpoint {path} does not fit the model: {cause}") from None
    if optimiser:
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return progress


def load_matching(path: Path, model: nn.Module) -> list[str]:
    """Take the weights that have the name and shape of the model's. Returns its other names."""
    own, (saved, _) = model.state_dict(), _read(path)
    taken = {key: saved[key] for key in own.keys() & saved if saved[key].shape == own[key].shape}
    model.load_state_dict(taken, strict=False)
    return [key for key in own if key not in taken]


def _read(path: Path) -> tuple[dict[str, Tensor], str]:
    try:
        with safe_open(path, "pt") as file:
            about = file.metadata() or {}
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (no dict)
    except (OSError, SafetensorError) as error:
        raise Damaged(f"The checkpoint {path} is damaged: {error}.") from None
    progress = about.get("progress", "")
    if about.get("crc") != _checksum(tensors, progress):
        raise Damaged(f"The checkpoint {path} is damaged: its checksum is wrong.")
    return tensors, progress


def _checksum(tensors: Mapping[str, Tensor], progress: str) -> str:
    """The format itself notices a cut, and not a changed byte."""
    crc = zlib.crc32(f"{progress}{sorted(tensors)}".encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].flatten().view(torch.uint8).numpy().data, crc)
    return str(crc)
