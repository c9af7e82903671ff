"""One normal form for labels and entity types, in every kind of task."""

import json

import pytest

from relshot.episodes import BenchError, FewShotTask, check_data, score
from relshot.episodes.descriptions import describe
from relshot.episodes.labels import build_label_map, undirected
from relshot.episodes.tasks import TaskMaker

LABEL = "situé dans"
VARIANTS = ["SITUÉ Dans", " situé  dans\xa0", "situe\u0301 dans", "\uff53itué dans\u200b"]


def make_document(index, label, entity_type="Pièce"):
    return {
        "tokens": [f"jar{index}", "in", "box"],
        "entities": [{"type": entity_type, "start": i, "end": i + 1} for i in (0, 2)],
        "relations": [{"type": label, "head": 0, "tail": 1}],
    }


def make_triples(*labels):
    return [{"text": "a b", "triple_list": [["a", label, "b"] for label in labels]}]


def get_relations(split):
    return set(split.sample.corpus.relations)


@pytest.mark.parametrize("variant", VARIANTS)
class TestEachVariant:
    def test_scoring_ignores_spelling(self, write, variant):
        gold = write("gold.json", [make_document(1, LABEL)])
        pred = write("pred.json", [make_document(1, variant, "PIE\u0300CE ")])
        result = score("extract", gold=gold, pred=pred, settings={"data.symmetric": variant})
        assert (result.value, result.details["entity_f1"]) == (100, 100)
        assert result.details["symmetric"] == [LABEL]
        gold, pred = write("gold.tsv", f"1\t{LABEL}\n2\tb"), write("p.tsv", f"1\t{variant}\n2\tb")
        assert score("classify", gold=gold, pred=pred).value == 100

    def test_splits_and_predictions_use_training_spelling(self, write, variant):
        write("set/train.json", [make_document(i, [LABEL, "b"][i % 2]) for i in range(30)])
        test = write("set/test.json", [make_document(99, variant, "pièce")])
        assert check_data(test.parent).label_counts == {LABEL: 16, "b": 15}
        [task] = TaskMaker()("classify", str(test.parent))
        task.reported(1).check([0], [variant])
        assert task.reported(1).score([variant]).value == 100

        [task] = TaskMaker()("extract", str(test.parent))
        entities = [{"start": s, "end": e, "type": "PIÈCE"} for s, e in ((0, 5), (9, 12))]
        found = {"entities": entities, "relations": [{"head": 0, "tail": 1, "type": variant}]}
        task.reported(1).check([0], [found])
        assert task.reported(1).score([found]).value == 100
        assert task.reported(1).read_sheet(test).score().value == 100

    def test_shared_few_shot_relation_is_rejected(self, write, groups, variant):
        train = write("train.json", groups(12) | {LABEL: groups(1, prefix="x")["x0"]})
        test = write("test.json", groups(prefix="t") | {variant: groups(1, prefix="y")["y0"]})
        with pytest.raises(BenchError, match="share 1 relations"):
            FewShotTask("5w1s", str(test), train_data=str(train)).training(False)

    def test_description_is_found(self, write, variant):
        path = write("descriptions.json", {variant: "is inside"})
        assert describe([LABEL], str(path))[LABEL].text == "is inside"


def test_both_directions_get_one_spelling():
    label_map = build_label_map(["Part(e1,e2)", "Part(e1,e2)", "part (E2, E1)"])
    assert set(label_map.values()) == {"Part(e1,e2)", "Part(e2,e1)"}


def test_only_benchmark_labels_are_case_sensitive(write):
    gold, pred = (
        write("g.json", make_triples("fullName")),
        write("p.json", make_triples("fullname")),
    )
    assert [score(task, gold=gold, pred=pred).value for task in ("webnlg", "extract")] == [0, 100]
    gold, pred = write("g.json", make_triples("leader")), write("p.json", make_triples("Leader"))
    assert score("webnlg", gold=gold, pred=pred).value == 100


@pytest.mark.parametrize(("label", "null"), [("No_Relation", "auto"), ("nil ", "NIL")])
def test_null_triple_is_no_relation(write, label, null):
    with_null = write("with_null.json", make_triples("in", label))
    without_null = write("without_null.json", make_triples("in"))
    for gold, pred in (with_null, without_null), (without_null, with_null):
        assert score("extract", gold=gold, pred=pred, settings={"data.null": null}).value == 100
    kept = score("extract", gold=with_null, pred=without_null, settings={"data.null": ""})
    assert kept.value == pytest.approx(200 / 3)

    path = write("all.json", [make_document(i, ["in", label][i % 2]) for i in range(40)])
    [task] = TaskMaker(settings={"data.null": null})("extract", str(path))
    assert task.schema.relations == ("in",)


@pytest.fixture
def directed_file(write, groups):
    content = groups(24, 4)
    labels = [f"R{i}({direction})" for i in range(12) for direction in ("e1,e2", "e2,e1")]
    return write("directed.json", dict(zip(labels, content.values(), strict=True)))


@pytest.mark.parametrize("seed", range(3))
def test_split_by_relation_keeps_directions_together(directed_file, seed):
    settings = {"data.test_share": 0.3, "data.split_seed": seed}
    task = FewShotTask("5w1s", str(directed_file), settings=settings)
    parts = [set(task.training(False).examples.relations)]
    parts += get_relations(task.dev(1)), get_relations(task.reported(1))
    assert list(map(len, parts)) == [10, 6, 8]
    assert [len(set(map(undirected, part))) for part in parts] == [5, 3, 4]


def test_named_dev_relations_include_both_directions(directed_file):
    settings = {"data.dev_relations": ["r1", "R2(e2,e1)"]}
    task = FewShotTask("5w1s", "demo", train_data=str(directed_file), settings=settings)
    assert get_relations(task.dev(1)) == {"R1(e1,e2)", "R1(e2,e1)", "R2(e1,e2)", "R2(e2,e1)"}


def test_opposite_direction_is_a_shared_relation(directed_file, write):
    items = list(json.loads(directed_file.read_text()).items())
    train, test = write("train.json", dict(items[::2])), write("test.json", dict(items[1::2]))
    with pytest.raises(BenchError, match="share 12 relations"):
        FewShotTask("5w1s", str(test), train_data=str(train)).training(False)


def test_full_width_direction_is_the_same_label(write):
    gold = write("gold.tsv", "1\t因果\uff08e1\uff0ce2\uff09\n2\t因果(e2,e1)")
    pred = write("pred.tsv", "1\t因果(e1,e2)\n2\t因果\uff08e2,e1\uff09")
    result = score("classify", gold=gold, pred=pred)
    assert (result.value, list(result.details["relations"])) == (100, ["因果"])
