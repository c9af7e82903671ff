"""Evaluated texts are dropped from a user's training and dev data."""

import re

import pytest

from relshot.episodes import BenchError, FewShotTask
from relshot.episodes.tasks import TaskMaker


def format_table(indices, noun="café"):
    rows = (f"The {noun} {i} has a door.,{i},door,{'ab'[i % 2]}" for i in indices)
    return "\n".join(["text,head,tail,relation", *rows])


def get_indices(items):
    return {int(re.search(r"\d+", item.sentence)[0]) for item in items}


def get_note_counts(training):
    [note] = training.notes
    return list(map(int, re.findall(r"\d+", note)))


@pytest.fixture
def directory(write):
    write("set/train.csv", format_table(range(40)))
    write("set/dev.csv", format_table(range(25, 48)))
    return write("set/test.csv", format_table([*range(10), *range(45, 60)], "CAFE\u0301 ")).parent


@pytest.mark.parametrize("name", ["classify", "extract"])
@pytest.mark.parametrize(
    ("options", "expected_indices", "expected_counts"),
    [
        ({}, range(10, 40), [13, 10, 3]),
        ({"split": "dev"}, range(10, 25), [28, 25, 3]),
        ({"protocol": "paper", "paper_merges": True}, range(10, 45), [13, 13, 0]),
    ],
)
def test_supervised_training_lacks_evaluated_texts(
    directory, name, options, expected_indices, expected_counts
):
    [task] = TaskMaker(**options)(name, str(directory))
    training = task.training(False)
    assert get_indices(training.examples) == set(expected_indices)
    assert get_note_counts(training) == expected_counts
    assert (len(task.dev(99)), training.details["shared_sentences"]) == (20, 0)


def test_training_data_that_is_all_evaluated_is_rejected(write):
    train, test = (write(name, format_table(range(40))) for name in ("a.csv", "b.csv"))
    with pytest.raises(BenchError, match="All 36 training examples"):
        TaskMaker(str(train))("classify", str(test))


@pytest.fixture
def make_few_shot_task(groups, write):
    train, test = groups(12), groups(prefix="t")
    for index, relation in enumerate(["r0", "r0", "r1"]):
        record = train[relation][index]
        test["t0"][index] = record | {"tokens": [token.upper() for token in record["tokens"]]}
    train["r5"][0] = train["r2"][0] | {"h": train["r2"][0]["t"], "t": train["r2"][0]["h"]}

    def make(**options):
        return FewShotTask(
            "2w1s",
            str(write("test.json", test)),
            train_data=str(write("train.json", train)),
            settings={"data.dev_relations": "r1, r2"},
            **options,
        )

    return make


def test_few_shot_training_and_selection_lack_evaluated_texts(make_few_shot_task):
    task = make_few_shot_task()
    training, evaluated = task.training(False), task.reported(1).sample.corpus
    corpora = training.examples, task.dev(1).sample.corpus, task.calibration(1).sample.corpus
    assert list(map(len, (evaluated, *corpora))) == [64, 78, 15, 15]
    assert all(set(evaluated.sentences).isdisjoint(corpus.sentences) for corpus in corpora)
    assert (get_note_counts(training), training.details["shared_sentences"]) == ([3, 2, 1], 0)
    assert set(training.held_out_texts) == set(evaluated.sentences)


def test_few_shot_training_lacks_reported_dev_texts(make_few_shot_task):
    task = make_few_shot_task(split="dev")
    assert (len(task.training(False).examples), len(task.reported(1).sample.corpus)) == (77, 16)


def test_split_by_relation_drops_sentences_of_evaluated_relations(write):
    # Sentences 0 to 3 contain a pair of every relation. The others have one pair each.
    words = " ".join(f"w{relation}" for relation in range(12))
    rows = (
        f"s{i} {words if i < 4 else f'w{relation}'},s{i},w{relation},r{relation}"
        for relation in range(12)
        for i in range(8)
    )
    path = write("all.csv", "\n".join(["text,head,tail,relation", *rows]))
    task = FewShotTask("3w1s", str(path), settings={"data.test_share": 0.25})
    corpora = task.training(False).examples, task.dev(1).sample.corpus
    assert [corpus.sizes.tolist() for corpus in corpora] == [[4] * 6, [4] * 3]
    assert task.reported(1).sample.corpus.sizes.tolist() == [8] * 3
