import random
from collections import Counter

import numpy as np
import pytest

from relshot.episodes import BenchError, Instance, Span
from relshot.episodes.instances import Example
from relshot.episodes.splitting import hold_fold, hold_share
from relshot.episodes.tasks import TaskMaker

LABELS = ["a"] * 30 + ["b"] * 20 + ["Other"] * 10


def task_on(data, settings=None, **options):
    [task] = TaskMaker(settings=settings or {}, **options)("classify", str(data))
    return task


def parts(task):
    """The training, dev and reported instances."""
    lists = task.training(False).examples, task.dev(10**6).examples, task.reported(10**6).examples
    return [[example.instance for example in examples] for examples in lists]


@pytest.fixture
def folder(write, marked):
    write("set/My_Train.TXT", marked(LABELS, "train"))
    write("set/rel2id.json", {"a": 0})
    return write("set/test.txt", marked(LABELS[::3], "test")).parent


def test_semeval_has_its_sizes_and_a_pinned_dev_split(semeval):
    [task] = TaskMaker()("SemEval")
    assert list(map(len, parts(task))) == [7200, 800, 2717]
    assert (len(task.schema.relations), task.schema.null, task.notes) == (19, "Other", [])
    assert task.dev(800).fingerprint == "baaeb1034a380835"
    assert task.training(False).details["shared_sentences"] == 17
    assert task.training(False).notes == ["17 evaluated texts are also in the training data"]


@pytest.mark.parametrize("seed", range(5))
def test_a_share_is_stratified_seeded_and_blind_to_order(seed):
    rng = random.Random(seed)
    labels = ["only", *rng.choices("abcde", [50, 20, 10, 5, 2], k=400)]
    examples = [
        Example(str(i), Instance((f"w{i}", "x"), Span(0, 1), Span(1, 2)), label)
        for i, label in enumerate(labels)
    ]
    rest, held = hold_share(examples, 0.25, seed)
    assert (Counter(rest + held), len(held)) == (Counter(examples), 100)
    counts = Counter(example.relation for example in held)
    assert all(abs(counts[label] - size / 4) < 1 for label, size in Counter(labels).items())
    assert "only" not in counts
    assert hold_share(rng.sample(examples, len(examples)), 0.25, seed) == (rest, held)
    assert hold_share(examples, 0.25, seed + 1)[1] != held


def test_folds_partition_the_sentences_and_keep_their_pairs_together():
    examples = [
        Example("", Instance((f"w{i}", "x", "y"), Span(0, 1), Span(j, j + 1)), "ab"[j - 1])
        for i in range(30)
        for j in (1, 2)
    ]
    folds = [hold_fold(examples, 3, fold, 0) for fold in range(3)]
    assert Counter(example for _, held in folds for example in held) == Counter(examples)
    for rest, held in folds:
        assert len(held) == 20
        assert not {e.instance.tokens for e in rest} & {e.instance.tokens for e in held}


def test_dev_comes_from_training_unless_the_folder_has_its_own(folder, write, marked):
    train, dev, test = parts(task_on(folder))
    assert (len(train), len(dev), len(test), len({*train, *dev, *test})) == (54, 6, 20, 80)
    assert parts(task_on(folder, split="dev"))[2] == dev
    write("set/train_dev.txt", "Both together, as SpERT's folders have.")
    write("set/validation.txt", marked(["a", "b"], "dev"))
    assert list(map(len, parts(task_on(folder)))) == [60, 2, 20]


def test_one_file_is_split_and_says_so(folder):
    task = task_on(folder / "My_Train.TXT")
    train, dev, test = parts(task)
    assert (len(test), len({*train, *dev, *test})) == (12, 60)
    assert task.notes == ["tested on a seeded 20% of the training file"]
    both = task_on(folder / "test.txt", train_data=str(folder / "My_Train.TXT"))
    assert parts(both) == parts(task_on(folder))


def test_nothing_is_selected_on_a_test_sentence(folder, write, marked):
    write("set/dev.txt", marked(["a"] * 3, "test") + marked(["b"], "dev"))
    assert len(task_on(folder).dev(99)) == 1
    write("set/dev.txt", (folder / "test.txt").read_text().replace("The", "the"))
    with pytest.raises(BenchError, match="also in the test set"):
        task_on(folder).dev(99)


def test_the_paper_protocol_trains_on_everything_and_selects_nothing(folder):
    task = task_on(folder, protocol="paper", paper_merges=True)
    assert (len(parts(task)[0]), task.defaults["train.select"]) == (60, "last")
    assert parts(task_on(folder, protocol="paper")) == parts(task_on(folder))
    with pytest.raises(BenchError, match="trains on all folds"):
        task_on(folder, {"data.folds": 2}, protocol="paper", paper_merges=True)


def test_a_cross_validated_fold_does_not_select(folder):
    fold = {"data.folds": 3, "data.fold": 1}
    task = task_on(folder, fold, split="dev")
    assert task.defaults == {"train.select": "last"}
    assert task.notes == ["changed from the task: data.folds=3", "cross-validation"]
    assert task_on(folder, fold).defaults == {}


def test_the_fingerprint_is_blind_to_order_and_the_layout_is_not(folder, write):
    before = task_on(folder).reported(20)
    write("set/test.txt", "\n\n".join((folder / "test.txt").read_text().split("\n\n")[::-1]))
    after = task_on(folder).reported(20)
    assert before.fingerprint == after.fingerprint
    assert before.layout != after.layout


def test_inputs_carry_no_label(folder):
    split = task_on(folder).reported(20)
    assert {type(item) for item in split.inputs(np.arange(20))} == {Instance}
    assert sorted(np.concatenate(split.blocks(7))) == list(range(20))


def test_labels_go_by_name_and_an_unseen_one_is_a_miss(folder, write, marked):
    write("set/test.txt", marked(["A", "new", "OTHER"], "test"))
    task = task_on(folder)
    assert (task.schema.relations, task.schema.null) == (("Other", "a", "b"), "Other")
    assert task.training(False).details["unseen_labels"] == ["new"]
    assert task.reported(3).score(["a", {"label": "Other"}, "Other"]).value == 50
    for answer in (0, [0.1, 0.9], "new", {"scores": [1]}):
        with pytest.raises(BenchError, match=r"one of schema\.relations"):
            task.reported(3).check([0], [answer])


@pytest.mark.parametrize(
    ("files", "settings", "message"),
    [
        ({"train_2.txt": LABELS}, {}, "could be the train file"),
        ({"My_Train.TXT": ["a"] * 20}, {}, "at least 2 different labels"),
        ({"test.txt": ["x", "Other"]}, {}, "No test relation"),
        ({"dev.txt": ["0", "1"]}, {}, "No dev relation"),
        ({"dev.xlsx": ["a"]}, {}, "dev.xlsx is named like the dev file"),
        ({"test.txt": ["a", "no-relation"]}, {}, "Both Other and no-relation"),
        ({}, {"data.null": "othr"}, "Did you mean Other"),
        ({}, {"data.folds": 3, "data.fold": 3}, "less than data.folds"),
        ({}, {"data.fold": 0}, "less than data.folds"),
    ],
)
def test_faulty_data_is_refused(folder, write, marked, files, settings, message):
    for name, labels in files.items():
        write(f"set/{name}", marked(labels, name))
    with pytest.raises(BenchError, match=message):
        parts(task_on(folder, settings))


@pytest.mark.parametrize(
    ("task", "data", "message"),
    [
        ("classify", None, "needs --data"),
        ("classify", "dmeo", "Did you mean demo"),
        ("classify", "x" * 5000, "Unknown data set"),
        ("semeval", "demo", "use --task classify"),
    ],
)
def test_a_task_takes_only_its_own_data(task, data, message):
    with pytest.raises(BenchError, match=message):
        TaskMaker()(task, data)
