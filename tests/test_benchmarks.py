"""The baselines must do the same work as we do, or a ratio means nothing."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from relshot.benchmarks import ratios
from relshot.benchmarks.baselines import PapersBaseline, StockBaseline
from relshot.benchmarks.label_ceilings import ceiling
from relshot.harness.conformance import _gaps
from relshot.harness.evaluation import plain
from relshot.harness.seeding import seed_generators

DEMO = {"conll04": "extract", "webnlg-star": "extract", "semeval": "classify"}
CASES = [c for c in ratios.CASES if not c.data and len(c.tasks) == 1 and "int8" not in c.work]


def on_demo(case, **settings):
    tasks = [DEMO.get(task, task.replace("10w", "6w")) for task in case.tasks]
    return case._replace(tasks=tasks, data="demo", settings={**case.settings, **settings})


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.work)
def test_a_baseline_gives_our_answers_and_our_gradients(encoders, case):
    [job], ours = ratios.set_up(on_demo(case), encoders["bert"], 32, 24)
    papers, stock = PapersBaseline(ours), StockBaseline(ours)
    split, numbers = job.setup.split, np.arange(12)
    if not case.trains:
        answers = plain(ours.predict(split.inputs(numbers)))
        assert any(a["relations"] if "relations" in a else a != answers[0] for a in answers)
        assert not list(_gaps(answers, plain(papers.predict(split, numbers))))
        assert not list(_gaps(answers, plain(stock.method.predict(split.inputs(numbers)))))
        return
    batch, gradients = ours.batch(job.setup.training, 0, 0), []
    for method in (ours, papers.method, stock.method):
        seed_generators(0)
        method.eval().loss(batch).backward()  # Without dropout.
        gradients.append([p.grad for p in method.parameters() if p.grad is not None])
    torch.testing.assert_close(gradients[1:], [gradients[0]] * 2, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("work", ["PAMN, four settings", "SWAN training"])
def test_a_ratio_is_measured(encoders, work):
    [case] = [on_demo(case) for case in ratios.CASES if case.work == work]
    papers, stock = ratios.measure(case._replace(size=(2, 2), sample=(1, 1)), encoders["bert"])
    assert (papers.gap, stock.gap) == (case.goal / papers.value, 0)
    assert 0 <= int(papers.remark.partition("%")[0].split()[-1]) < 100


def test_the_command_prints_the_worst_gap_first():
    command = [sys.executable, "-m", "relshot.benchmarks", "--only", "^(disk|compare)$"]
    command += ["--parts", "commands", "--sizes", "small"]
    done = subprocess.run(command, capture_output=True, text=True)
    gaps = [float(line.split("|")[1]) for line in done.stdout.splitlines()[2:]]
    assert (len(gaps), gaps) == (4, sorted(gaps, reverse=True)), done.stderr


@pytest.mark.parametrize("method", ["spert", "npam"])
def test_the_demos_labels_allow_everything(encoders, method):
    assert ceiling(method, "extract", "demo-zh", {"encoder": encoders["bert"]}) == "100.0 (100.0)"
