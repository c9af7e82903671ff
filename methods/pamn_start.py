"""First weights with which PAMN's head is already a similarity. The paper's are random."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from relshot.episodes.instances import Instance
lazy from relshot.methods.pamn import Pamn


@torch.no_grad()
def start_as_similarity(model: Pamn, sentences: Sequence[Instance]) -> None:
    """The head gives the mean of a⊙ã, so that a short schedule has less to learn."""
    config, encoded = model.config, model.encoder(sentences, sentences[::-1])
    rows = zip(encoded.states, encoded.bounds[:, 1, 1], strict=True)
    weight, bias = _whitening(torch.cat([row[:end] for row, end in rows]), config.width)
    for matcher in model.matchers:
        for project, compare in zip(matcher.project, matcher.compare, strict=True):
            project.load_state_dict({"weight": 0.6 * weight, "bias": 0.6 * bias})
            _add_paths(compare, [0, 0, 0, 1])
        _add_paths(matcher.join, [0, 0.5, 0, 0.5])
    _add_paths(model.hidden, [1 / config.segments] * config.segments)
    model.similarity.weight.mul_(0.05).add_(25 / min(config.width, config.hidden))


def _whitening(states: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """A linear layer that gives the main components of `states`, centred and of unit variance."""
    mean = states.mean(0)
    variances, components = torch.linalg.eigh(states.T.cov())
    # Layer normalisation leaves a direction without variance, which must not be blown up.
    weight = (components / variances.clamp(min=0.01 * variances.mean()).sqrt()).T.flip(0)
    weight = torch.eye(width, len(weight), device=weight.device) @ weight
    return weight, -weight @ mean


def _add_paths(layer: Any, gains: list[float]) -> None:
    """Keep a little of the random weights, and pass each block of inputs on with its gain."""
    block = layer.in_features // len(gains)
    identity = torch.eye(layer.out_features, block, device=layer.weight.device)
    layer.weight.mul_(0.05).add_(torch.cat([gain * identity for gain in gains], 1))
