"""Hashes of the global and environment variables of user code, which its source does not fix."""

import dis
import hashlib
import io
import json
import os
import pickle
import re
from argparse import Namespace
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from pathlib import Path, PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from relshot.episodes.hashing import fingerprint

_CACHE_FLAGS = "__relshot_cache_flags__"
_PICKLED_PACKAGES = "pandas", "scipy", "sklearn"
_MIN_ADDRESS = 2**40
_IGNORED_VARIABLE = re.compile(r"(CUDA|PBS|SLURM)_.*|(.*_)?(KEY|PASSWORD|SECRET|TOKEN)")
"""Credentials, and variables that change when a scheduler restarts the same job."""


def hash_environment(identifiers: Iterable[str], strings: Iterable[str]) -> dict[str, str]:
    """Hash the environment variables that code with these identifiers and string literals reads."""
    if {"environ", "getenv"}.isdisjoint(identifiers):
        return {}
    names = sorted({*strings} & {*os.environ})
    return {n: _hash_value(os.environ[n]) for n in names if not _IGNORED_VARIABLE.fullmatch(n)}


def hash_global(namespace: dict[str, Any], name: str) -> str:
    """Hash a global variable. A container that is empty at the first call is a cache."""
    value = namespace.get(name)
    is_empty = isinstance(value, dict | list | set | deque) and not value
    is_cache = namespace.setdefault(_CACHE_FLAGS, {}).setdefault(name, is_empty)
    return "" if is_cache else _hash_value(value)


def hash_live_class(cls: type) -> str:
    """Hash a class without a source file, and the functions and globals that it uses now."""
    parts: list[object] = []
    pending: list[Any] = [cls]
    visited: set[int] = set()
    for value in pending:
        value = value.fget if isinstance(value, property) else value
        if id(value) in visited or getattr(value, "__module__", None) != cls.__module__:
            continue
        visited.add(id(value))
        if isinstance(value, type):
            pending += [*vars(value).values(), *value.__bases__]
        elif not isinstance(value, FunctionType):
            pending.append(getattr(value, "__wrapped__", type(value)))
        else:
            parts.append(_hash_value([value.__defaults__, value.__kwdefaults__]))
            codes, namespace = [value.__code__], value.__globals__
            for code in codes:
                codes += (constant for constant in code.co_consts if isinstance(constant, CodeType))
                parts.append(hash_environment(code.co_names, map(str, code.co_consts)))
                for instruction in dis.get_instructions(code):
                    is_code = isinstance(instruction.argval, CodeType)  # Its repr has an address.
                    parts.append((instruction.opname, is_code or instruction.argrepr))
                    parts.append(instruction.arg)
                    if instruction.opname == "LOAD_GLOBAL" and instruction.argval in namespace:
                        parts.append(hash_global(namespace, instruction.argval))
                        pending.append(namespace[instruction.argval])
    return fingerprint(parts)


def _hash_value(value: object) -> str:
    """Hash plain data, tables and estimators. Other objects and absolute paths get a constant."""
    if isinstance(value, str | PurePath) and Path(value).is_absolute():
        return ""
    with suppress(TypeError, ValueError, pickle.PicklingError):
        data = list(value.items()) if isinstance(value, Mapping) else value
        return fingerprint(json.dumps(data, default=_convert_value))
    return ""


def _convert_value(value: Any) -> object:
    if isinstance(value, np.ndarray | np.generic) and value.dtype != object:
        return _hash_bytes(value.tobytes())
    if isinstance(value, set | frozenset):
        return sorted(map(_hash_value, value))
    if isinstance(value, PurePath):
        return _hash_value(str(value))
    if isinstance(value, type):
        return None
    if isinstance(value, Namespace | SimpleNamespace) or is_dataclass(value):
        return [(name, _hash_value(part)) for name, part in getattr(value, "__dict__", {}).items()]
    if type(value).__module__.partition(".")[0] in _PICKLED_PACKAGES:
        _StablePickler(buffer := io.BytesIO()).dump(value)
        return _hash_bytes(buffer.getvalue())
    return None


def _hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


class _StablePickler(pickle.Pickler):
    """Omits what differs between processes: the order of sets, and object addresses."""

    def persistent_id(self, value: object) -> str | None:
        if isinstance(value, set | frozenset):
            return _hash_value(value)
        if isinstance(value, FunctionType):  # A lambda cannot be pickled.
            return value.__qualname__
        return "address" if type(value) is int and value > _MIN_ADDRESS else None
