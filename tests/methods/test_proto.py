import numpy as np
import pytest
import torch
from scipy.spatial.distance import cosine, sqeuclidean

from relshot.episodes import FewShotTask

SPLIT = FewShotTask("5w3s", "demo").reported(200)
PLAIN = {
    "cosine": lambda a, b: 15 * (1 - cosine(a, b)),
    "euclidean": lambda a, b: -sqeuclidean(a, b),
    "dot": np.dot,
}


@pytest.mark.parametrize(
    ("vector", "distance"), [("means", "cosine"), ("markers", "dot"), ("cls", "euclidean")]
)
@torch.no_grad()
def test_scores_equal_one_sentence_at_a_time(build, vector, distance):
    method, episodes = build("proto", vector=vector, distance=distance), SPLIT.inputs(np.arange(6))

    def embed(i):
        return method.embed([episodes.instances[i]])[0].double().numpy()

    expected = [
        [PLAIN[distance](np.mean([embed(i) for i in row], 0), embed(query)) for row in support]
        for support, query in zip(episodes.support, episodes.query, strict=True)
    ]
    np.testing.assert_allclose(method.predict(episodes), expected, atol=1e-4)


def test_each_sentence_is_encoded_once_over_all_blocks(build):
    method, seen = build("proto"), []
    method.encoder.register_forward_pre_hook(lambda _, sides: seen.extend(sides[0]))
    for block in SPLIT.blocks(20):
        method.predict(SPLIT.inputs(block))
    assert len(seen) == len(set(seen)) == 110


def test_training_forgets_the_encoded_sentences(build):
    method, episodes = build("proto"), SPLIT.inputs(np.arange(6))
    before = method.predict(episodes)
    method.train().encoder.markers.data.normal_()
    assert not torch.allclose(method.predict(episodes), before, atol=1e-3)
