"""How long jobs will take, from a little of their work on a model that is then thrown away."""

from collections.abc import Callable, Sequence
from functools import partial
from timeit import timeit
from typing import Any

import numpy as np

from relshot.episodes.task import Split, every_input
from relshot.harness.evaluation import plain
from relshot.harness.hardware import memory_advice
from relshot.harness.jobs import Job
from relshot.harness.models import build, is_trained, trainer_for
from relshot.harness.store import Store
from relshot.harness.trainer import Trainer
from relshot.methods.device_profile import get_device_profile
from relshot.methods.epochs import EpochMethod

_BATCHES = 101
_GPU_STEP_COUNT = 20
_LONG_SECONDS = 30


@memory_advice()
def estimate_seconds(jobs: Sequence[Job], store: Store) -> float:
    method = build(jobs[0])

    def work(split: Split[Any, Any]) -> float:
        return method.work(every_input(split))

    first = jobs[0].setup.split
    # A GPU reaches its speed only on a whole block, and with several steps queued.
    is_gpu = get_device_profile(method).is_gpu
    items = first.blocks(method.block_size)[0] if is_gpu else np.arange(min(len(first), 4))
    sample = first.inputs(items)
    method.set_precision("auto")
    pace = _seconds(lambda: plain(method.eval().predict(sample))) / method.work(sample)
    largest: dict[object, float] = {}
    for job in jobs:
        own = sum(map(work, filter(None, [job.setup.split, job.setup.calibration])))
        largest[job.circle] = max(largest.get(job.circle, 0), own)
    seconds = pace * sum(largest.values())

    step = None
    for job in {job.model_id: job for job in jobs if not is_trained(job, store)}.values():
        if dev := job.setup.dev:
            if step is None:
                trainer = trainer_for(job, method)
                steps = range(_GPU_STEP_COUNT) if is_gpu else [_typical_step(trainer)]
                if is_gpu:
                    trainer.checked_step(0)  # Compilation can outlast _LONG_SECONDS.
                step = _seconds(partial(_run_steps, trainer, steps)) / len(steps)
            train = job.setup.config.train
            seconds += step * train.steps + pace * work(dev) * -(-train.steps // train.dev_every)
    return seconds


def _run_steps(trainer: Trainer, steps: Sequence[int]) -> None:
    for step in steps[:-1]:
        trainer.step(step)
    trainer.checked_step(steps[-1])


def _typical_step(trainer: Trainer) -> int:
    """One of median size. Batches by length may differ tenfold."""
    method = trainer.method
    if not isinstance(method, EpochMethod):
        return 0
    batches = (method.batch(trainer.data, trainer.seed, index) for index in range(_BATCHES))
    sizes = [method.lengths(batch).sum() for batch in batches]
    return int(np.argsort(sizes)[_BATCHES // 2]) // trainer.settings.accumulate


def _seconds(action: Callable[[], object]) -> float:
    """A first call also allocates, which can take seconds. Unless it is long, it is taken again."""
    first = timeit(action, number=1)
    return min(first, timeit(action, number=1)) if first < _LONG_SECONDS else first
