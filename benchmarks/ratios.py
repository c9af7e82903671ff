"""Our speed over two baselines', with the same weights and inputs, in one process.

The papers' baseline is timed before and after us, on a sample, and scaled; its tokenizing is not
counted. The stock baseline does all the work, as we do: in evaluation, with tokenizing and scoring.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch
lazy from transformers import AutoConfig

from relshot.benchmarks.baselines import PRGC_LENGTH, TOOLKIT_LENGTH, PapersBaseline, StockBaseline
from relshot.benchmarks.measures import Row, measure_gpu_seconds, seconds, timing
from relshot.episodes.shapes import STANDARD_TASKS
from relshot.episodes.task import every_input
from relshot.harness.evaluation import predict, predict_in_step
from relshot.harness.jobs import Job
from relshot.harness.models import build, trainer_for
from relshot.harness.runner import plan
from relshot.methods.device_profile import get_device_profile
from relshot.methods.prgc import Prgc, Questions
from relshot.methods.spert import Spert

type Work = Callable[[], object]

_SIDE = (TOOLKIT_LENGTH - 3) // 2  # Both sides then read the same pieces, and no row is cut short.
_COMMON: dict[str, dict[str, Any]] = {
    "proto": {"max_length": TOOLKIT_LENGTH - 2, "train_length": TOOLKIT_LENGTH - 2},
    "bert-pair": {"max_length": _SIDE, "train_length": _SIDE},
    "pamn": {"max_length": _SIDE},
    "prgc": {"max_length": PRGC_LENGTH - 2},
    "npam": {"max_length": PRGC_LENGTH - 2},
    "swan": {"vectors": "encoder"},
}
_PROTO_BATCH = {"batch.ways": 5, "batch.shots": 1, "batch.queries": 20}


class Case(NamedTuple):
    """A method's `paper` preset on some work."""

    work: str
    goal: float | None
    """The ratio to reach over the papers' code."""
    method: str
    tasks: Sequence[str]
    size: tuple[int, int]
    """Items or steps: for a small encoder, and for one of BERT-base's width."""
    sample: tuple[int, int]
    """How many of them the papers' baseline does, twice."""
    trains: bool = False
    data: str | None = None
    settings: Mapping[str, Any] = {}
    stock_goal: float | None = None


class Timings(NamedTuple):
    """Seconds for all the work of a case."""

    ours: float
    papers: float
    stock: float
    busy: float
    """Of `ours`: in the encoder's matrix products on a CPU, and in any kernel on a GPU."""


_WIKI = [
    Case("Proto, 10,000 episodes", 75, "proto", ["5w5s"], (10_000, 10_000), (5, 2)),
    Case("BERT-PAIR", 2, "bert-pair", ["5w5s"], (50, 25), (5, 2)),
    Case("PAMN", 1.8, "pamn", ["5w5s"], (50, 25), (5, 2)),
]
CASES = [
    *_WIKI,
    _WIKI[1]._replace(
        work="BERT-PAIR in int8",
        goal=3.5,
        size=(150, 40),
        settings={"inference": "int8"},
        stock_goal=2,
    ),
    Case("BERT-PAIR, four settings", 3, "bert-pair", STANDARD_TASKS, (25, 12), (2, 1)),
    Case("PAMN, four settings", 3, "pamn", STANDARD_TASKS, (25, 12), (2, 1)),
    *(case._replace(work=f"{case.work}, PubMed", goal=None, data="fewrel2") for case in _WIKI),
    Case("Proto training", 3, "proto", ["5w1s"], (8, 3), (2, 1), True, settings=_PROTO_BATCH),
    Case("Pair training", 2, "bert-pair", ["5w1s"], (6, 3), (2, 1), True),
    Case("SpERT prediction", 3, "spert", ["conll04"], (288, 144), (48, 24)),
    Case("PRGC prediction", 3, "prgc", ["webnlg-star"], (700, 200), (24, 8)),
    Case("NPAM prediction", 3, "npam", ["webnlg-star"], (700, 200), (64, 16)),
    Case("SpERT training", 2, "spert", ["conll04"], (20, 6), (20, 6), True),
    Case("PRGC training", 2, "prgc", ["webnlg-star"], (12, 5), (2, 1), True),
    Case("SWAN training", 2, "swan", ["semeval"], (6, 4), (6, 4), True),
    Case("SWAN prediction", None, "swan", ["semeval"], (400, 120), (100, 40)),
]


def _build_gpu_case(work: str, goal: float, method: str, task: str, size: int, sample: int) -> Case:
    sizes = (size, size), (sample, sample)
    return Case(work, goal, method, [task], *sizes, work.endswith("training"), stock_goal=2)


GPU_CASES = [
    _build_gpu_case("PAMN training", 10, "pamn", "5w5s", 30, 2),
    _build_gpu_case("BERT-PAIR training", 10, "bert-pair", "5w1s", 40, 3),
    _build_gpu_case("Proto training", 10, "proto", "5w5s", 40, 2),
    _build_gpu_case("PAMN, 5,000 episodes", 10, "pamn", "5w5s", 5000, 48),
    _build_gpu_case("BERT-PAIR, 5,000 episodes", 10, "bert-pair", "5w5s", 5000, 48),
    _build_gpu_case("R-BERT training", 4, "r-bert", "semeval", 60, 20),
    _build_gpu_case("SpERT training", 4, "spert", "conll04", 60, 30),
    _build_gpu_case("PRGC training", 4, "prgc", "webnlg-star", 60, 20),
]
"""Whole `paper` steps, with `train.precision` and `inference` at auto."""


def measure(case: Case, encoder: str, device: str = "cpu") -> list[Row]:
    """Return our ratio over the papers' code, and that over stock `transformers`."""
    width = AutoConfig.from_pretrained(encoder).hidden_size
    size, sample = case.size[width > 512], case.sample[width > 512]
    jobs, method = set_up(case, encoder, width, size, device)
    time_case = _time_training if case.trains else _time_evaluation
    ours, papers, stock, busy = time_case(jobs, method, size, sample)
    activity = "in the encoder's products" if device == "cpu" else "with the GPU busy"
    summary = f"{ours:,.2f} s for {size:,}, {busy / ours:.0%} of it {activity}"
    baselines = ("papers' code", papers, case.goal), ("stock", stock, case.stock_goal)
    work = f"{case.work} ({Path(encoder).name})"
    return [
        Row(f"{work}, over {name}", time / ours, goal, "×", f"{time:,.2f} s against {summary}")
        for name, time, goal in baselines
    ]


def set_up(
    case: Case, encoder: str, width: int, size: int, device: str = "cpu"
) -> tuple[list[Job], Any]:
    settings = {"train.accumulate": 1, "train.precision": "fp32"} if device == "cpu" else {}
    settings |= _COMMON.get(case.method, {})
    settings |= {"hidden": width} if case.method in ("prgc", "npam") else {}  # As PRGC's code does.
    settings |= {**case.settings, **({} if case.trains else {"train.steps": 0})}
    options = {"preset": "paper", "encoder": encoder, "settings": settings, "device": device}
    jobs = plan(case.method, case.tasks, case.data, episodes=max(size, 24), **options)  # type: ignore[arg-type]
    method = build(jobs[0])
    if isinstance(method, Spert | Prgc) and not case.trains:
        _tilt(method, jobs[0].setup.split.documents[:24])  # type: ignore[attr-defined]
    return jobs, method


def _time_evaluation(jobs: list[Job], method: Any, size: int, sample: int) -> Timings:
    papers, stock = PapersBaseline(method), StockBaseline(method)
    numbers = np.linspace(0, size - 1, sample).astype(int)
    splits = [job.setup.task.reported(size) for job in jobs]
    splits.sort(key=lambda split: -method.work(every_input(split)))
    for split in splits:
        papers.method.describe(split.inputs(numbers))  # Tokenizes.
    method.after_training()
    warmup_items = numbers if get_device_profile(method).is_gpu else numbers[:1]
    papers.predict(splits[-1], warmup_items[:4])
    for model in (stock.method, method):
        model.eval().predict(splits[-1].inputs(warmup_items))
        model.eval()  # Clears its caches.

    def evaluate(model: Any) -> None:
        with TemporaryDirectory() as root:
            directories = {Path(root, str(i)): split for i, split in enumerate(splits)}
            predict_in_step(model.eval(), directories, 0, lambda *_: None)
            for directory, split in directories.items():
                split.score(predict(model, split, 0, directory).predictions)

    def evaluate_papers() -> None:
        for split in splits:
            papers.predict(split, numbers)

    works = partial(evaluate, method), evaluate_papers, partial(evaluate, stock.method)
    return _time_all(method, *works, size / sample)


def _time_training(jobs: list[Job], method: Any, size: int, sample: int) -> Timings:
    trainer = trainer_for(jobs[0], method)
    trainer.prepare()
    count = trainer.settings.accumulate
    batches = [method.batch(trainer.data, 0, index) for index in range((size + 1) * count)]
    steps = [batches[start : start + count] for start in range(0, len(batches), count)]
    # A first step also allocates. On a GPU, each new shape also compiles or captures kernels.
    warmup_steps = range(size) if get_device_profile(method).is_gpu else [size]

    def train(indices: Iterable[int], baseline: Any = None) -> None:
        for index in indices:
            if baseline:
                baseline.run_step(steps[index])
            else:
                trainer.step(index)

    train(warmup_steps)
    papers, stock = PapersBaseline(method), StockBaseline(method)
    train([size], papers)
    train(warmup_steps, stock)
    ours = partial(train, range(size))
    works = ours, partial(train, range(sample), papers), partial(train, range(size), stock)
    timings = _time_all(method, *works, size / sample)
    if not getattr(method.config, "freeze_encoder", False):
        return timings
    epochs = method.config.epochs  # Later epochs meet the same sentences: the mean over them all.
    mean = (timings.ours + (epochs - 1) * seconds(ours)) / epochs
    return timings._replace(ours=mean, busy=timings.busy / epochs)


def _time_all(method: Any, ours: Work, papers: Work, stock: Work, papers_scale: float) -> Timings:
    papers_seconds = seconds(papers)
    if get_device_profile(method).is_gpu:
        our_seconds, busy = seconds(ours), measure_gpu_seconds(ours)  # Profiling slows the host.
    else:
        with timing(method.encoder.model) as clock:
            ours()
        our_seconds, busy = clock.seconds, clock.products
    stock_seconds = seconds(stock)
    papers_seconds = papers_scale * (papers_seconds + seconds(papers)) / 2
    return Timings(our_seconds, papers_seconds, stock_seconds, busy)


@torch.no_grad()
def _tilt(method: Any, documents: Sequence[Any]) -> None:
    """An untrained model finds nothing. Shift its biases until it finds as much as there is."""
    passages = [p for document in documents for p in method.encoder.passages(document.text)]

    def level(margins: torch.Tensor, count: int) -> torch.Tensor:
        return margins.flatten().topk(count + 1).values[-2:].mean()

    entities = sum(len({end for r in d.relations for end in (r.head, r.tail)}) for d in documents)
    if isinstance(method, Spert):
        logits = method._entities(*method.read(passages), method._all_spans(passages))
        count = sum(len(document.entities) for document in documents)
        method.entity.bias[-1] += level(logits[:, :-1].amax(1) - logits[:, -1], count)
        method.relation.bias.fill_(-1)
        return
    read, held = method.encoder(passages, "mean"), sum(len(d.labels) for d in documents)
    threshold = torch.tensor(method.decoding["relation_threshold"]).logit()
    method.relations.bias += threshold - level(method._relation_logits(read), held)
    questions = Questions(*np.nonzero((method._relation_logits(read) > threshold).numpy()))
    for tagger, logits in zip(
        method.taggers, method.tag_logits(read, questions).unbind(1), strict=True
    ):
        margins = (logits[..., 1:].amax(-1) - logits[..., 0])[read.mask[questions.rows]]
        tagger.bias[0] += level(margins, entities)
    method.matrix.bias.zero_()


def ratios(encoders: Sequence[str], chosen: Callable[[str], object], device: str) -> Iterator[Row]:
    cases = [case for case in (CASES if device == "cpu" else GPU_CASES) if chosen(case.work)]
    for encoder in encoders:
        for case in cases:
            yield from measure(case, encoder, device)
