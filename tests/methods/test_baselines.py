"""The few-shot baselines, each against a slow and obvious version of its paper."""

import numpy as np
import torch
from torch.nn.functional import conv1d, cross_entropy, pad

from relshot.episodes import FewShotTask
from relshot.episodes.text import from_marked

TASK = FewShotTask("4w3s", "demo", settings={"data.descriptions": True})
SAMPLE = TASK.reported(5).sample
INSTANCES = SAMPLE.corpus.instances


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def convolved(method, i):
    """[words, filters] of one sentence alone."""
    vectors, filters = method.encoder.words([INSTANCES[i]]).vectors, method.encoder.filters
    return conv1d(pad(vectors.mT, (1, 1)), filters.weight, filters.bias)[0].T


@torch.no_grad()
def test_proto_cnn(build):
    method = build("proto-cnn", distance="euclidean")
    vectors = torch.stack([convolved(method, i).relu().amax(0) for i in range(len(INSTANCES))])
    gaps = vectors[SAMPLE.support].mean(2) - vectors[SAMPLE.query, None]
    assert_close(method.predict(SAMPLE.episodes), -gaps.square().sum(-1))


@torch.no_grad()
def test_mlman(build):
    method = build("mlman")

    def vector(own, seen):
        reduced = method.reduce(torch.cat([own, seen, (own - seen).abs(), own * seen], -1))
        onward, backward = method.lstm.onward(reduced)[0], method.lstm.backward(reduced.flip(0))[0]
        states = torch.cat([onward, backward.flip(0)], -1)
        return torch.cat([states.amax(0), states.mean(0)])

    def one(shots, query):
        q, sentences = convolved(method, query), [convolved(method, i) for i in shots]
        joined = torch.cat(sentences)
        asked = vector(q, (q @ joined.T).softmax(1) @ joined)
        support = torch.stack([vector(s, (s @ q.T).softmax(1) @ q) for s in sentences])
        weights = torch.cat([method.matching(torch.cat([asked, s])) for s in support]).softmax(0)
        prototype = weights @ support
        scatter = (support - prototype).square().sum(1).mean()
        return torch.stack([method.matching(torch.cat([asked, prototype]))[0], scatter])

    pairs = zip(SAMPLE.support, SAMPLE.query, strict=True)
    both = torch.stack([torch.stack([one(shots, q) for shots in row]) for row, q in pairs])
    assert_close(method.predict(SAMPLE.episodes), both[..., 0])
    expected = cross_entropy(both[..., 0], torch.tensor(SAMPLE.answers)) + both[..., 1].mean()
    assert_close(method.loss(SAMPLE), expected)


@torch.no_grad()
def test_proto_desc(build):
    method = build("proto-desc", distance="dot")
    vectors = method.encoder.summarise(INSTANCES).entities.flatten(1)

    def described(key):
        name = key.replace("_", " ")
        states = method.encoder([from_marked(f"<e1>{name}</e1> <e2>{name}</e2>")]).states[0]
        return torch.cat([states[0], states[1:-1].mean(0)])

    relations = torch.stack([described(key) for key in SAMPLE.corpus.relations])
    prototypes = vectors[SAMPLE.support].mean(2) + relations[SAMPLE.classes]
    assert_close(
        method.predict(SAMPLE.episodes), (prototypes * vectors[SAMPLE.query, None]).sum(-1)
    )


def test_proto_advs_two_sides_each_follow_their_own_loss(build):
    method = build("proto-adv")
    batch = method.batch(TASK.training(True), 0, 0)
    source = [batch.sample.corpus.instances[i] for i in batch.sample.support[0].flat]

    def gradient(loss, module):
        return torch.cat(
            [g.flatten() for g in torch.autograd.grad(loss, list(module.parameters()))]
        )

    def domain_loss(first):
        logits = [method.discriminator(method.embed(part)) for part in (source, batch.unlabelled)]
        return (
            -(
                logits[0].log_softmax(1)[:, first].mean()
                + logits[1].log_softmax(1)[:, 1 - first].mean()
            )
            / 2
        )

    telling, filters = method.discriminator, method.encoder.filters
    assert_close(gradient(method.loss(batch), telling), gradient(domain_loss(0), telling))
    proto = cross_entropy(method(batch.sample.episodes), torch.tensor(batch.sample.answers))
    assert_close(gradient(method.loss(batch), filters), gradient(proto + domain_loss(1), filters))


def test_training_with_none_takes_each_querys_class_away(build):
    method = build("proto", none_share=0.25)
    scores, answers = torch.tensor([[4.0, 1, 2], [0, 1, 5]]), np.array([0, 2])
    held = cross_entropy(torch.tensor([[4.0, 1, 2, 3], [0, 1, 5, 3]]), torch.tensor([0, 2]))
    lacking = cross_entropy(torch.tensor([[1.0, 2, 3], [0, 1, 3]]), torch.tensor([2, 2]))
    assert_close(method.episode_loss(scores, answers), 0.75 * held + 0.25 * lacking)
