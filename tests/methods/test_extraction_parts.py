"""Each fast part of the extractors against a slow and obvious version."""

import itertools
import random

import numpy as np
import pytest
import torch

from relshot.episodes.text import as_text
from relshot.methods.backbone import BackboneSettings
from relshot.methods.correspondence import Matrix, pair_scores
from relshot.methods.findings import Entity, Findings, Link, merge
from relshot.methods.passages import Passage, Reader
from relshot.methods.span_pooling import SpanMax
from relshot.methods.tagging import from_tags, to_tags


@pytest.mark.parametrize("words", [1, 2, 8, 13])
def test_span_maxima_and_their_gradients(words):
    states = torch.randn(2, words, 5, requires_grad=True)
    spans = [(r, s, e) for r in range(2) for s in range(words) for e in range(s + 1, words + 1)]
    ours = SpanMax(states)(*np.array(spans).T)
    plain = torch.stack([states[row, start:end].amax(0) for row, start, end in spans])
    assert ours.equal(plain)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), states) for x in (ours, plain)))
    assert not SpanMax(states)(*np.array([(1, 1, 1), (0, 1, 0)]).T).any()


@pytest.mark.parametrize("seed", range(10))
def test_tags_decode_to_the_entities_that_made_them(seed):
    rng = random.Random(seed)
    rows = []
    for _ in range(3):
        edges = sorted(rng.sample(range(13), 6))
        spans = [span for span in itertools.pairwise(edges) if rng.random() < 0.7]
        rows.append([Entity(*span, rng.randrange(2)) for span in spans])
    decoded = from_tags(np.stack([to_tags(entities, 12) for entities in rows]))
    assert decoded.tolist() == [[row, *e] for row, entities in enumerate(rows) for e in entities]


def test_a_stray_continuation_begins_an_entity_and_the_outer_of_nested_ones_stays():
    assert from_tags(np.array([[2, 2, 4, 0, 2]])).tolist() == [
        [0, 0, 2, 0],
        [0, 2, 3, 1],
        [0, 4, 5, 0],
    ]
    assert to_tags([Entity(1, 2, 1), Entity(1, 4, 0)], 5).tolist() == [0, 1, 2, 2, 0]


@pytest.mark.parametrize("marks", ["first", "block"])
@pytest.mark.parametrize("kind", ["concatenation", "attention"])
def test_a_pairs_score_is_the_mean_of_its_cells_in_the_whole_matrix(kind, marks):
    torch.manual_seed(0)
    matrix, words = Matrix(6, 9, kind, 0.0, True).requires_grad_(False), 3 * torch.randn(2, 7, 6)
    rows, subjects, objects = (
        np.array([0, 1, 1]),
        [(0, 2), (4, 7), (4, 7)],
        [(3, 6), (0, 1), (5, 7)],
    )
    ours = pair_scores(
        rows, np.array(subjects), np.array(objects), marks, lambda *c: matrix.chances(words, *c)
    )
    whole = matrix(words).sigmoid()
    blocks = [
        whole[r, slice(*s), slice(*o)] for r, s, o in zip(rows, subjects, objects, strict=True)
    ]
    expected = [block.mean() if marks == "block" else block[0, 0] for block in blocks]
    np.testing.assert_allclose(ours, expected, rtol=1e-4)


def test_rotary_products_depend_on_the_distance_alone():
    torch.manual_seed(0)
    cells = Matrix(6, 8, "attention", 0.0, True)(torch.randn(6).expand(1, 9, 6))[0]
    torch.testing.assert_close(cells[3:, 3:], cells[:-3, :-3])
    assert len(cells[4].unique()) == 9


def test_a_matrix_made_in_parts_has_the_same_gradient(monkeypatch):
    matrix, words = (
        Matrix(6, 8, "concatenation", 0.0, False),
        torch.randn(2, 7, 6, requires_grad=True),
    )
    whole = torch.autograd.grad(matrix(words).square().sum(), words)
    monkeypatch.setattr("relshot.methods.correspondence._LARGEST", 250)
    torch.testing.assert_close(torch.autograd.grad(matrix(words).square().sum(), words), whole)


@pytest.mark.parametrize("encoder", ["bert", "roberta", "distilbert"])
def test_the_reader_equals_the_encoders_own_forward_pass(encoders, encoder):
    from transformers import AutoTokenizer

    reader = Reader(BackboneSettings(encoder=encoders[encoder])).eval()
    texts = [as_text(" the zqx storm"), as_text("a much longer text than the other one is")]
    read = reader([reader.passages(text)[0] for text in texts], "amax")
    given = AutoTokenizer.from_pretrained(encoders[encoder])(texts[0].string, return_tensors="pt")
    states = reader.model(given.input_ids).last_hidden_state[0]
    word = [[i for i, w in enumerate(given.word_ids()) if w == n] for n in range(3)]
    assert len(word[1]) > 1
    expected = torch.stack([states[pieces].amax(0) for pieces in word])
    torch.testing.assert_close(read.words[0][read.mask[0]], expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(read.start[0], states[0], atol=1e-4, rtol=0)


def test_the_lower_layers_can_stand_alone(encoders):
    whole, lower = (
        Reader(BackboneSettings(encoder=encoders["bert"], encoder_layers=n)) for n in (0, 1)
    )
    ids = torch.tensor([[2, 9, 8, 3]])
    expected = whole.model(ids, output_hidden_states=True).hidden_states[1]
    torch.testing.assert_close(lower.model(ids).last_hidden_state, expected)


@pytest.mark.parametrize("seed", range(5))
def test_passages_cover_a_text_within_the_limit(encoders, seed):
    rng = random.Random(seed)
    text = as_text(" ".join("zq" * rng.choice([1, 1, 2, 30]) for _ in range(200)))
    passages = Reader(BackboneSettings(encoder=encoders["bert"], max_length=40)).passages(text)
    assert (passages[0].first, passages[-1].end) == (0, 200)
    assert all(len(p.pieces) == p.sizes.sum() <= 40 for p in passages)
    for one, after in itertools.pairwise(passages):
        assert one.first < after.first < one.end
        assert one.sizes[after.first - one.first :].sum() >= 10


def test_merging_drops_an_entity_cut_by_an_edge_and_repeats_nothing():
    passages = [Passage(first, np.ones(10, int), np.ones(10, int)) for first in (0, 5)]
    start, middle, cut = Entity(0, 1, 0), Entity(6, 7, 0), Entity(9, 10, 0)
    whole = Entity(9, 12, 0)
    first = Findings({start: 0.9, middle: 0.8, cut: 0.7}, {Link(start, 0, cut): (1.0,)})
    link = Link(middle.moved(-5), 0, whole.moved(-5))
    second = Findings({link.head: 0.1, link.tail: 0.6}, {link: (0.5,)})
    assert merge(passages, [first, second]) == (
        {start: 0.9, middle: 0.8, whole: 0.6},
        {Link(middle, 0, whole): (0.5,)},
    )
