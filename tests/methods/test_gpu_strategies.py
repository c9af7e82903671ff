"""The GPU's execution strategies against the plain ones: emulated on a CPU, and on a real GPU."""

from collections import Counter
from copy import deepcopy
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from relshot.episodes import BenchError
from relshot.episodes.task import every_input
from relshot.episodes.tasks import TaskMaker
from relshot.harness.configuring import environment_of
from relshot.harness.trainer import Trainer
from relshot.methods import find_method
from relshot.methods.cuda_graphs import select_bucket
from relshot.methods.device_profile import DeviceProfile, build_device_profile
from relshot.methods.packed_layers import advance_layer
from relshot.methods.proto import Proto

TASKS = {"few-shot": "4w2s", "classification": "classify", "extraction": "extract"}
METHODS = ["proto", "proto-desc", "bert-pair", "pamn", "r-bert", "spert", "prgc"]
FP32_CONFIG = Proto.Config().updated({"train.precision": "fp32"})
GPU_PROFILE = DeviceProfile(2**16, is_gpu=True, prefers_half=True, has_flash_attention=True)


def iterate_sequences(query_boundaries, key_boundaries):
    pairs = zip(pairwise(query_boundaries.tolist()), pairwise(key_boundaries.tolist()), strict=True)
    return ((slice(*queries), slice(*keys)) for queries, keys in pairs)


def compute_weights(queries, keys, scale):
    return (scale * torch.einsum("qhd,khd->hqk", queries.float(), keys.float())).softmax(-1)


def attend_forward(q, k, v, query_boundaries, key_boundaries, max_q, max_k, *_, scale, **__):
    assert query_boundaries.diff().max() <= max_q
    assert key_boundaries.diff().max() <= max_k
    output = torch.full_like(q, torch.nan)
    for rows, columns in iterate_sequences(query_boundaries, key_boundaries):
        weights = compute_weights(q[rows], k[columns], scale)
        output[rows] = torch.einsum("hqk,khd->qhd", weights, v[columns].float())
    return output, *(torch.empty(0) for _ in range(4))


def attend_backward(gradient, q, k, v, _, __, query_boundaries, key_boundaries, *___, scale, **_kw):
    dq, dk, dv = (torch.full_like(part, torch.nan) for part in (q, k, v))
    for rows, columns in iterate_sequences(query_boundaries, key_boundaries):
        weights, upstream = compute_weights(q[rows], k[columns], scale), gradient[rows].float()
        dv[columns] = torch.einsum("hqk,qhd->khd", weights, upstream)
        d_weights = torch.einsum("qhd,khd->hqk", upstream, v[columns].float())
        d_logits = scale * weights * (d_weights - (weights * d_weights).sum(-1, keepdim=True))
        dq[rows] = torch.einsum("hqk,khd->qhd", d_logits, k[columns].float())
        dk[columns] = torch.einsum("hqk,qhd->khd", d_logits, q[rows].float())
    return dq, dk, dv


@pytest.fixture(autouse=True)
def enable_cuda_kernels(monkeypatch):
    """The GPU tests of other modules cover the default path."""
    monkeypatch.setenv("BENCH_CUDA_KERNELS", "1")
    build_device_profile.cache_clear()
    yield
    build_device_profile.cache_clear()


@pytest.fixture
def set_profile(monkeypatch):
    """Sets every device's profile. FlashAttention gets CPU kernels, without dropout."""
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", attend_forward, "CPU")
        library.impl("_flash_attention_backward", attend_backward, "CPU")
        target = "relshot.methods.device_profile.build_device_profile"
        yield lambda profile: monkeypatch.setattr(target, lambda _: profile)


class RecordedGraph(TorchDispatchMode):
    """A CUDA graph's behavior on a CPU: a replay repeats the operators on the same tensors."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self.calls.append((operator, args, kwargs or {}, tree_leaves(outputs)))
        return outputs

    def pool(self):
        return None

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def replay(self):
        for operator, args, kwargs, outputs in self.calls:
            for output, value in zip(outputs, tree_leaves(operator(*args, **kwargs)), strict=True):
                if torch.is_tensor(output):
                    output.data.copy_(value.clone())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def graph_device(request, set_profile, monkeypatch):
    """The device on which training replays graphs: real ones, or recorded ones on a CPU."""
    if request.param == "cpu":
        set_profile(GPU_PROFILE._replace(max_graph_tokens=2**14))
        fork_rng = torch.random.fork_rng
        monkeypatch.setattr(torch.random, "fork_rng", lambda _: fork_rng([]))
        monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
        monkeypatch.setattr(torch.cuda, "graph", lambda graph, _: graph)
    return request.param


@pytest.fixture
def make_trainer(build):
    def make(name, encoder="bert", device="cpu", precision="fp32", **settings):
        method = find_method(name)
        data_settings = {"data.descriptions": True} if method.descriptions else {}
        [task] = TaskMaker(settings=data_settings)(TASKS[method.kinds[0]], "demo")
        settings = {"negative_relations": 0} | settings if name == "prgc" else settings
        model = build(name, encoder, task.schema, **settings).to(device)
        return Trainer(model, task.training(False), 0, device, precision)

    return make


def compute_gradient(trainer, step=0):
    """Returns the loss, and all gradients as one vector."""
    loss = trainer._gradients(step)
    parts = [p.grad.flatten() for p in trainer.method.parameters() if p.grad is not None]
    trainer.optimiser.zero_grad()
    return loss.item(), torch.cat(parts).cpu() / trainer.scaler.get_scale()


def assert_same_gradient(actual, expected, tolerance):
    assert actual[0] == pytest.approx(expected[0], rel=tolerance)
    assert (actual[1] - expected[1]).norm() < tolerance * expected[1].norm()


def disable_dropout(name):
    return {"dropout": 0} if "dropout" in find_method(name).Config.model_fields else {}


@pytest.mark.parametrize("has_flash_attention", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {}) for name in METHODS),
        ("bert-pair", {"none_share": 0.5, "pool_rivals": False}),
        ("proto", {"none_share": 0.3, "vector": "cls"}),
    ],
    ids=str,
)
def test_gpu_strategies_keep_loss_and_gradient(
    make_trainer, set_profile, monkeypatch, name, settings, has_flash_attention
):
    settings = {"train.accumulate": 3, **disable_dropout(name), **settings}
    expected = compute_gradient(make_trainer(name, **settings))
    set_profile(GPU_PROFILE._replace(has_flash_attention=has_flash_attention))
    monkeypatch.setattr("relshot.methods.backbone.supports_varlen_attention", lambda *_: True)
    assert_same_gradient(compute_gradient(make_trainer(name, **settings)), expected, 1e-4)


@pytest.mark.parametrize("name", ["proto", "pamn", "r-bert"])
def test_half_precision_states_keep_gradient_near_fp32(make_trainer, set_profile, name):
    expected = compute_gradient(make_trainer(name, dropout=0))
    set_profile(GPU_PROFILE)
    trainer = make_trainer(name, precision="bf16", dropout=0)
    assert_same_gradient(compute_gradient(trainer), expected, 0.1)


@pytest.mark.parametrize("is_enabled", [False, True])
def test_cuda_only_strategies_need_opt_in(monkeypatch, is_enabled):
    monkeypatch.setenv("BENCH_CUDA_KERNELS", str(int(is_enabled)))
    properties = SimpleNamespace(total_memory=80 * 2**30, major=9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    profile = build_device_profile(torch.device("cuda"))
    assert (profile != DeviceProfile(2**16, is_gpu=True)) == is_enabled
    assert ("cuda_kernels" in environment_of(Proto, FP32_CONFIG, "cuda")) == is_enabled


class BatchCenteredLoss(Proto):
    def loss(self, batch):
        scores = self(batch.episodes)
        return self.episode_loss(scores - scores.mean(0), batch.answers)


class BatchNormalized(Proto):
    def __init__(self, config, schema):
        super().__init__(config, schema)
        self.norm = torch.nn.BatchNorm1d(3 * self.encoder.width)

    def embed(self, instances):
        return self.norm(super().embed(instances))


@pytest.mark.parametrize("method", [BatchCenteredLoss, BatchNormalized])
def test_batches_with_batch_statistics_are_not_merged(make_trainer, set_profile, method):
    expected = compute_gradient(make_trainer(method, **{"train.accumulate": 3}))
    set_profile(GPU_PROFILE._replace(token_budget=2048))
    actual = compute_gradient(make_trainer(method, **{"train.accumulate": 3}))
    assert_same_gradient(actual, expected, 1e-4)


def test_out_of_memory_stops_merging_before_recomputing(make_trainer, set_profile):
    set_profile(GPU_PROFILE)
    expected, trainer = (make_trainer("proto", **{"train.accumulate": 2}) for _ in range(2))

    def raise_out_of_memory(batches):
        raise torch.OutOfMemoryError

    trainer.method.compute_merged_loss = raise_out_of_memory
    torch.testing.assert_close(trainer.step(0), expected.step(0))
    assert not trainer.method.encoder._recompute


class OperationCounter(TorchDispatchMode):
    """Counts the operators that are not views, and so launch a kernel."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if not operator.is_view and operator is not torch.ops.aten._unsafe_view.default:
            self.counts[operator.overloadpacket.__name__] += 1
        match operator.overloadpacket.__name__:  # A count needs no values, and these are slow.
            case "_flash_attention_forward":
                return args[0].clone(), *(torch.empty(0) for _ in range(4))
            case "_flash_attention_backward":
                return tuple(part.clone() for part in args[1:4])
        return operator(*args, **(kwargs or {}))


@pytest.fixture(scope="module")
def deep_encoder(save_encoder):
    return save_encoder("bert", num_hidden_layers=12, hidden_size=8, num_attention_heads=1)


@pytest.mark.parametrize("name", ["pamn", "bert-pair", "proto"])
def test_paper_step_operation_count(make_trainer, set_profile, deep_encoder, name):
    set_profile(GPU_PROFILE)
    settings = dict(find_method(name).presets["paper"])
    settings |= {"encoder": deep_encoder} | ({"width": 8} if name == "pamn" else {})
    trainer = make_trainer(name, precision="bf16", **settings)
    trainer.method.encoder.keep_gradient = False
    for step in range(2):  # The first step also initializes the optimizer.
        with OperationCounter() as counter:
            trainer.step(step)
    assert counter.counts["_flash_attention_forward"] == 12
    assert counter.counts.total() <= 1200
    assert not counter.counts.keys() & {"_local_scalar_dense", "nonzero", "masked_select"}


def test_compiled_function_has_no_graph_break_or_recompilation(build):
    layers = build("proto", encoder_dropout=0.1).train().encoder.model.encoder.layer
    graphs = []
    compiled = torch.compile(
        advance_layer, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph
    )
    for token_count, pair in (40, layers), (57, layers[::-1]):
        inputs = [torch.randn(token_count, 32, dtype=torch.bfloat16) for _ in range(2)]
        for tensor in inputs:
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        with torch.autocast("cpu"):
            states, projections = compiled(*pair, *inputs)
        assert (states.dtype, projections.shape) == (torch.bfloat16, (token_count, 96))
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("row_count", "max_bucket_count"), [(2, 1), (16, 3), (100, 4), (400, 3)], ids=str
)
def test_batches_of_one_size_fall_into_few_buckets(row_count, max_bucket_count):
    rng, buckets = np.random.default_rng(0), set()
    for lengths in rng.integers(10, 60, (500, row_count)):
        bucket, padded = select_bucket(lengths)
        assert padded[:row_count].tolist() == lengths.tolist()
        assert (padded.sum(), len(padded)) == (bucket.token_count, bucket.row_count)
        assert 0 <= padded.min() <= padded.max() <= bucket.max_length
        assert bucket.token_count - lengths.sum() < max(256, lengths.sum() / 8)
        buckets.add(bucket)
    assert len(buckets) <= max_bucket_count


@pytest.mark.gpu
@pytest.mark.parametrize("name", METHODS)
def test_cuda_gradient_matches_cpu(make_trainer, name):
    settings = {"train.accumulate": 2, **disable_dropout(name)}
    reference = make_trainer(name, **settings)
    trainer = make_trainer(name, "bert", "cuda", "fp16", **settings)
    trainer.scaler = torch.GradScaler("cuda", 64.0)
    for step in (0, 1, 2, 0):
        expected = compute_gradient(reference, step)
        assert_same_gradient(compute_gradient(trainer, step), expected, 0.05)


@pytest.mark.parametrize("name", ["proto-desc", "r-bert"])
def test_graphs_keep_gradient(make_trainer, graph_device, name):
    """Proto with descriptions encodes twice before a backward pass; R-BERT accumulates two."""
    settings = {"train.accumulate": 2, "dropout": 0}
    graphed, eager = (
        make_trainer(name, "bert", graph_device, "bf16", cuda_graphs=flag, **settings)
        for flag in (True, False)
    )
    for step in (0, 1, 0):
        assert_same_gradient(compute_gradient(graphed, step), compute_gradient(eager, step), 0.02)
    assert len(graphed.method.encoder._graphs) >= 1
    assert eager.method.encoder._graphs is None


def test_graph_replay_follows_seed_and_updated_weights(make_trainer, graph_device):
    trainer = make_trainer("r-bert", "bert", graph_device, "bf16", encoder_dropout=0.3, dropout=0)
    trainer.method.encoder.model.embeddings.dropout.p = 0
    trainer.method.batch = lambda data, *_: data.examples[:8]
    first, other, again = (compute_gradient(trainer, step) for step in (0, 1, 0))
    assert_same_gradient(again, first, 1e-3)
    assert (other[1] - first[1]).norm() > 0.1 * first[1].norm()
    with torch.no_grad():
        trainer.method.encoder.model.encoder.layer[1].output.dense.weight.neg_()
    assert compute_gradient(trainer)[0] != pytest.approx(first[0], rel=1e-3)
    assert len(deepcopy(trainer.method).encoder._graphs) == 0


def test_second_backward_through_graph_is_rejected(make_trainer, graph_device):
    trainer = make_trainer("r-bert", "bert", graph_device, "bf16")
    with torch.autocast(graph_device, torch.bfloat16):
        loss = trainer.method.train().loss(trainer.data.examples[:8])
    loss.backward(retain_graph=True)
    with pytest.raises(BenchError, match="cuda_graphs"):
        loss.backward()


@pytest.mark.gpu
@pytest.mark.parametrize("cuda_graphs", [False, True])
def test_compiled_layers_keep_gradient(make_trainer, monkeypatch, cuda_graphs):
    monkeypatch.setattr("relshot.methods.backbone.MIN_COMPILED_TOKENS", 0)
    settings = {"train.steps": 30_000, "cuda_graphs": cuda_graphs}
    reference = make_trainer("pamn", **settings)
    trainer = make_trainer("pamn", "bert", "cuda", "fp16", **settings)
    trainer.scaler = torch.GradScaler("cuda", 64.0)
    for step in range(3):
        expected = compute_gradient(reference, step)
        assert_same_gradient(compute_gradient(trainer, step), expected, 0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["bert-pair", "pamn"])
def test_auto_inference_of_pairs_is_fp16_and_near_fp32(build, name):
    [task] = TaskMaker()("4w2s", "demo")
    inputs, methods = every_input(task.reported(50)), [build(name).cuda(), build(name).cuda()]
    methods[0].after_training()
    actual, expected = (method.predict(inputs) for method in methods)
    assert 1e-6 < (actual - expected).abs().max() < 0.01 * expected.abs().max()
