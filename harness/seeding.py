"""Seeding the global generators, which a method's own code may draw from."""

import random
import sys

import numpy as np

from relshot.episodes.hashing import noise


def seed_generators(*coordinates: int) -> None:
    """Make the draws that follow a function of `coordinates`, whatever was drawn before."""
    seed = noise(*coordinates).item() % 2**32
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
