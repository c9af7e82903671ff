"""Resets a method to an earlier state in place, which costs far less than constructing it."""

import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np

from relshot.methods.file_access import is_library_path

_CONTAINERS = dict, list, set, deque
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_MAX_CONTAINER_LENGTH = 10_000
"""The items of a longer container, such as a vocabulary, are not searched for further state."""
_MAX_ARRAY_BYTES = 2**20


class StateSnapshot:
    """The mutable state of a method: its attributes, its classes' and its modules' globals.

    Library objects, such as clients and random generators, are left alone; torch modules and
    scikit-learn estimators are not.
    """

    def __init__(self, method: object, module_names: Iterable[str]) -> None:
        self._containers: list[tuple[Any, Any]] = []
        self._class_attributes: list[tuple[type, dict[str, Any]]] = []
        self._tensor_versions: list[tuple[Any, int]] = []
        pending: list[Any] = [method]
        for cls in type(method).__mro__:
            if _is_user_class(cls):
                self._class_attributes.append((cls, attributes := _get_data(vars(cls))))
                pending += attributes.values()
        # A module's other variables belong to the program that started the run.
        for module in filter(None, map(sys.modules.get, module_names)):
            pending += (v for v in _get_data(vars(module)).values() if isinstance(v, _CONTAINERS))
        visited: dict[int, object] = {}
        while pending:
            if type(value := pending.pop()) not in _SCALARS and id(value) not in visited:
                visited[id(value)] = value
                pending += self._save_value(value)

    @property
    def is_restorable(self) -> bool:
        """False once a tensor has been modified in place, since tensors are not copied."""
        return all(tensor._version == version for tensor, version in self._tensor_versions)

    def restore(self) -> None:
        for container, content in self._containers:
            if isinstance(container, np.ndarray):
                container[...] = content
            elif isinstance(container, dict):
                if len(container) != len(content) or any(
                    container.get(key) is not value for key, value in content.items()
                ):
                    container.clear()
                    container.update(content)
            else:
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(content)
        for cls, attributes in self._class_attributes:
            for name in _get_data(vars(cls)).keys() - attributes.keys():
                delattr(cls, name)
            for name, value in attributes.items():
                if vars(cls).get(name) is not value:
                    setattr(cls, name, value)

    def _save_value(self, value: Any) -> Iterable[Any]:
        """Save the content of `value`, and return the objects that it refers to."""
        torch = sys.modules.get("torch")
        if isinstance(value, _CONTAINERS):
            content = dict(value) if isinstance(value, dict) else list(value)
            if type(value).__module__ in ("builtins", "collections"):
                self._containers.append((value, content))
            if len(content) <= _MAX_CONTAINER_LENGTH:
                return content.values() if isinstance(content, dict) else content
        elif type(value) is tuple and len(value) <= _MAX_CONTAINER_LENGTH:
            return value
        elif isinstance(value, np.ndarray):
            if value.flags.writeable and value.nbytes <= _MAX_ARRAY_BYTES:
                self._containers.append((value, value.copy()))
        elif torch and isinstance(value, torch.Tensor):
            with suppress(RuntimeError):  # An inference tensor has no version.
                self._tensor_versions.append((value, value._version))
        elif hasattr(value, "__dict__") and not isinstance(value, type | Enum):
            is_module = torch and isinstance(value, torch.nn.Module)
            is_estimator = type(value).__module__.startswith(("sklearn.", "relshot.methods."))
            if is_module or is_estimator or _is_user_class(type(value)):
                return [vars(value)]
        return ()


def _is_user_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    if cls.__module__.partition(".")[0] in {"relshot", *sys.stdlib_module_names} - {"__main__"}:
        return False
    return not is_library_path(getattr(module, "__file__", None) or "")


def _get_data(namespace: Any) -> dict[str, Any]:
    return {
        name: value
        for name, value in namespace.items()
        if not name.startswith(("__", "_abc_")) and not callable(value)
    }
