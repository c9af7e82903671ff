"""Extraction tasks and their scores."""

import pytest

from relshot.episodes import BenchError, score
from relshot.episodes.catalogue import DEMO
from relshot.episodes.tasks import TaskMaker


def record(entities, relations, tokens="abcdef"):
    return {
        "tokens": list(tokens),
        "entities": [dict(zip(("start", "end", "type"), e, strict=True)) for e in entities],
        "relations": [dict(zip(("head", "type", "tail"), r, strict=True)) for r in relations],
    }


A, B, C = (0, 1, "X"), (2, 3, "Y"), (4, 6, "Y")


@pytest.fixture
def scored(write):
    def call(gold, predicted, **settings):
        files = {"gold": write("gold.json", gold), "pred": write("pred.json", predicted)}
        return score("extract", **files, settings={f"data.{k}": v for k, v in settings.items()})

    return call


def test_the_patent_authors_predictions_get_their_own_scores(extraction_data):
    folder = extraction_data / "green-patent-zh"
    pred = folder / "SpERT_result" / "predictions_test_epoch_0.json"
    files = {"gold": folder / "data_test.json", "pred": pred}
    result = score("patent-zh", **files)
    names = "entity_f1", "entity_f1_macro", "relation_f1_strict_macro"
    figures = [result.value, *(result.details[name] for name in names)]
    assert [round(figure, 4) for figure in figures] == [56.9087, 81.2652, 81.0206, 56.7226]
    assert round(score("extract", **files).value, 4) == 55.6206  # With space_rel directed.


@pytest.mark.parametrize(
    ("name", "file", "metric", "sizes"),
    [
        ("conll04", "conll04/conll04_test", "relation_f1_strict", (922, 288, 5)),
        ("scierc", "scierc/scierc_test", "relation_f1_boundaries", (1861, 551, 7)),
        ("ade", "ade/ade_split_3_test", "relation_f1_strict_macro", (3461, 427, 1)),
        ("webnlg", "webnlg/test_triples", "triple_f1", (5019, 703, 211)),
        ("webnlg-star", "webnlg-star/test_triples", "triple_f1", (5019, 703, 170)),
        ("patent-zh", "green-patent-zh/data_test", "relation_f1_strict", (3144, 398, 4)),
    ],
)
def test_each_public_set_loads_and_its_gold_scores_100(extraction_data, name, file, metric, sizes):
    [task] = TaskMaker(settings={"data.fold": 3} if name == "ade" else {})(name)
    found = len(task.training(False).examples), task.default_items, len(task.schema.relations)
    assert (found, task.notes) == (sizes, [])
    path = extraction_data / f"{file}.json"
    result = score(name, gold=path, pred=path)
    assert (result.metric, result.value, result.details.get("entity_f1", 100)) == (metric, 100, 100)


def test_each_criterion_forgives_more(scored):
    gold = [record([A, B, C], [(0, "r", 1), (0, "r", 2), (1, "s", 2)], "ababcc")]
    entities = [A, (2, 3, "X"), C, (0, 1, "Y")]  # A wrong type, and the same text elsewhere.
    predicted = [record(entities, [(0, "r", 1), (0, "r", 2), (3, "s", 2)], "ababcc")]
    details = scored(gold, predicted).details
    names = "relation_f1_strict", "relation_f1_boundaries", "triple_f1", "relation_f1_strict_macro"
    assert [details[name] for name in names] == pytest.approx([100 / 3, 200 / 3, 100, 25])
    assert (details["entity_precision"], details["entity_recall"]) == pytest.approx((50, 200 / 3))


def test_symmetric_and_repeated_relations_count_once(scored):
    gold = [record([A, B], [(0, "r", 1), (0, "r", 1)])]
    assert scored(gold, [record([A, B], [(1, "r", 0)])]).value == 0
    assert scored(gold, [record([A, B], [(1, "r", 0), (0, "r", 1)])], symmetric="r").value == 100


def test_a_text_without_gold_counts_its_false_positives(scored):
    related, empty = record([A, B], [(0, "r", 1)]), record([], [])
    assert scored([related, empty], [related, related]).details["relation_precision_strict"] == 50
    assert scored([related], [empty]).value == scored([empty], [empty]).value == 0


def test_the_breakdowns(scored):
    relations = [[(0, "r", 1)], [(0, "r", 1), (1, "s", 0)], [(0, "r", 1), (0, "r", 2)], []]
    gold = [record([A, B, C], row) for row in relations]
    details = scored(gold, [gold[0]] * 4).details
    rows = {**details["by_overlap"], **details["by_triples_per_text"], **details["relations"]}
    assert {name: (row["gold"], row["predicted"], row["recall"]) for name, row in rows.items()} == {
        "normal": (1, 1, 100),
        "shared pair": (2, 1, 50),
        "shared entity": (2, 1, 50),
        "0": (0, 1, 0),
        "1": (1, 1, 100),
        "2": (4, 2, 50),
        "r": (4, 4, 75),
        "s": (1, 0, 0),
    }


def test_tokens_and_running_text_can_be_compared(scored):
    predicted = record([(0, 1, "X"), (3, 4, "Y")], [(0, "r", 1)]) | {"tokens": "ab cdef"}
    assert scored([record([A, B], [(0, "r", 1)])], [predicted]).value == 100


def test_files_that_do_not_correspond_are_refused(scored):
    gold = [record([A, B], [(0, "r", 1)])]
    triples = [{"text": "a b c d e f", "triple_list": [["a", "r", "c"]]}]
    for predicted, message in (
        (gold * 2, "has 2 texts"),
        ([record([], [], "xyz")], "no record for 'a b c d e f'"),
        (triples, "triples without positions"),
    ):
        with pytest.raises(BenchError, match=message):
            scored(gold, predicted)
    assert scored(gold, triples, metric="triple_f1").value == 100


def test_perd_is_the_users_copy_or_nothing(write):
    with pytest.raises(BenchError, match=r"not public.*--task patent-zh"):
        TaskMaker()("perd")
    with pytest.raises(BenchError, match="is not PERD: it has the relation fixed_to"):
        TaskMaker()("perd", str(DEMO / "extract_en_train.json"))
    with pytest.raises(BenchError, match="is not PERD"):
        score("perd", gold=DEMO / "extract_en_test.json", pred=DEMO / "extract_en_test.json")
    with pytest.raises(BenchError, match="Unknown data set"):
        TaskMaker()("perd", "demo-zh")
    write("data/perd/train.json", (DEMO / "extract_zh_train.json").read_text(encoding="utf-8"))
    [task] = TaskMaker()("perd")
    assert (task.data, len(task.schema.relations)) == ("perd", 8)


@pytest.mark.parametrize("faulty", [3, 30])
def test_triples_that_their_text_lacks_are_counted_or_refused(write, faulty):
    names = ["kettle"] * faulty + ["Kettle"] * (40 - faulty)
    records = [
        {"text": f"Kettle {i}", "triple_list": [[name, "is", i]]} for i, name in enumerate(names)
    ]
    test = [{"text": "Kettle 99", "triple_list": [["Kettle", "is", 99]]}]
    for role, part in {"train": records, "dev": records[-2:], "test": test}.items():
        folder = write(f"set/{role}.json", part).parent
    [task] = TaskMaker()("extract", str(folder))
    if faulty == 3:
        assert task.training(False).notes == ["3 training triples are not in their text"]
    else:
        with pytest.raises(BenchError, match="30 of the 40"):
            task.training(False)


def test_a_folders_types_file_says_what_is_symmetric(write):
    write("set/my_types.json", {"relations": {"fixed_to": {"symmetric": True}, "made_of": {}}})
    folder = write("set/train.json", (DEMO / "extract_en_train.json").read_text()).parent
    [task] = TaskMaker()("extract", str(folder))
    assert task.schema.symmetric == ("fixed_to",)
    [apart] = TaskMaker(str(DEMO / "extract_en_test.json"))("extract", str(folder / "train.json"))
    assert apart.schema.symmetric == ("fixed_to",)
    write("set/relation_types.json", ["a list", "of names"])
    files = {"gold": folder / "train.json", "pred": folder / "train.json"}
    assert score("extract", **files).details["symmetric"] == ["fixed_to"]
    with pytest.raises(BenchError, match="Did you mean made_of"):
        score("extract", **files, settings={"data.symmetric": "madeof"})
    with pytest.raises(BenchError, match="Did you mean made_of"):
        TaskMaker(settings={"data.symmetric": "madeof"})("extract", "demo")


@pytest.mark.parametrize(
    "answer",
    [
        [],
        {"entities": [{"start": 0, "end": 999, "type": "Part"}], "relations": []},
        {"entities": [{"start": 0, "end": 1, "type": "New"}], "relations": []},
        {"entities": [], "relations": [{"head": 0, "tail": 0, "type": "made_of"}]},
    ],
)
def test_a_faulty_answer_is_refused(answer):
    [task] = TaskMaker()("extract", "demo")
    with pytest.raises(BenchError, match="answer for text 0 is faulty"):
        task.reported(1).check([0], [answer])
