"""The count of test texts in training, and the transductive mark, go wherever the score goes."""

import json

import pytest
from rich.console import Console

from relshot.harness import Store
from relshot.leaderboards import (
    compare,
    export,
    leaderboard,
    read_result,
    report,
    submit,
    submit_predictions,
    verify,
)
from relshot.leaderboards.tables import comparison_report, results_table

SHARED_NOTE = "38 evaluated texts are also in the training data"


def render_text(renderable):
    console = Console(width=300, record=True)
    console.print(renderable)
    return console.export_text()


def get_result_path(run_id):
    return Store().run_folder(run_id) / "result.json"


def add_shared_count(result):
    result["details"]["shared_sentences"] = 38


@pytest.mark.parametrize(
    ("stored_notes", "expected_note"),
    [([], SHARED_NOTE), ([SHARED_NOTE], SHARED_NOTE), (["transductive: x"], "transductive: x")],
)
def test_note_appears_once_in_every_output(cheat, board, edit, stored_notes, expected_note):
    run_id, other = cheat(task="classify", name="noted").id, cheat(0.5, "classify")
    edit(get_result_path(run_id), add_shared_count)
    edit(get_result_path(run_id), lambda result: result.update(notes=stored_notes))
    result = read_result(get_result_path(run_id))
    added, _ = submit(run_id, other, board=board)
    boards, comparisons = leaderboard(board), compare(run_id, other)
    outputs = {
        "terminal": render_text(results_table([result])),
        "result JSON": result.model_dump_json(),
        "entry": added.path.read_text(),
        "board JSON": json.dumps(boards[0].as_json()),
        "compare": render_text(comparison_report(comparisons)),
        "compare JSON": comparisons[0].model_dump_json(),
    }
    if not stored_notes:  # Drawing a report is slow, and it reads the same list of notes.
        outputs["report"] = report(run_id, out=board / "report.html").read_text()
    for format in ("table", "md", "csv", "latex", "html"):
        outputs[format] = export(boards, format)
        outputs[f"paper {format}"] = export(boards, format, paper=True)
    counts = {name: text.count(expected_note) for name, text in outputs.items()}
    assert counts == dict.fromkeys(outputs, 1)
    assert [verdict.fault for verdict in verify(board)] == [None, None]


@pytest.mark.parametrize("task", ["classify", "5w1s"])
def test_stored_mean_and_entry_take_the_count_from_their_runs(cheat, board, edit, task):
    mean = cheat(task=task, seeds=[0, 1])
    [added] = submit(mean, board=board)
    for member in mean.members:
        edit(get_result_path(member), add_shared_count)
    assert read_result(get_result_path(mean.id)).notes.count(SHARED_NOTE) == 1
    assert leaderboard(board)[0].entries[0].notes.count(SHARED_NOTE) == 1

    [resubmitted] = submit(mean.id, board=board)
    assert list(board.iterdir()) == [resubmitted.path] != [added.path]
    assert resubmitted.path.read_text().count(SHARED_NOTE) == 1


def test_notes_do_not_split_the_seeds_of_a_variant(cheat, board, edit):
    runs = [cheat(task="classify", seeds=[seed]).id for seed in (0, 1)]
    edit(get_result_path(runs[1]), add_shared_count)
    submit(*runs, board=board)
    _, row = export(leaderboard(board), "csv", paper=True).splitlines()
    assert "±" in row
    assert SHARED_NOTE in row


def test_external_predictions_count_the_shared_texts(marked, write, board):
    labels = ["a", "b"] * 19
    paths = {name: write(f"{name}.txt", marked(labels)) for name in ("train", "test")}
    paths["train"].write_text(marked(labels) + marked(labels, prefix="other"))
    answers = write("answers.txt", "".join(f"{i}\t{x}\n" for i, x in enumerate(labels, 1)))
    options = {"name": "external", "train_data": str(paths["train"]), "board": board}
    added = submit_predictions(answers, "classify", str(paths["test"]), **options)
    assert sum("also in the training data" in note for note in added.entry.notes) == 1


def test_shipped_entries_of_overlapping_benchmarks_have_the_count():
    boards = leaderboard(tasks=["semeval", "conll04"])
    counts = {
        (entry.task, entry.arguments.protocol, entry.notes[-1].split()[0])
        for one in boards
        for entry in one.entries
    }
    assert counts == {("semeval", None, "17"), ("conll04", None, "21"), ("conll04", "paper", "23")}
