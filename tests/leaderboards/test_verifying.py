"""An entry is verified only if its gold was checked against the data."""

import json

import pytest
from typer.testing import CliRunner

from relshot.cli import app
from relshot.episodes import BenchError
from relshot.episodes.sheets import SampledSheet
from relshot.episodes.tasks import TaskMaker, rebuild_split
from relshot.leaderboards import compare, export, leaderboard, submit, verify
from relshot.leaderboards.entry import Entry, read_entry

FORGERIES = {
    "gold only": lambda entry: None,
    "unknown setting": lambda entry: entry["arguments"]["settings"].update({"data.bogus": 1}),
    "missing data": lambda entry: entry["arguments"].update(data="missing.txt"),
    "missing training file": lambda entry: entry["arguments"].update(train_data="missing.txt"),
    "unknown task": lambda entry: entry.update(task="unknown"),
    "unofficial copy": lambda entry: (
        entry["notes"].append("unofficial copy"),
        entry["runs"][0]["sheet"].update(items="0" * 16),
    ),
}


def save_rescored(entry: Entry, path):
    """Save `entry` with the scores that its edited sheets give."""
    rescored = entry.rescored()
    claims = {key: getattr(rescored, key) for key in ("value", "ci", "n", "details", "fingerprint")}
    entry.model_copy(update=claims).checked().save(path)


def forge_gold(path, edit, forgery):
    edit(path, lambda entry: (sheet := entry["runs"][0]["sheet"]).update(gold=sheet["predicted"]))
    edit(path, FORGERIES[forgery])
    save_rescored(read_entry(path), path)
    assert read_entry(path).value == 100


def find_failed_paths(board):
    return [verdict.path for verdict in verify(board) if verdict.fault]


@pytest.mark.parametrize("forgery", FORGERIES)
def test_forged_gold_fails(cheat, board, edit, forgery):
    [added] = submit(cheat(0.5, "classify"), board=board)
    forge_gold(added.path, edit, forgery)
    assert find_failed_paths(board) == [added.path]


def test_command_marks_the_forged_row_and_exits_1(cheat, board, edit):
    runs = [cheat(skill, "classify", name=name) for name, skill in [("real", 0.9), ("fake", 0.5)]]
    _, forged = submit(*runs, board=board)
    command = ["leaderboard", "--board", str(board), "--verify", "--json"]
    assert CliRunner().invoke(app, command).exit_code == 0

    forge_gold(forged.path, edit, "missing data")
    outcome = CliRunner().invoke(app, command)
    rows = map(json.loads, outcome.stdout.splitlines())
    assert outcome.exit_code == 1
    assert [(row["name"], row["rank"], row["verified"], row["board"]) for row in rows] == [
        ("real", 1, True, "classify on demo: macro_f1"),
        ("fake", None, False, "classify on demo: macro_f1"),
    ]
    boards = leaderboard(board, verdicts=verify(board))
    for format in ("table", "md", "csv", "latex", "html"):
        assert "not verified" in export(boards, format)
        assert "not verified" in export(boards, format, paper=True)


def test_missing_or_changed_data_fails(cheat, groups, write, board):
    [added] = submit(cheat(data=write("mine.json", groups()), episodes=20), board=board)
    assert find_failed_paths(board) == []
    data_path = write("mine.json", groups(seed=1))
    assert find_failed_paths(board) == [added.path]
    data_path.unlink()
    [verdict] = verify(board)
    assert "mine.json" in verdict.fault


def test_few_shot_gold_is_checked_without_the_training_file(cheat, groups, write, board):
    train_path = write("train.json", groups())
    submit(cheat(train_data=str(train_path), episodes=20), board=board)
    train_path.unlink()
    assert [verdict.fault for verdict in verify(board)] == [None]


@pytest.mark.parametrize("task", ["classify", "extract"])
def test_samples_verify_and_are_unranked_on_the_complete_board(cheat, board, task):
    samples = [cheat(1.0, task, episodes=10, episode_seed=seed) for seed in (0, 1)]
    submit(cheat(0.5, task, episode_seed=2), *samples, board=board)
    assert find_failed_paths(board) == []
    [actual] = leaderboard(board)
    assert actual.ranks == [1, None, None]
    assert "seed" not in actual.title


def test_first_rows_entry_verifies_only_while_marked_as_shortened(cheat, board, edit):
    complete, short = submit(
        cheat(0.5, "classify"), cheat(1.0, "classify", episodes=10), board=board
    )
    [task] = TaskMaker()("classify", "demo")
    [run] = short.entry.runs
    assert isinstance(run.sheet, SampledSheet)
    split = rebuild_split(task, run.sheet.full_sheet.model_copy(update={"n": 10}))
    sheet = split.sheet([example.relation for example in split.examples])
    run = run.model_copy(update={"sheet": sheet, "fingerprint": split.fingerprint})
    fields = {"runs": [run], "notes": ["shortened: first 10 of 54"]}
    save_rescored(short.entry.model_copy(update=fields), short.path)

    assert find_failed_paths(board) == []
    assert [one.ranks for one in leaderboard(board)] == [[1, None]]
    with pytest.raises(BenchError) as error:
        compare(complete.path, short.path)
    assert str(error.value).splitlines()[-1] == short.entry.reproduce

    edit(short.path, lambda entry: entry.update(notes=[], arguments={"data": "demo"}))
    assert find_failed_paths(board) == [short.path]


def test_mean_of_selected_folds_is_unranked_and_fails(cheat, board):
    [added] = submit(cheat(0.7, "classify", settings={"data.folds": 3}), board=board)
    assert (find_failed_paths(board), leaderboard(board)[0].ranks) == ([], [1])
    save_rescored(added.entry.model_copy(update={"runs": added.entry.runs[:2]}), added.path)
    assert (find_failed_paths(board), leaderboard(board)[0].ranks) == ([added.path], [None])
