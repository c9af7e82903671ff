"""Labelling plain input, with scores and offsets into the user's text."""

import csv
import json

import numpy as np
import pytest

from relshot.episodes import BenchError
from relshot.episodes.formats.examples import read_examples
from relshot.harness import predict, run
from relshot.methods import Method

pytestmark = pytest.mark.usefixtures("home")

EXAMPLES = """text,head,tail,relation
箱体位于车间,箱体,车间,位于
气缸位于箱体,气缸,箱体,位于
电机位于底座,电机,底座,位于
水泵连通水箱,水泵,水箱,连通
"""
NEW = "id,text,head,tail\na7,=1+1  阀门连通管道,阀门,管道\nb2,喷头位于顶部,喷头,顶部\n"


class SharedContext(Method):
    def predict(self, episodes):
        between = [set(i.tokens[i.head.end : i.tail.start]) for i in episodes.instances]
        return [
            [np.mean([len(between[i] & between[query]) for i in shots]) for shots in support]
            for support, query in zip(episodes.support, episodes.query, strict=True)
        ]


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_a_few_shot_run_labels_sentences_from_examples(write, tmp_path):
    [result] = run(SharedContext, "5w1s", "demo", episodes=9, quiet=True)
    options = {"examples": write("examples.csv", EXAMPLES), "method": SharedContext, "quiet": True}
    first, second = predict(result, write("new.csv", NEW), out=tmp_path / "out.csv", **options)
    assert (first["id"], first["label"], second["label"]) == ("a7", "连通", "位于")
    assert first["scores"]["连通"] == pytest.approx(1 / (1 + np.exp(-2)))
    assert [first["text"][slice(*span)] for span in first["offsets"].values()] == ["阀门", "管道"]
    assert first["text"] == "=1+1  阀门连通管道"
    assert [row["text"][:2] for row in rows(tmp_path / "out.csv")] == ["'=", "喷头"]
    assert predict(result, ["<e1>喷头</e1>位于<e2>顶部</e2>"], **options)[0] == second | {"id": "1"}

    with pytest.raises(BenchError, match="add --examples"):
        predict(result, tmp_path / "new.csv", method=SharedContext)
    inner = write("set/train.csv", EXAMPLES)
    for examples in (inner, inner.parent):
        with pytest.raises(BenchError, match="overwrite the input"):
            predict(result, tmp_path / "new.csv", out=inner, **options | {"examples": examples})


def test_the_runs_null_label_holds_for_examples_and_its_data_may_have_moved(groups, write):
    data = write("data.json", groups() | {"nil": groups(1, 9, "n")["n0"]})
    options = {"train_data": "demo", "settings": {"data.null": "nil"}, "episodes": 9}
    [result] = run(SharedContext, "5w1s", data, **options)
    data.unlink()
    examples = write("examples.csv", EXAMPLES + "电机和水箱,电机,水箱,nil\n")
    [answer] = predict(
        result, ["<e1>甲</e1>和<e2>乙</e2>"], examples=examples, method=SharedContext
    )
    assert list(answer["scores"]) == ["位于", "连通", "nil"]


@pytest.mark.parametrize("method", ["proto", "pamn", "anchor"])
def test_trained_methods_do_so_too_and_may_answer_the_null_label(encoders, bench, write, method):
    settings = {"encoder": encoders["bert"], "train.steps": 1}
    [result] = run(method, "5w1s", "demo", episodes=9, settings=settings, quiet=True)
    examples = write("examples.csv", EXAMPLES + "电机和水箱,电机,水箱,NA\n")
    for answer in predict(result, write("new.csv", NEW), examples=examples, quiet=True):
        assert set(answer["scores"]) == {"位于", "连通", "NA"}
        assert answer["label"] == max(answer["scores"], key=answer["scores"].get)


def test_a_classifiers_table_reads_back_as_data(encoders, write, tmp_path):
    settings = {"encoder": encoders["bert"], "train.steps": 1}
    [result] = run("r-bert", "classify", "demo", settings=settings, quiet=True)
    source = write("new.txt", "The  <e2>jar</e2>'s <e1>lid</e1>, a lid.\n")
    [answer] = predict(result, source, out=tmp_path / "out.tsv", quiet=True)
    assert json.loads(json.dumps(answer["offsets"])) == {"head": [11, 14], "tail": [5, 8]}
    [again] = read_examples(tmp_path / "out.tsv")
    assert (again.instance, again.relation) == (
        read_examples(source, labelled=False)[0].instance,
        answer["label"],
    )
    assert float(again.source["score"]) == max(answer["scores"].values())


class FirstAndLast(Method):
    kinds = ("extraction",)

    def predict(self, texts):
        def found(words):
            ends = [{"start": s, "end": e, "type": self.schema.entities[0]} for s, e in words]
            relation = {"head": 0, "tail": len(ends) - 1, "type": self.schema.relations[0]}
            return {"entities": ends, "relations": [relation]}

        return [found(text.words) for text in texts]


def test_an_extractor_reads_a_column_of_texts_and_writes_a_table(write, tmp_path):
    [result] = run(FirstAndLast, "extract", "demo", quiet=True)
    source = write("new.csv", 'Text\n"Pumps, it seems, feed tanks"\n')
    predict(result, source, out=tmp_path / "out.csv", method=FirstAndLast, quiet=True)
    [row] = rows(tmp_path / "out.csv")
    assert (row["head"], row["tail"], row["tail_start"]) == ("Pumps", "tanks", "22")


@pytest.mark.parametrize(
    ("name", "content", "ids"),
    [
        ("new.csv", "ID,text\n0,Pumps feed tanks\nb7,Fans cool rooms\n", ["0", "b7"]),
        ("new.jsonl", '{"id": 0, "text": "Pumps feed tanks"}\n{"text": "Fans cool"}', ["0", "2"]),
        ("new.txt", '8001\t"<e1>Pumps</e1> feed <e2>tanks</e2>"\n', ["8001"]),
        ("new.txt", "Pumps feed tanks\nFans cool rooms\n", ["1", "2"]),
    ],
)
def test_an_extractors_answers_keep_the_users_ids(write, tmp_path, name, content, ids):
    [result] = run(FirstAndLast, "extract", "demo", quiet=True)
    out = tmp_path / "out.csv"
    answers = predict(result, write(name, content), out=out, method=FirstAndLast, quiet=True)
    assert [row["id"] for row in rows(out)] == [answer["id"] for answer in answers] == ids
