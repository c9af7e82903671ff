"""Names and hashes that stored runs contain, against those that release 0.4.0 gave.

A rename that fails here would invalidate users' runs, models or boards without an error.
"""

import json
from pathlib import Path

import pytest

from relshot.episodes.tasks import TaskMaker
from relshot.methods import find_method

EXPECTED = json.loads((Path(__file__).parent / "fixtures/format_1/stored_names.json").read_text())
TASKS = {"few-shot": "4w2s", "classification": "classify", "extraction": "extract"}


def collect_hashes(task_name, data):
    [task] = TaskMaker()(task_name, data)
    split = task.reported(task.default_items)
    return {
        "reported": split.fingerprint,
        "dev": task.dev(1000).fingerprint,
        "pool": split.read_sheet(None).pool,
        "settings": sorted(task.settings),
    }


def collect_names(build, name):
    """Returns the class name, the settings, and the checkpoint keys outside the encoder's own."""
    method = find_method(name)
    names = {"class": method.__name__, "settings": sorted(method.Config().flat()), "keys": []}
    if method.trains:
        [task] = TaskMaker()(TASKS[method.kinds[0]], "demo")
        keys = build(name, "bert", task.schema).state_dict()
        names["keys"] = sorted(key for key in keys if not key.startswith("encoder.model.encoder."))
    return names


@pytest.mark.parametrize("task", EXPECTED["tasks"])
def test_data_hashes_and_task_settings_are_unchanged(task):
    actual, expected = collect_hashes(*task.split()), dict(EXPECTED["tasks"][task])
    assert set(actual.pop("settings")) >= set(expected.pop("settings"))
    assert actual == expected


@pytest.mark.parametrize("name", EXPECTED["methods"])
def test_class_name_settings_and_checkpoint_keys_are_unchanged(build, name):
    actual, expected = collect_names(build, name), dict(EXPECTED["methods"][name])
    assert set(actual.pop("settings")) >= set(expected.pop("settings"))
    assert actual == expected
