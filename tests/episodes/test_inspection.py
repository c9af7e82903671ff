"""`bench data check`."""

import json

import pytest

from relshot.episodes import check_data
from relshot.episodes.catalogue import DATASETS, DEMO

NAMED = ["text", "head", "tail", "relation"]


def table(rows):
    return "".join(f"{','.join(row)}\n" for row in rows)


def test_the_report_has_each_fault_with_its_place(write):
    train = [NAMED, *[["a b", "a", "b", "r"]] * 2, ["a b", "a", "b", "s"], ["c d", "c", "x", "r"]]
    write("set/train.csv", table([*train, ["e f", "e", "f", "NA"], ["g h", "g", "h", ""]]))
    report = check_data(write("set/test.tsv", "text\tlabel\n<e1>E</e1> <e2>f</e2>\tr").parent)
    assert (report.format, report.splits, report.null) == (
        "csv, tsv",
        {"train": 5, "test": 1},
        "NA",
    )
    assert (report.instances, report.relations, report.labels) == (6, 5, 3)
    assert [(fault.kind, fault.place) for fault in report.faults] == [
        ("unreadable", "train.csv, line 5"),
        ("duplicate", "train.csv, line 3"),
        ("conflict", "train.csv, line 4"),
        ("unlabelled", "train.csv, line 7"),
        ("overlap", "test.tsv, line 2"),
        ("small", "relation r"),
        ("small", "relation s"),
    ]


def test_the_command_reports_and_exits_2_on_what_a_run_would_refuse(bench, write):
    done = bench("data", "check", DATASETS["demo"].evaluated, "--json")
    shown = json.loads(done.stdout)
    assert [shown[key] for key in ("format", "instances", "relations", "labels")] == [
        "fewrel",
        110,
        110,
        11,
    ]
    assert shown["tasks"]["NwKs"] == "up to 11 ways and 9 shots"
    faulty = bench("data", "check", write("a.csv", table([NAMED, [*["a", "b"]], ["a b", *"abr"]])))
    assert (faulty.returncode, "unreadable: 1" in faulty.stdout) == (2, True)
    assert "a.csv, line 2" in faulty.stderr


def test_output_is_utf_8_whatever_the_locale(bench, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "位于" in bench("data", "check", DEMO / "extract_zh_train.json", "--json").stdout


COUNTS = {
    "fewrel/val_wiki.json": ("fewrel", 11_200, 16),
    "fewrel/val_pubmed.json": ("fewrel", 1000, 10),
    "fewrel/val_semeval.json": ("fewrel", 8851, 17),
    "fewrel/train_wiki.json": ("fewrel", 44_800, 64),
    "fewrel/pubmed_unsupervised.json": ("fewrel", 2500, 0),
    "semeval2010/SemEval2010_task8_training/TRAIN_FILE.TXT": ("semeval", 8000, 19),
    "semeval2010/SemEval2010_task8_testing/TEST_FILE.txt": ("semeval", 2717, 0),
    "semeval2010/SemEval2010_task8_testing_keys/TEST_FILE_CLEAN.TXT": ("semeval", 2717, 0),
    "semeval2010/SemEval2010_task8_testing_keys/TEST_FILE_FULL.TXT": ("semeval", 2717, 19),
    "conll04": ("spert", 922 + 231 + 288, 5),
    "scierc": ("spert", 1861 + 275 + 551, 7),
    "ade/ade_full.json": ("spert", 4272, 1),
    "webnlg": ("triples", 5019 + 500 + 703, 216),
    "webnlg-star": ("triples", 5019 + 500 + 703, 171),
    "green-patent-zh": ("spert", 3144 + 393 + 398, 4),
    "green-patent-zh/SpERT_result/predictions_test_epoch_0.json": ("spert", 398, 4),
    "samples/opennre-semeval/val.txt": ("opennre", 1493, 19),
    "samples/doccano/medkit/relation_extraction.jsonl": ("doccano", 1, 1),
    "samples/doccano/medkit/relation_extraction_wrong_character.jsonl": ("doccano", 1, 1),
    "samples/doccano/official-export/example.jsonl": ("doccano", 1, 2),
    "samples/doccano/official-import/example.jsonl": ("doccano", 1, 2),
}


@pytest.mark.parametrize("name", COUNTS)
def test_the_public_files_have_their_known_counts(extraction_data, name):
    report = check_data(extraction_data / name)
    assert (report.format, report.instances, report.labels, report.refused) == (*COUNTS[name], [])
