"""Runs of known quality on the demo data."""

import shutil
from functools import cache

import numpy as np
import pytest

from relshot.episodes import FewShotTask
from relshot.episodes.settings import Settings
from relshot.episodes.task import every_input
from relshot.episodes.tasks import TaskMaker
from relshot.harness import run
from relshot.methods import Method

NOTHING = {"entities": [], "relations": []}


@cache
def gold():
    """The label of every demo input."""
    corpus = FewShotTask("5w1s", "demo").reported(1).sample.corpus
    known = dict(zip(corpus.instances, corpus.labels, strict=True))
    for task, data in [("classify", "demo"), ("extract", "demo"), ("extract", "demo-zh")]:
        [made] = TaskMaker()(task, data)
        split = made.reported(made.default_items)
        blank = [NOTHING if task == "extract" else made.schema.relations[0]] * len(split)
        for given, record in zip(every_input(split), split.records(blank, None), strict=True):
            known[given] = record["gold"]
    return known


def placed(text, found):
    """Gold triples have no positions, and a prediction needs them."""
    starts = [entity.get("start", text.string.find(entity["text"])) for entity in found["entities"]]
    entities = [
        {"start": start, "end": start + len(entity["text"]), "type": entity["type"]}
        for start, entity in zip(starts, found["entities"], strict=True)
    ]
    return found | {"entities": entities}


class Cheat(Method):
    """Looks the answer up with the chance `skill`, and else gives the first, or none."""

    kinds = ("few-shot", "classification", "extraction")

    class Config(Settings):
        skill: float = 0.7

    def predict(self, inputs):
        knows = np.random.random(len(inputs)) < self.config.skill
        if not isinstance(inputs, list):
            labels = np.array([gold().get(instance, 0) for instance in inputs.instances])
            same = labels[inputs.support[:, :, 0]] == labels[inputs.query, None]
            return 1.0 * same * knows[:, None]
        pairs = list(zip(inputs, knows, strict=True))
        if self.schema.entities:
            return [placed(text, gold()[text]) if k else NOTHING for text, k in pairs]
        first = self.schema.relations[0]
        return [gold().get(instance, first) if k else first for instance, k in pairs]


@pytest.fixture
def cheat(monkeypatch):
    """Runs it, and gives the last result. MLflow has tests of its own."""
    monkeypatch.setattr("relshot.harness.tracking.log", lambda *_: None)

    def call(skill=0.7, task="5w1s", data="demo", settings=(), **options):
        options = ({"episodes": 1000} if task[0].isdigit() else {}) | options
        settings = {"skill": skill, **dict(settings)}
        return run(Cheat, task, data, settings=settings, quiet=True, **options)[-1]

    return call


@pytest.fixture
def board(tmp_path):
    return tmp_path / "board"


@pytest.fixture(params=["5w1s demo", "classify demo", "extract demo", "extract demo-zh"])
def question(request):
    """A task and its data, of each kind."""
    return request.param.split()


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
    if not program:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def browse(browser):
    """Opens a file. The page must raise no error, and ask for nothing else."""
    page, troubles = browser.new_page(), []
    page.on("pageerror", troubles.append)
    page.on("dialog", troubles.append)
    page.on("console", troubles.append)

    def visit(path):
        page.on("request", lambda asked: asked.url == path.as_uri() or troubles.append(asked))
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert troubles == []
