from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from relshot.episodes import FewShotTask

SAMPLE = FewShotTask("5w3s", "demo").reported(6).sample
OPEN = replace(SAMPLE.episodes, none=True)


@torch.no_grad()
def test_scores_and_none_of_the_above_equal_one_pair_at_a_time(build):
    method, instances = build("bert-pair"), SAMPLE.corpus.instances
    logits = np.array(
        [
            [method.score_pairs([instances[i]], [instances[query]])[0].numpy() for i in row]
            for support, query in zip(SAMPLE.support, SAMPLE.query, strict=True)
            for row in support
        ]
    )
    different, same = logits.mean(1).T.reshape(2, 6, 5)
    np.testing.assert_allclose(method.predict(SAMPLE.episodes), same, atol=1e-4)
    np.testing.assert_allclose(method.predict(OPEN)[:, 5], different.min(1), atol=1e-4)


def test_a_repeated_pair_is_encoded_once(build, monkeypatch):
    method, split, seen = build("bert-pair"), FewShotTask("5w5s", "demo").reported(150), []
    summarise = method.encoder.summarise

    def watched(support, query):
        seen.extend(zip(support, query, strict=True))
        return summarise(support, query)

    monkeypatch.setattr(method.encoder, "summarise", watched)
    for block in split.blocks(method.block_size):
        method.predict(split.inputs(block))
    assert len(seen) == len(set(seen)) < 150 * 25


def test_the_papers_loss_is_cross_entropy_with_none_as_a_class(build):
    method = build("bert-pair", pool_rivals=False, train_none=True)
    expected = cross_entropy(method(OPEN), torch.tensor(SAMPLE.answers))
    assert method.loss(SAMPLE).item() == pytest.approx(expected.item(), abs=1e-5)


def test_pooled_rivals_are_those_of_the_whole_batch(build):
    scores = torch.tensor([[1.0, 2.0], [4.0, 3.0]])
    expected = cross_entropy(torch.tensor([[1.0, 2, 4], [3, 2, 4]]), torch.tensor([0, 0]))
    loss = build("bert-pair", pool_rivals=True).class_loss(scores, np.array([0, 1]))
    assert loss.item() == pytest.approx(expected.item())
