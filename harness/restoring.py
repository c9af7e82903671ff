"""A finished run's method, as it was when it was evaluated."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from relshot.episodes.errors import BenchError
from relshot.harness.configuring import Device, device_for
from relshot.harness.evaluation import reject_system_exit
from relshot.harness.jobs import method_hashes
from relshot.harness.model_verification import ADVICE, ModelVerifier
from relshot.harness.opened_files import FileTracker, read_manifest
from relshot.harness.seeding import seed_generators
from relshot.harness.sources import CodeDependencies
from relshot.leaderboards.result import Result
from relshot.leaderboards.runs import Run
from relshot.methods.base import Method
from relshot.methods.registry import find_method, method_names
lazy from relshot.harness.checkpoints import load_checkpoint
lazy from relshot.harness.hardware import check_inference
lazy from relshot.methods.trainable import Trainable


def method_of(result: Result, given: str | type[Method] | None) -> type[Method]:
    if result.method in method_names():
        own = find_method(result.method)
        if own.address and not given:
            raise BenchError(
                f"This run's method would send your input to {result.settings.get(own.address)!r}. "
                f"If you trust that address, add --method {result.method}."
            )
        name, given = own.__name__, given or own
    else:
        name = result.source.rpartition(":")[2]
    if not given:
        raise BenchError(
            f"This run's method, {result.method!r}, is not installed, and loading a result never "
            "runs code. If you trust that code, name it: --method path/to/file.py:Class."
        )
    cls = find_method(given)
    if cls.__name__ != name or cls.trains != ("train.steps" in result.settings):
        raise BenchError(f"This run's method is {result.method}, not that {cls.__name__}.")
    return cls


@contextmanager
def restore_method(
    run: Run, cls: type[Method], encoder: str | None, device: Device, *, force: bool
) -> Iterator[Method]:
    """Yield the run's method, ready to predict.

    Raises:
        BenchError: Unless `force` is set, if the model no longer gives its stored outputs, or has
            opened a file, up to the end of the block, whose content differs from the run's.
    """
    result, known = run.result, cls.Config().flat()
    settings = {key: value for key, value in result.settings.items() if key in known}
    config = cls.Config().updated(settings | ({"encoder": str(encoder)} if encoder else {}))
    code = CodeDependencies(cls)
    hashes = method_hashes(cls, config, code)
    changed = [name for name, digest in hashes.items() if digest != result.hashes.get(name)]
    if not force:
        _reject_changed_resources(changed, config.flat(), is_encoder_moved=bool(encoder))
    device_name = device_for(cls, result.method, device)
    tracker = FileTracker(cls, config, code)

    def build_method() -> Method:
        seed_generators(result.seed or 0)
        method = cls(config, result.labels)
        if cls.trains:
            check_inference(config, device_name)
            trainable = cast(Trainable, method).to(device_name).eval()
            if result.model:
                load_checkpoint(run.weights(), trainable)
            trainable.after_training()
        return method

    with reject_system_exit(result.method), tracker.record_files() as manifest:
        verifier = ModelVerifier(run, build_method, code, device_name, has_changed=bool(changed))
        if not force:
            verifier.verify_outputs()
        yield verifier.method
    for name, digest in read_manifest(run.folder).items() if not force else ():
        # Stored outputs decide about code and hub models. A listing may include the user's output.
        is_data = not name.endswith((".py", "/")) and "/models--" not in name
        if is_data and manifest.get(name, digest) != digest:
            raise BenchError(f"The file {name} has changed since run {result.id[:6]}. {ADVICE}")


def _reject_changed_resources(
    changed: list[str], settings: dict[str, object], *, is_encoder_moved: bool
) -> None:
    for name in changed:
        value = str(settings.get(name))
        # Code and hub encoders change with releases. The stored outputs show whether that matters.
        is_local = not is_encoder_moved and os.path.isdir(Path(value).expanduser())
        if name != "method_code" and (name != "encoder" or is_local):
            raise BenchError(f"{name}={value} has changed since this run. {ADVICE}")
