"""Short and corrupt entries are unranked, and no entry changes how two others compare."""

import csv
import io
import warnings
from itertools import combinations

import numpy as np
import pytest

from relshot.episodes import FewShotTask
from relshot.leaderboards import compare, export, leaderboard, submit, submit_predictions, verify


@pytest.fixture
def submit_answers(board, write):
    """Submits an entry that is wrong on exactly the episodes in `wrong`."""
    gold = FewShotTask("5w1s", "demo").reported(2000).sample.answers

    def call(name, wrong, episode_count=2000):
        is_wrong = np.isin(np.arange(episode_count), wrong)
        answers = (gold[:episode_count] + is_wrong) % 5
        path = write("answers.json", answers.tolist())
        return submit_predictions(path, "5w1s", "demo", name=name, board=board)

    return call


def read_paper_rows(board, **options):
    text = export(leaderboard(board), "csv", paper=True, **options)
    return {row["method"]: row["5w1s on demo"] for row in csv.DictReader(io.StringIO(text))}


def read_pair_outcomes(board):
    """For each ranked pair of names: the sign of their rank difference, and whether they tie."""
    rows = sorted(leaderboard(board)[0].as_json(), key=lambda row: row["name"])
    return {
        (a["name"], b["name"]): (np.sign(a["rank"] - b["rank"]), b["id"] in a["tied_with"])
        for a, b in combinations([row for row in rows if row["rank"]], 2)
    }


def test_ranks_follow_scores_and_ties_follow_the_paired_test(submit_answers, board):
    error_counts = {"a": 100, "b": 103, "c": 106, "d": 106, "e": 400}
    paths = {name: submit_answers(name, range(n)).path for name, n in error_counts.items()}
    [actual] = leaderboard(board)
    assert actual.ranks == [1, 2, 3, 3, 5]
    # McNemar's test: 3 discordant episodes give p = 0.083, and 6 give p = 0.014.
    assert [row.tied_with for row in actual.rows] == [(1,), (0, 2, 3), (1, 3), (1, 2), ()]
    for (a, b), (_, is_tied) in read_pair_outcomes(board).items():
        assert is_tied != compare(paths[a], paths[b])[0].real
    assert "1, 3" in export([actual], "md")


def test_added_entries_change_no_pair(submit_answers, board):
    for name, error_count in {"a": 100, "b": 103, "c": 106}.items():
        submit_answers(name, range(error_count))
    expected_pairs, expected_cells = read_pair_outcomes(board), read_paper_rows(board, baseline="a")
    assert expected_cells == {"a": "95.00", "b": "94.85", "c": "94.70*"}

    submit_answers("best", range(98))
    submit_answers("fewer episodes", range(0, 1000, 20), episode_count=1000)
    for index in range(6):  # A correction for this many tests would remove c's mark.
        submit_answers(f"similar {index}", range(101))
    assert expected_pairs.items() <= read_pair_outcomes(board).items()
    assert expected_cells.items() <= read_paper_rows(board, baseline="a").items()


@pytest.mark.parametrize("name", ["smoke", "good"])
@pytest.mark.parametrize("episode_count", [3, 999])
def test_short_entry_is_listed_unranked(submit_answers, board, name, episode_count):
    submit_answers("good", range(100), episode_count=1000)
    submit_answers("weak", range(800))
    submit_answers(name, [], episode_count)
    boards = leaderboard(board)
    assert [one.ranks for one in boards] == [[1, 2, None]]
    row_name = "good (unranked)" if name == "good" else name
    expected = {"weak": "60.00*", "good": "90.00", row_name: "100.00†"}
    assert read_paper_rows(board) == read_paper_rows(board, baseline="good") == expected
    assert r"\textbf{90.00}" in export(boards, "latex", paper=True)
    rows = csv.DictReader(io.StringIO(export(boards, "csv")))
    assert [row["rank"] for row in rows] == ["1", "2", ""]


def test_board_of_short_entries_still_shows_scores(submit_answers, board):
    submit_answers("a", range(30), episode_count=300)
    submit_answers("b", range(60), episode_count=300)
    assert read_paper_rows(board) == {"a": "90.00†", "b": "80.00†"}
    assert r"\textbf" not in export(leaderboard(board), "latex", paper=True)
    assert "80.00" in export(leaderboard(board))


CORRUPTIONS = {
    "missing field": lambda entry: entry.pop("runs"),
    "later format": lambda entry: entry.update(format=2),
    "edited value": lambda entry: entry.update(value=100.0),
    "NaN value": lambda entry: entry.update(value=float("nan")),
    "truncated predictions": lambda entry: entry["runs"][0]["sheet"].update(predicted="012"),
    "invalid duplicates": lambda entry: entry["runs"][0]["sheet"].update(twins="999999 x"),
    "invalid fold count": lambda entry: entry.update(
        kind="classification", settings={"data.folds": [1]}
    ),
    "wrong field types": lambda entry: entry.update(
        value=1.0, created="2020-01-01T00:00:00", details={"entity_f1": "x"}
    ),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_entry_does_not_hide_the_others(submit_answers, board, edit, corruption):
    submit_answers("good", range(200))
    submit_answers("weak", range(800))
    corrupt_path = submit_answers("corrupt", range(500)).path
    edit(corrupt_path, CORRUPTIONS[corruption])
    with warnings.catch_warnings(record=True, action="always") as caught:
        [actual] = leaderboard(board)
        assert {"weak": "60.00*", "good": "90.00"}.items() <= read_paper_rows(board).items()
    is_skipped = any(corrupt_path.name in str(warning.message) for warning in caught)
    assert actual.ranks == ([1, 2] if is_skipped else [1, 2, None])
    assert "90.00" in export([actual])
    assert [verdict.path for verdict in verify(board) if verdict.fault] == [corrupt_path]


def test_corrupt_file_blocks_neither_lookup_nor_submission(submit_answers, cheat, bare_home):
    added, intact = submit(cheat(0.7), cheat(0.8))
    external = submit_answers("external", range(100))
    external.entry.save(bare_home / "board" / external.path.name)
    added.path.write_text("{")
    with pytest.warns(UserWarning, match=added.path.name):
        assert compare(external.entry.id, intact.path)[0].n == 1000
    assert submit(added.entry.id) == [added]
