"""Settling what a request leaves open: a method's settings, its device and its precision."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal, get_args

from relshot.episodes.errors import BenchError, unknown
from relshot.episodes.tasks import AnyTask
from relshot.methods.base import Method
lazy from relshot.harness.hardware import check_inference, pick_device, pick_precision
lazy from relshot.methods.device_profile import are_cuda_kernels_enabled

Device = Literal["auto", "cpu", "cuda"]

_CALIBRATION = 3000


def calibration_size(method: type[Method]) -> int:
    """The same on every device, so that a cluster's workers do the job that was planned."""
    return method.cpu_items or _CALIBRATION


def divide_settings(
    method: type[Method], settings: Mapping[str, Any] | None, encoder: str | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The method's, and the task's."""
    own = dict(settings or {}) | ({"encoder": str(encoder)} if encoder else {})
    of_data = {key: own.pop(key) for key in list(own) if key.startswith("data.")}
    asked = {"data.fields": method.fields, "data.descriptions": method.descriptions}
    return own, {key: value for key, value in asked.items() if value} | of_data


def device_for(method: type[Method], name: str, device: str) -> str:
    if device not in get_args(Device):
        raise unknown("device", device, get_args(Device))
    if method.trains:
        return pick_device(device)
    if device == "cuda":
        raise BenchError(f"{name} only predicts, and has no weights to move to --device cuda.")
    return "cpu"


def configure(method: type[Method], preset: str, task: AnyTask, settings: Mapping[str, Any]) -> Any:
    """The preset, then what suits the task, then those of `settings` that are not "auto"."""
    config = method.Config().updated({**method.preset(preset, task), **settings})
    given = {key: value for key, value in settings.items() if value != "auto"}
    return config.updated(method.suited(config, task) | given)


def select_relevant_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Drop Python's patch version, and the version of relshot, whose code is hashed instead."""
    relevant = {key: value for key, value in environment.items() if key != "relshot"}
    return relevant | {"python": ".".join(environment["python"].split(".")[:2])}


def environment_of(method: type[Method], config: Any, device: str) -> dict[str, str]:
    environment = {"device": device, "python": platform.python_version()}
    libraries = ["relshot", "numpy"]
    if method.trains:
        check_inference(config, device)
        environment["precision"] = pick_precision(config.train.precision, device)
        libraries += ["torch", "transformers"]
        if device == "cuda" and are_cuda_kernels_enabled():
            environment["cuda_kernels"] = "enabled"
    return environment | {library: version(library) for library in libraries}
