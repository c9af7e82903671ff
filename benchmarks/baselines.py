"""Two baselines for each method, with its weights, that give the same answers more plainly.

Where the authors' code does more than these, the ratios understate our lead.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from relshot.episodes.instances import Indices
from relshot.harness.hardware import autocast
from relshot.methods.backbone import Layout
from relshot.methods.batching import under_budget
from relshot.methods.correspondence import Matrix
from relshot.methods.device_profile import get_device_profile
from relshot.methods.episodic import EpisodicMethod
from relshot.methods.pamn import Pamn
from relshot.methods.passages import Passage, Read
from relshot.methods.prgc import Prgc, Questions
from relshot.methods.r_bert import RBert
from relshot.methods.spert import Spert
from relshot.methods.swan import Swan
from relshot.methods.tensors import at, beside, max_and_mean, take
from relshot.methods.windows import AttentionWindow

TOOLKIT_LENGTH, PRGC_LENGTH = 128, 100
"""The pieces to which the FewRel toolkit and R-BERT, and PRGC, pad every row."""
STOCK_GPU_TOKEN_BUDGET = 16_384


class Baseline:
    """A copy of the method whose encoder runs the library's own forward pass, and caches nothing.

    Args:
        padded_length: The token count to which rows are padded; 0 pads to the longest of a batch.
        precision: Of training.
        options: Arguments of AdamW.
    """

    def __init__(self, method: Any, padded_length: int, precision: str, **options: Any) -> None:
        self.method, self._precision = deepcopy(method), precision
        self._device = next(method.parameters()).device.type
        encoder = self.method.encoder
        encoder._run = partial(_run_library_pass, encoder, padded_length)
        encoder._repeatable, encoder.keep_gradient = lambda: False, False
        self._parameters = [p for p in self.method.parameters() if p.requires_grad]
        if method.config.train.optimiser == "adadelta":
            self._optimizer: Any = torch.optim.Adadelta(self._parameters, lr=1e-5)
        else:
            self._optimizer = torch.optim.AdamW(self._parameters, lr=1e-5, **options)
        self.method.train()

    def run_step(self, batches: Sequence[Any]) -> None:
        """Update the weights once."""
        self._compute_gradients(batches)
        nn.utils.clip_grad_norm_(self._parameters, 1.0)
        self._optimizer.step()
        self._optimizer.zero_grad()

    def _compute_gradients(self, batches: Sequence[Any]) -> None:
        for batch in batches:
            with autocast(self._device, self._precision):
                loss = self.method.loss(batch) / len(batches)
            loss.backward()


class StockBaseline(Baseline):
    """Stock `transformers` with SDPA, length-sorted batches, dynamic padding and fused AdamW.

    On a GPU it runs in bf16 autocast. It keeps our heads, and our reuse of encodings within a task.
    """

    def __init__(self, method: Any) -> None:
        is_gpu = get_device_profile(method).is_gpu
        super().__init__(method, 0, "bf16" if is_gpu else "fp32", fused=True)
        encoder = self.method.encoder
        encoder.precision = self._precision
        if is_gpu:
            encoder.batches = lambda lengths: under_budget(lengths, STOCK_GPU_TOKEN_BUDGET)

    def _compute_gradients(self, batches: Sequence[Any]) -> None:
        """A step's batches are sorted together, which leaves less padding."""
        with autocast(self._device, self._precision):
            loss = self.method.compute_merged_loss(batches) if batches[1:] else None
        if loss is None:
            super()._compute_gradients(batches)
        else:
            loss.backward()


class PapersBaseline(Baseline):
    """The method as its authors' code runs it: in fp32, with fixed padding and plain heads."""

    def __init__(self, method: Any) -> None:
        super().__init__(method, _get_padded_length(method), "fp32")
        plain, self._batch_size = self.method, 20
        encoder = plain.encoder
        encoder.precision = "fp32"
        if isinstance(plain, EpisodicMethod):
            # The toolkit's batch of four episodes is faster only on a GPU.
            self._batch_size = 4 if get_device_profile(plain).is_gpu else 1
            encoder.batches = lambda lengths: [np.arange(len(lengths))]
            if isinstance(plain, Pamn):
                plain.match_segments = partial(_match_each_segment, plain)  # type: ignore[method-assign]
        elif isinstance(plain, Spert):
            self._batch_size = 1
            plain.read = partial(_read_by_masks, encoder)  # type: ignore[assignment, method-assign]
        elif isinstance(plain, Prgc):
            self._batch_size = 8
            plain.matrix = _WholeMatrix(plain.matrix)  # type: ignore[assignment]
            plain.tag_logits = partial(_tag_side_by_side, plain)  # type: ignore[method-assign]
        elif isinstance(plain, Swan):
            plain.windows = nn.ModuleList(map(_WindowLoop, deepcopy(method.windows)))
        plain.config = plain.config.updated({"token_budget": 10**6})

    def predict(self, items: Any, numbers: Indices) -> list[Any]:
        """For those of a split's items. Nothing is kept from one batch for the next."""
        batches = np.split(numbers, range(self._batch_size, len(numbers), self._batch_size))
        return [one for rows in batches for one in self.method.eval().predict(items.inputs(rows))]


def _get_padded_length(method: Any) -> int:
    if isinstance(method, Pamn) and method.config.train.steps:
        return 2 * method.config.train_length + 3
    if isinstance(method, EpisodicMethod | RBert):
        return TOOLKIT_LENGTH
    return PRGC_LENGTH if isinstance(method, Prgc) else 0


def _run_library_pass(encoder: Any, length: int, layout: Layout, wanted: Any = None) -> Tensor:
    given = layout.ids.shape[1]
    ids, types, mask = (np.pad(a, ((0, 0), (0, max(length - given, 0)))) for a in layout[:3])
    with encoder.autocast():
        states = encoder._run_model(ids, types, mask)
    return states[:, :given] if wanted is None else at(states, wanted)


def _match_each_segment(method: Any, states: Tensor, starts: Indices, lengths: Indices) -> Tensor:
    """PAMN's head as its paper gives it: one segment after another, with its padding."""
    tokens, outputs = method.dropout(states).flatten(0, 1), []
    for index, matcher in enumerate(method.matchers):
        sides, masks, pooled = [], [], []
        for side in (0, -1):
            offsets = np.arange(lengths[:, side, index].max(initial=1))
            mask = offsets < lengths[:, side, index, None]
            segment = take(tokens, mask * (starts[:, side, index, None] + offsets))
            masks.append(beside(states, mask))
            sides.append(matcher.project[side](segment).tanh() * masks[-1][..., None])
        for side in (0, -1):
            own, other = sides[side], sides[~side]
            logits = method.config.attention_scale * own @ other.mT
            seen = logits.masked_fill(~masks[~side][:, None], -1e30).softmax(-1) @ other
            compared = matcher.compare[side](torch.cat([own, seen, own - seen, own * seen], -1))
            pooled.append(max_and_mean(compared.tanh(), masks[side]))
        outputs.append(matcher.join(torch.cat(pooled, -1)).tanh())
    return torch.cat(outputs, -1)


def _read_by_masks(
    encoder: Any, passages: Sequence[Passage]
) -> tuple[Read, Callable[[Indices, Indices, Indices], Tensor]]:
    """SpERT's pooling: each span masks a copy of its whole sentence."""
    layout = encoder._layout([[passage.pieces] for passage in passages])
    states, counts = encoder._run(layout), np.array([len(p.sizes) for p in passages])
    edges = np.array([np.pad(p.sizes, (1, int(counts.max()) - len(p.sizes))) for p in passages])
    edges = edges.cumsum(1) + layout.bounds[:, 0, :1]

    def pool(rows: Indices, starts: Indices, ends: Indices) -> Tensor:
        spans, use = np.unique([rows, starts, ends], axis=1, return_inverse=True)
        first, last = (edges[spans[0], spans[side], None] for side in (1, 2))
        inside = (first <= np.arange(states.shape[1])) & (np.arange(states.shape[1]) < last)
        penalty = beside(states, ~inside)[..., None] * -1e30
        pooled = [
            (sentence + penalty[spans[0] == row]).max(1).values
            for row, sentence in enumerate(states)
        ]
        vectors = torch.cat(pooled) * beside(states, inside.any(1))[:, None]
        return vectors[beside(states, use.ravel())]

    return Read(states, np.arange(counts.max()) < counts[:, None], states[:, 0]), pool


def _tag_side_by_side(method: Any, read: Read, questions: Questions, hints: Any = None) -> Tensor:
    """PRGC's taggers: each reads every padded word beside the relation's vector."""
    count, logits = read.words.shape[1], []
    words = pad(read.words, (0, 0, 0, PRGC_LENGTH - count))[questions.rows]
    asked = method.relation.weight[questions.types] + (0 if hints is None else hints)
    parts = method.word.weight.chunk(2), method.word.bias.chunk(2), asked.chunk(2, 1)
    for tagger, weight, bias, relation in zip(method.taggers, *parts, strict=True):
        both = torch.cat([words, relation[:, None].expand(-1, PRGC_LENGTH, -1)], 2)
        identity = torch.eye(len(weight), device=weight.device)
        hidden = linear(both, torch.cat([weight, identity], 1), bias).relu()
        logits.append(tagger(method.drop(hidden, method.config.dropout))[:, :count])
    return torch.stack(logits, 1)


class _WholeMatrix(nn.Module):
    """PRGC's: every cell of the padded square, from its two words side by side."""

    def __init__(self, matrix: Matrix) -> None:
        super().__init__()
        self.matrix = matrix

    def forward(self, words: Tensor) -> Tensor:
        matrix, count = self.matrix, words.shape[1]
        words = pad(words, (0, 0, 0, PRGC_LENGTH - count))
        if not matrix.joint:
            return matrix(words)[:, :count, :count]
        cells = torch.cat(torch.broadcast_tensors(words[:, :, None], words[:, None]), -1)
        weight = torch.cat([matrix.subject.weight, matrix.object.weight], 1)
        hidden = linear(cells, weight, matrix.subject.bias + matrix.object.bias)
        return matrix.joint(hidden)[:, :count, :count, 0] + matrix.bias

    def chances(self, words: Tensor, rows: Indices, i: Indices, j: Indices) -> Any:
        return self(words).sigmoid().cpu().numpy()[rows, i, j]


class _WindowLoop(nn.Module):
    """SWAN as its paper tells it: self-attention and pooling, one window after another."""

    def __init__(self, window: AttentionWindow) -> None:
        super().__init__()
        self.window = window

    def forward(self, inputs: Tensor, mask: Tensor) -> Tensor:
        w, outputs = self.window, []
        for start in range(inputs.shape[1]):
            tokens, real = inputs[:, start : start + w.size], mask[:, start : start + w.size]
            penalty = ~real * -1e30
            q, k, v = (
                f(tokens).unflatten(2, (w.heads, -1)).transpose(1, 2)
                for f in (w.query, w.key, w.value)
            )
            attention = (q @ k.mT / q.shape[-1] ** 0.5 + penalty[:, None, None]).softmax(-1)
            mixed = (attention @ v).transpose(1, 2).flatten(2)
            outputs.append(((mixed @ w.pool + penalty).softmax(1)[..., None] * mixed).sum(1))
        return torch.stack(outputs, 1)
