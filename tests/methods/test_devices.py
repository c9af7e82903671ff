"""What a GPU needs of every method. Torch's meta device, which has no values, stands in."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from relshot.episodes import BenchError
from relshot.episodes.task import every_input
from relshot.episodes.tasks import TaskMaker
from relshot.harness.evaluation import plain, predict
from relshot.harness.seeding import seed_generators
from relshot.harness.trainer import Trainer
from relshot.methods import find_method
from relshot.methods.backbone import token_budget
from relshot.methods.registry import BUILT_IN

TASKS = {"few-shot": "4w2s", "classification": "classify", "extraction": "extract"}
TRAINED = [name for name in BUILT_IN if name not in ("llm", "maml")]
GPU = pytest.mark.gpu


@pytest.fixture
def make(build):
    def with_task(name, encoder="bert", **settings):
        method = find_method(name)
        about = {"data.descriptions": True} if method.descriptions else {}
        [task] = TaskMaker(settings=about)(TASKS[method.kinds[0]], "demo")
        settings = {"negative_relations": 0} | settings if name in ("prgc", "npam") else settings
        return build(name, encoder, task.schema, **settings), task

    return with_task


class NoWaitingCopies(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **(kwargs or {}))
        given, made = (
            {t.device.type for t in tree_leaves(some) if torch.is_tensor(t) and t.ndim}
            for some in (args, result)
        )
        if "cpu" in given and "meta" in made:
            assert kwargs.get("non_blocking"), f"{operator} waits for a copy to the device"
        return result


@pytest.mark.parametrize("name", TRAINED)
def test_a_loss_and_its_gradient_never_wait_for_the_device(make, name, monkeypatch):
    """Reading a value from the meta device is an error."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It has none.
    method, task = make(name)
    batch = method.batch(task.training(True), 0, 0)
    method.to("meta").train()
    with NoWaitingCopies():
        method.loss(batch).backward()
    assert any(weights.grad is not None for weights in method.parameters())


def test_the_stand_in_notices_each_kind_of_wait():
    values = torch.ones(3, device="meta")
    for wait in (values.tolist, lambda: values[values > 0], lambda: torch.ones(3).to("meta")):
        with pytest.raises((AssertionError, RuntimeError)), NoWaitingCopies():
            wait()


@pytest.mark.parametrize("encoder", ["bert", "distilbert"])
@pytest.mark.parametrize("name", ["bert-pair", "r-bert", "spert"])
def test_economising_keeps_the_gradients_and_holds_less(make, name, encoder):
    method, task = make(name, encoder, encoder_dropout=0.1)
    batch, gradients, held = method.batch(task.training(False), 0, 0), [], []
    thrifty = deepcopy(method)
    thrifty.economise()

    def count(tensor):
        held[-1] += tensor.numel()
        return tensor

    for model in (method, thrifty):
        seed_generators(0)
        held.append(0)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            loss = model.train().loss(batch)
        loss.backward()
        gradients.append([weights.grad for weights in model.parameters()])
    torch.testing.assert_close(*gradients)
    assert held[1] < 0.8 * held[0]


def test_a_step_that_runs_out_of_memory_is_done_again_with_less(make):
    (method, task), (cramped, _) = make("proto"), make("proto")
    roomy_loss = cramped.loss

    def loss(batch):
        if not cramped.encoder._recompute:
            roomy_loss(batch).backward()  # Half a step's gradients must not stay.
            raise torch.OutOfMemoryError
        return roomy_loss(batch)

    cramped.loss = loss
    data = task.training(False)
    steps = [Trainer(model, data, 0, "cpu", "fp32").step(0) for model in (method, cramped)]
    torch.testing.assert_close(*steps)


@pytest.mark.parametrize("room", [3, 0])
def test_a_block_that_runs_out_of_memory_is_halved(make, room):
    method, task = make("proto")
    split, roomy = task.reported(20), method.predict
    expected = torch.tensor(predict(method, split).predictions)

    def cramped(episodes):
        if len(episodes) > room:
            raise torch.OutOfMemoryError
        return roomy(episodes)

    method.eval().predict = cramped
    if room:
        torch.testing.assert_close(torch.tensor(predict(method, split).predictions), expected)
    else:
        with pytest.raises(BenchError, match="too little memory"):
            predict(method, split)


@GPU
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("name", TRAINED)
def test_a_gpu_trains_as_a_cpu_does(make, name, precision):
    losses = []
    for device, exactness in ("cpu", "fp32"), ("cuda", precision):
        method, task = make(name)
        for module in method.modules():  # The two devices draw other numbers.
            module.train = lambda mode=True, module=module: module
            module.training = isinstance(module, torch.nn.LSTM)
        trainer = Trainer(method.to(device), task.training(True), 0, device, exactness)
        trainer.prepare()
        losses.append([trainer.step(step)[0].item() for step in range(3)])
    assert losses[1] == pytest.approx(losses[0], rel=0.1, abs=0.05)


@GPU
@pytest.mark.parametrize("name", ["proto", "bert-pair", "pamn", "r-bert", "spert", "prgc", "npam"])
def test_a_step_on_a_gpu_does_not_synchronise(make, name):
    method, task = make(name)
    trainer = Trainer(method.cuda(), task.training(False), 0, "cuda", "bf16")
    trainer.step(0)
    torch.cuda.set_sync_debug_mode("error")
    try:
        outcome = trainer.step(1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert outcome.isfinite().all()


@GPU
def test_a_gpus_batches_fit_it_and_bf16_stays_near(make):
    (exact, task), (rough, _) = make("bert-pair"), make("bert-pair", inference="bf16")
    rough.cuda().after_training()
    assert 4096 <= token_budget(0, rough) <= 2**16
    inputs = every_input(task.reported(20))
    ours, theirs = (torch.tensor(plain(method.predict(inputs))) for method in (rough, exact))
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0)
