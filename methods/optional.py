"""Libraries that only some features need. They are imported late, and a lack names its cure."""

from importlib import import_module
from typing import Any

from relshot.episodes.errors import BenchError

_INSTALL = {
    "learn2learn": (
        "pip install --no-deps --use-pep517 --config-settings=--build-option=build_ext "
        "learn2learn==0.2.0\nIt also needs gym and torchvision."
    ),
    "distributed": "pip install distributed",
    "openai": "pip install openai",
    "spacy": "pip install spacy",
}


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise BenchError(f"This needs {name} ({error}). Install it:\n{_INSTALL[name]}") from None
