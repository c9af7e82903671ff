"""`maml` and the task sets, against the real learn2learn."""

import pytest
import torch
from torch.func import functional_call
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy

from relshot.episodes import FewShotTask
from relshot.harness import check, run
from relshot.harness.tasksets import collate, meta_dataset, taskset
from relshot.methods.maml import Learner

l2l = pytest.importorskip("learn2learn")
TASK = FewShotTask("4w2s", "demo")


def by_hand(method, episodes, i):
    """Plain gradient descent on a dict of weights, which training can differentiate."""
    config, (ways, shots) = method.config, episodes.support.shape[1:]
    whole = config.adapt == "all"
    learner = Learner(method.layer, config.scale, ways, method.encoder if whole else None)
    weights = {name: p for name, p in learner.named_parameters() if p.requires_grad}

    def scores(rows):
        instances = [episodes.instances[j] for j in rows]
        return functional_call(learner, weights, (instances if whole else method.embed(instances),))

    for _ in range(config.inner_steps):
        labels = torch.arange(ways * shots) // shots
        loss = ways * cross_entropy(scores(episodes.support[i].flat), labels)
        steps = torch.autograd.grad(loss, weights, create_graph=True, materialize_grads=True)
        weights = {name: w - config.inner_lr * steps[name] for name, w in weights.items()}
    return scores([episodes.query[i]])[0]


@pytest.mark.parametrize("adapt", ["head", "all"])
def test_scores_and_second_order_gradients_equal_plain_descent(build, adapt):
    method = build("maml", adapt=adapt, **{"batch.ways": 3, "batch.queries": 3, "batch.shots": 2})
    batch = method.batch(TASK.training(False), 0, 0)
    with sdpa_kernel(SDPBackend.MATH):
        expected = torch.stack([by_hand(method, batch.episodes, i) for i in range(len(batch))])
    torch.testing.assert_close(method.predict(batch.episodes), expected, atol=1e-4, rtol=1e-4)

    losses = method.train().loss(batch), cross_entropy(expected, torch.tensor(batch.answers))
    ours, theirs = (
        torch.autograd.grad(x, [method.encoder.markers, method.layer.weight]) for x in losses
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("adapt", ["head", "all"])
def test_it_conforms(encoders, adapt):
    checks = check("maml", encoder=encoders["bert"], settings={"adapt": adapt})
    assert [(c.passed, c.detail) for c in checks] == [(True, "")] * 5


def test_it_runs_with_none_of_the_above(encoders, home):
    settings = {"encoder": encoders["bert"], "train.steps": 2}
    [result] = run("maml", "5w1s-nota50", "demo", episodes=20, settings=settings, quiet=True)
    assert result.hashes["learn2learn"] == l2l.__version__


def test_a_meta_dataset_serves_learn2learns_own_transforms():
    data, transforms = meta_dataset(TASK), l2l.data.transforms
    assert isinstance(data, l2l.data.MetaDataset)
    steps = [transforms.FusedNWaysKShots(data, 3, 2), transforms.LoadData(data)]
    instances, labels = l2l.data.Taskset(data, steps, task_collate=collate).sample()
    assert (len(set(instances)), labels.unique(return_counts=True)[1].tolist()) == (6, [2, 2, 2])
    assert set(instances) <= set(TASK.training(False).examples.instances)


def test_a_task_set_has_the_evaluated_episodes():
    tasks, sample = taskset(TASK, "test", 20), TASK.reported(20).sample
    assert isinstance(tasks, l2l.data.Taskset)
    assert len(list(tasks)) == len(tasks) == 20
    for i, (instances, labels) in enumerate(tasks):
        rows = [*sample.support[i].flat, sample.query[i]]
        assert instances == [sample.corpus.instances[row] for row in rows]
        assert labels.tolist() == [0, 0, 1, 1, 2, 2, 3, 3, sample.answers[i]]
