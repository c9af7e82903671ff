"""One file for every kind of task."""

import pytest

from relshot.episodes import BenchError, FewShotTask, score
from relshot.episodes.catalogue import DATASETS, DEMO
from relshot.episodes.formats.documents import read_documents
from relshot.episodes.formats.examples import read_examples
from relshot.episodes.task import every_input
from relshot.episodes.tasks import TaskMaker


def test_a_fewrel_file_classifies_and_a_classification_file_extracts():
    [task] = TaskMaker()("classify", str(DATASETS["demo"].evaluated))
    assert (len(task.schema.relations), task.default_items) == (11, 22)
    [task] = TaskMaker()("extract", str(DEMO / "classify_train.txt"))
    assert "Other" not in task.schema.relations
    assert not [name for name in task.schema.relations if "(e" in name]


def test_a_documents_pairs_stay_in_one_split(write):
    filler = " and so on" * 100
    records = (
        {
            "text": f"a{i} b{i}{filler} c{i} d{i}",
            "spo_list": [[f"a{i}", "r", f"b{i}"], [f"c{i}", "s", f"d{i}"]],
        }
        for i in range(30)
    )
    [task] = TaskMaker()("classify", str(write("data.json", list(records))))
    trained = [example.instance for example in task.training(False).examples]
    numbers = [
        {i.tokens[i.head.start][1:] for i in part}
        for part in (trained, every_input(task.reported(99)))
    ]
    assert (len(numbers[1]), numbers[0] & numbers[1]) == (6, set())
    assert max(len(instance.tokens) for instance in trained) == 130


@pytest.fixture
def with_nulls(groups, write):
    content = groups(20, 4) | {
        "no_relation": groups(1, 200, "n")["n0"],
        "rare": groups(1, 1, "x")["x0"],
    }
    return str(write("data.json", content))


def test_the_null_label_is_never_a_class_and_gives_the_none_queries(with_nulls):
    settings = {"data.test_share": 0.25, "data.min_size": 2}
    plain, task = (
        FewShotTask(name, with_nulls, settings=settings) for name in ("5w1s", "5w1s-nota50")
    )
    samples = plain.reported(300).sample, task.reported(300).sample, task.calibration(300).sample

    def nulls(sample, rows):
        return {i for i in map(sample.corpus.instances.__getitem__, rows.flat) if "n0" in i.tokens}

    assert not any(nulls(sample, sample.support) for sample in samples)
    assert not nulls(samples[0], samples[0].query)
    assert not any("n0" in i.tokens for i in task.training(False).examples.instances)
    reported, fitted = (nulls(sample, sample.query) for sample in samples[1:])
    assert reported and fitted and not reported & fitted
    is_null = ["n0" in samples[1].corpus.instances[i].tokens for i in samples[1].query]
    assert is_null == (samples[1].answers < 0).tolist()
    right = [[float(a == c) for c in (0, 1, 2, 3, 4, -1)] for a in samples[1].answers]
    assert task.reported(300).score(right).value == 100


def test_the_split_by_relation_is_seeded_and_small_relations_are_named(with_nulls):
    def evaluated(seed):
        settings = {"data.test_share": 0.25, "data.min_size": 2, "data.split_seed": seed}
        return (
            FewShotTask("5w1s", with_nulls, settings=settings).reported(1).sample.corpus.relations
        )

    assert evaluated(1) == evaluated(1) != evaluated(0)
    with pytest.raises(BenchError, match=r"'rare' .* has 1 distinct .* data\.min_size=2"):
        FewShotTask("5w1s", with_nulls).reported(1)
    named = FewShotTask("5w1s", with_nulls, train_data="demo", settings={"data.null": "RARE"})
    assert "no_relation" in named.reported(1).sample.corpus.relations
    assert len(named.training(False).examples.relations) == 15


def kettles(label, numbers):
    rows = (f"The k{i} has a lid.,k{i},lid,{label}\n" for i in numbers)
    return "text,head,tail,relation\n" + "".join(rows)


def test_the_case_of_pairs_labels_changes_nothing_in_extraction(write):
    write("set/train.csv", kettles("has_part", range(30)))
    gold = write("set/test.csv", kettles("Has_Part", range(30, 35)))
    [task] = TaskMaker()("extract", str(gold.parent))
    assert task.training(False).details["unseen_labels"] == []
    pred = write("pred.csv", kettles("HAS_PART", range(30, 35)))
    assert score("extract", gold=gold, pred=pred).value == 100
    assert task.reported(5).read_sheet(pred).score().value == 100


def test_a_bare_triple_leaves_its_neighbours_where_they_are_labelled(write):
    ends = {"h": {"name": "Bob", "pos": [19, 22]}, "t": {"name": "Ann", "pos": [28, 31]}}
    triples = [["Bob", "met", "Ann"], ends | {"relation": "paid"}]
    path = write("a.json", [{"text": "Bob met Ann. Later Bob paid Ann.", "triple_list": triples}])
    found = {
        e.relation: (e.instance.head.start, e.instance.tail.start) for e in read_examples(path)
    }
    assert found == {"met": (0, 2), "paid": (5, 7)}


def test_a_file_of_nothing_but_the_null_label_has_too_few_relations(write):
    path = write("a.csv", kettles("no_relation", range(9)))
    with pytest.raises(BenchError, match="0 relations"):
        FewShotTask("2w1s", str(path)).reported(5)


def test_an_empty_record_is_not_skipped(write):
    path = write("a.json", [{"text": "a b"}, {}, {"text": "c d"}])
    with pytest.raises(BenchError, match=r"record 2.*text"):
        read_documents(path, labelled=False)
