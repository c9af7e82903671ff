"""A user's files mean the same to a run, to its command, to scoring and to `data check`."""

import json

import pytest

from relshot.episodes import BenchError, check_data, score
from relshot.episodes.tasks import TaskMaker
from relshot.harness import run
from relshot.leaderboards import submit, submit_predictions, verify
from relshot.methods import Method


class First(Method):
    kinds = ("classification",)

    def predict(self, inputs):
        return [self.schema.relations[0]] * len(inputs)


def table(numbers, labels=("in", "on", "nil")):
    rows = (f"Jar {i} has a lid.,Jar,lid,{labels[i % len(labels)]}" for i in numbers)
    return "\n".join(["text,head,tail,label", *rows])


def test_a_training_file_is_part_of_the_command_and_the_entry(home, write):
    train, test = write("a.csv", table(range(60))), write("b.csv", table(range(60, 90)))
    [result] = run(First, "classify", test, train_data=train, quiet=True)
    assert f"--train-data {train}" in result.command
    [verdict] = verify(submit(result)[0].path.parent)
    assert (result.n, verdict.fault) == (30, None)


def test_the_dev_split_lacks_the_test_sentences(write):
    for role, numbers in ("train", range(30)), ("dev", range(30, 60)), ("test", range(50, 80)):
        folder = write(f"set/{role}.csv", table(numbers)).parent
    [task] = TaskMaker(split="dev")("classify", str(folder))
    assert task.default_items == 20


def test_extraction_takes_a_null_label_and_refuses_a_slip(write):
    gold, null = write("gold.csv", table(range(30))), {"data.null": "nil"}
    pred = write("pred.csv", table(range(29, -1, -1), ("in", "on", "on")))
    scored = score("extract", gold=gold, pred=pred, settings=null)
    assert scored.value == pytest.approx(100 * 2 * 20 / (20 + 30))
    with_null = write("with_null.csv", table(range(30)))
    options = {"name": "x", "train_data": str(write("train.csv", table(range(30, 90))))}
    assert (
        submit_predictions(with_null, "extract", gold, settings=null, **options).entry.value == 100
    )
    with pytest.raises(BenchError, match="Did you mean nil"):
        TaskMaker(settings={"data.null": "nill"})("extract", str(gold))


def test_a_check_reads_cells_as_a_run_does(write):
    row = {"text": "A jar and a jar have a lid.", "head": ["jar"], "tail": "lid", "label": "on"}
    faults = check_data(write("rows.json", [row | {"head_start": None}])).faults
    assert "ambiguous" in [fault.kind for fault in faults]


def test_a_check_refuses_a_text_without_labels_among_labelled_ones(write):
    records = [{"text": "A has b.", "triple_list": [["A", "has", "b"]]}, {"text": "C has d."}]
    [fault] = check_data(write("texts.json", records)).refused
    assert "neither triple_list nor relations" in fault.cause


def test_a_folder_may_hold_any_file_that_is_read_alone(write):
    rows = [{"text": f"Jar {i} has a lid.", "head": "Jar", "tail": "lid"} for i in range(20)]
    lines = (json.dumps(row | {"label": "ab"[i % 2]}) for i, row in enumerate(rows))
    write("set/test.ndjson", "\n".join(lines))
    folder = write("set/train.tab", table(range(30, 90), "ab").replace(",", "\t")).parent
    [task] = TaskMaker()("classify", str(folder))
    assert (task.default_items, task.schema.relations) == (20, ("a", "b"))
