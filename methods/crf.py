"""A linear-chain CRF's loss (Lafferty et al. 2001), computed without waiting for the device."""

import torch
from torch import Tensor, nn

from relshot.episodes.instances import Flags, Indices
from relshot.methods.tensors import beside, take


class Crf(nn.Module):
    def __init__(self, tag_count: int) -> None:
        super().__init__()
        self.start_transitions = nn.Parameter(torch.empty(tag_count))
        self.end_transitions = nn.Parameter(torch.empty(tag_count))
        self.transitions = nn.Parameter(torch.empty(tag_count, tag_count))
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.1, 0.1)

    def forward(self, emissions: Tensor, tags: Indices, mask: Flags) -> Tensor:
        """Return the negative log-likelihood of `tags`, per token.

        Args:
            emissions: [rows, tokens, tag count].
            tags: [rows, tokens].
            mask: [rows, tokens]. Each row has at least one token, and is padded on the right.
        """
        tag_count, lengths = len(self.transitions), mask.sum(1)
        transition_indices = (tags[:, :-1] * tag_count + tags[:, 1:])[mask[:, 1:]]
        terms = [
            take(emissions.flatten(), mask.ravel().nonzero()[0] * tag_count + tags[mask]),
            take(self.transitions.flatten(), transition_indices),
            take(self.start_transitions, tags[:, 0]),
            take(self.end_transitions, tags[range(len(tags)), lengths - 1]),
        ]
        first, *others = emissions.unbind(1)
        scores = self.start_transitions + first
        for emission, is_token in zip(others, beside(first, mask).T[1:, :, None], strict=True):
            advanced = (scores[..., None] + self.transitions).logsumexp(1) + emission
            scores = torch.where(is_token, advanced, scores)
        log_partition = (scores + self.end_transitions).logsumexp(1).sum()
        return (log_partition - torch.cat(terms).sum()) / int(lengths.sum())
