"""`data.fields` cannot pass the gold to a method."""

import pytest

from relshot.episodes import BenchError, FewShotTask
from relshot.episodes.task import every_input
from relshot.episodes.tasks import TaskMaker


def make_rows(label_key, **extra_fields):
    return [
        {"text": f"Jar {i} has a lid.", "head": "Jar", "tail": "lid", label_key: "ab"[i % 2]}
        | extra_fields
        for i in range(30)
    ]


def format_table(rows):
    return "\n".join(map(",".join, [rows[0], *(row.values() for row in rows)]))


def make_opennre_records(**extra_fields):
    entities = {"h": {"pos": [0, 1]}, "t": {"pos": [1, 2]}}
    return [
        {"token": [f"jar{i}", "lid"], "relation": "ab"[i % 2], **entities, **extra_fields}
        for i in range(30)
    ]


def read_extra(name, path, field):
    [task] = TaskMaker(settings={"data.fields": [field]})(name, str(path))
    return every_input(task.reported(99))[0].extra


@pytest.mark.parametrize("key", ["predicate", "关系", "Relation Type", "REL", "category"])
def test_label_column_is_rejected_under_any_name(write, key):
    paths = [write("rows.csv", format_table(make_rows(key)))]
    if key != "category":  # Only a table's header falls back on this name.
        paths.append(write("rows.json", make_rows(key)))
    for path in paths:
        for name in ("classify", "extract"):
            with pytest.raises(BenchError, match="holds the gold"):
                read_extra(name, path, key)
        with pytest.raises(BenchError, match="holds the gold"):
            FewShotTask("2w1s", str(path), settings={"data.fields": [key]})


def test_padded_label_key_is_rejected(write):
    records = [{"text": f"a b {i}", " SPO_list ": [["a", "r", "b"]]} for i in range(30)]
    with pytest.raises(BenchError, match="holds the gold"):
        read_extra("extract", write("triples.json", records), " SPO_list ")


def test_alias_that_was_not_read_as_label_is_allowed(write):
    table = write("rows.csv", format_table(make_rows("relation", category="news")))
    assert read_extra("classify", table, "category") == {"category": "news"}
    records = write("records.json", make_opennre_records(predicate="has"))
    assert read_extra("classify", records, "predicate") == {"predicate": "has"}


def test_entity_fields_are_gold_only_in_extraction(write):
    marked = [{"sentence": f"<e1>Jar</e1> {i} <e2>lid</e2>", "rel": "ab"[i % 2]} for i in range(30)]
    for path, field in (
        (write("rows.csv", format_table(make_rows("relation"))), "head"),
        (write("marked.csv", format_table(marked)), "sentence"),
        (write("records.json", make_opennre_records()), "t"),
    ):
        assert list(read_extra("classify", path, field)) == [field]
        with pytest.raises(BenchError, match="holds the gold"):
            read_extra("extract", path, field)
