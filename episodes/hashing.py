"""Fingerprints, and random numbers that are pure functions of their coordinates.

Nothing here uses NumPy's generators, whose streams may change between releases.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray


def fingerprint(*parts: object) -> str:
    """Sixteen hex digits that identify arrays and JSON values by content."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr(part.shape).encode() + part.astype("<u8").tobytes())
        else:
            digest.update(json.dumps(part, sort_keys=True).encode() + b"\n")
    return digest.hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    """The file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def noise(*coordinates: ArrayLike) -> NDArray[np.uint64]:
    """64 random bits for each point of the broadcast coordinates: SplitMix64, chained."""
    state = np.zeros(1, np.uint64)
    for coordinate in coordinates:
        state = (state ^ np.asarray(coordinate).astype(np.uint64)) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> 31
    return state
