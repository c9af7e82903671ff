"""PAMN's batched head against the description, followed one pair at a time."""

import math

import numpy as np
import pytest
import torch

from relshot.episodes import Episodes, FewShotTask, Instance, Span


def segments_of(model, instance):
    """Lists of positions in the marked sentence: three segments, then the whole."""
    ids = model.encoder.mark([instance])[0].ids.tolist()
    first, second = sorted([ids.index(-2) + 1, ids.index(-4) + 1])
    whole = list(range(len(ids)))
    return [whole[:first], whole[first:second], whole[second:], whole]


def shortened(segments, limits):
    first, second, third, whole = segments
    whole = list(whole)
    while len(whole) > limits[3]:
        whole.pop(-1 if whole[-1] > second[-1] else 0)
    return [first[-limits[0] :], second[-limits[1] :], third[: limits[2]], whole]


def match(matcher, a, b, scale):
    a, b = torch.tanh(matcher.project[0](a)), torch.tanh(matcher.project[-1](b))
    pooled = []
    for own, other, layer in (a, b, matcher.compare[0]), (b, a, matcher.compare[-1]):
        rows = []
        for token in own:
            seen = torch.softmax(scale * other @ token, 0) @ other if len(other) else 0 * token
            rows.append(torch.tanh(layer(torch.cat([token, seen, token - seen, token * seen]))))
        rows = torch.stack(rows or [torch.zeros(own.shape[1])])
        pooled += [rows.max(0).values, rows.mean(0)]
    return torch.tanh(matcher.join(torch.cat(pooled)))


@torch.no_grad()
def plain_similarities(model, support, query):
    config, similarities = model.config, []
    if config.lengths == "fixed":
        support_limits = query_limits = [*config.fixed_lengths, sum(config.fixed_lengths)]
    else:
        lengths = [[len(segment) for segment in segments_of(model, s)] for s in support]
        support_limits = [math.ceil(1.5 * mean) for mean in np.mean(lengths, 0)]
        query_limits = [10_000] * 4
    for sentence in support:
        [states] = model.encoder([sentence], [query]).states
        left, right = segments_of(model, sentence), segments_of(model, query)
        a, b = states[1:], states[len(left[3]) + 2 :]  # After [CLS], and after the first [SEP].
        left, right = shortened(left, support_limits), shortened(right, query_limits)
        numbers = {1: [3], 3: [0, 1, 2], 4: [0, 1, 2, 3]}[config.segments]
        matched = [
            match(matcher, a[left[n]], b[right[n]], config.attention_scale)
            for matcher, n in zip(model.matchers, numbers, strict=True)
        ]
        similarities.append(model.similarity(torch.tanh(model.hidden(torch.cat(matched)))).item())
    return similarities


def plain_scores(model, episodes):
    instances = episodes.instances
    rows = [
        plain_similarities(model, [instances[i] for i in support.ravel()], instances[query])
        for support, query in zip(episodes.support, episodes.query, strict=True)
    ]
    return np.reshape(rows, episodes.support.shape).mean(2)


def random_instance(rng):
    count = int(rng.choice([2, 4, 8, 40]))
    head, tail = (Span(s, min(count, s + 2)) for s in rng.integers(count, size=2).tolist())
    return Instance(tuple(rng.choice(list("abcdefgh"), count).tolist()), head, tail)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"segments": 1},
        {"segments": 4},
        {"shared_sides": True},
        {"lengths": "fixed", "fixed_lengths": "5,4,2", "segments": 4},
        {"width": 460, "hidden": 230, "attention_scale": 1},
    ],
    ids=str,
)
def test_the_batched_head_equals_the_plain_one(build, settings):
    rng = np.random.default_rng(0)
    instances = [random_instance(rng) for _ in range(14)]
    drawn = np.array([rng.permutation(14)[:7] for _ in range(8)])
    episodes = Episodes(instances, drawn[:, 1:].reshape(8, 3, 2), drawn[:, 0])
    model = build("pamn", **settings)
    np.testing.assert_allclose(model.predict(episodes), plain_scores(model, episodes), atol=1e-4)


def test_one_pair_in_two_episodes_is_encoded_once_and_cut_twice(build):
    long = Instance(tuple("abcdefgh" * 3), Span(8, 9), Span(16, 17))
    also_long = Instance(tuple("hgfedcba" * 3), Span(8, 9), Span(16, 17))
    short = Instance(tuple("ab"), Span(0, 1), Span(1, 2))
    query = Instance(tuple("cdefg"), Span(1, 2), Span(3, 4))
    support = np.array([[[0], [1], [1]], [[0], [2], [2]]])
    episodes = Episodes([long, also_long, short, query], support, np.array([3, 3]))

    model, encoded = build("pamn"), []
    hook = model.encoder.register_forward_pre_hook(lambda _, sides: encoded.extend(sides[0]))
    scores = model.predict(episodes)
    hook.remove()
    assert sorted(encoded) == sorted([long, also_long, short])
    assert abs(scores[0, 0] - scores[1, 0]) > 0.01
    np.testing.assert_allclose(scores, plain_scores(model, episodes), atol=1e-4)


def test_the_sides_have_their_own_weights_unless_shared(build):
    def head_size(**settings):
        return sum(p.numel() for p in build("pamn", width=10, **settings).matchers.parameters())

    side, join = (32 * 10 + 10) + (40 * 10 + 10), 40 * 10 + 10
    assert head_size() == 3 * (2 * side + join)
    assert head_size(shared_sides=True) == 3 * (side + join)


def test_the_head_starts_as_a_similarity(build):
    task = FewShotTask("5w1s", "demo")
    episodes = task.reported(60).sample.episodes
    support = episodes.support.copy()
    support[:, 0, 0] = episodes.query
    copies = Episodes(episodes.instances, support, episodes.query)

    model = build("pamn")
    before = (model.predict(copies).argmax(1) == 0).float().mean()
    model.prepare(task.training(False))
    assert (model.predict(copies).argmax(1) == 0).float().mean() > before + 0.2


@pytest.mark.parametrize(
    ("name", "needs_cut"),
    [
        ("CutAtEnd", True),
        ("BatchQueryLengths", True),
        ("ConcatenationOnly", False),
        ("UnmaskedPadding", False),
    ],
)
def test_variant_changes_scores_only_where_its_point_applies(build, name, needs_cut):
    episodes = FewShotTask("3w2s", "demo").reported(10).sample.episodes

    def compute_gap(length_factor):
        methods = "pamn", f"relshot.benchmarks.pamn_variants:{name}"
        expected, actual = (
            build(m, length_factor=length_factor).predict(episodes) for m in methods
        )
        return (actual - expected).abs().max()

    assert compute_gap(1) > 1e-3
    assert (compute_gap(20) < 1e-5) == needs_cut
