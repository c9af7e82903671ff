"""Submitting, and verifying what was submitted."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from relshot.episodes import BenchError, export_episodes, score
from relshot.episodes.catalogue import DEMO
from relshot.harness import Store
from relshot.leaderboards import compare, leaderboard, report, submit, submit_predictions, verify
from relshot.leaderboards.entry import SHIPPED, entry_files, read_entry
from relshot.leaderboards.runs import find_run

STORED = Path(__file__).with_name("board_format_1")


def faults(board):
    return [verdict.fault for verdict in verify(board) if verdict.fault]


def test_an_entry_is_small_holds_no_text_and_verifies(cheat, question, board):
    result = cheat(0.7, *question, seeds=[0, 1])
    [(entry, path, new)] = submit(result, board=board)
    assert (entry.value, entry.ci, entry.seeds, new) == (result.value, result.ci, [0, 1], True)
    assert re.search(r"--method \S+:Cheat .* --seeds 0,1 --set skill=0.7", entry.reproduce)
    assert read_entry(path) == entry
    assert path.stat().st_size < 12_000
    [verdict] = verify(board)
    assert verdict.fault is None
    sheets = " ".join(sheet.model_dump_json(exclude={"labels"}) for sheet in entry.sheets)
    for record in Store().predictions(find_run(result.members[0]).result):
        words = record.get("tokens") or [e["text"] for e in record.get("entities", ())]
        assert not {word for word in words if word[4:]} & set(re.findall(r"\w+", sheets))


def test_submissions_never_share_a_file_and_a_repeat_adds_none(cheat, board):
    first, second = submit(cheat(0.7), cheat(0.8), board=board)
    assert first.path != second.path
    assert submit(first.entry.id[:8], board=board) == [first._replace(new=False)]
    submit(cheat(0.7, name="renamed"), board=board)
    assert sorted(entry.name for entry in leaderboard(board)[0].entries) == ["Cheat", "renamed"]


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        (lambda e: e.update(value=e["value"] + 0.01), "its value is"),
        (lambda e: e.update(ci=[e["value"], e["ci"][1]]), "its ci is"),
        (lambda e: e.update(n=10_000), "its n is"),
        (lambda e: e["details"].update(entity_f1=99.0), "entity_f1"),
        (lambda e: e.update(fingerprint="0"), "its fingerprint is"),
        (lambda e: e["runs"].append(e["runs"][0]), "its "),
        (lambda e: e["runs"][0]["sheet"].update(n=7), "its "),
        (lambda e: e.update(format=2), "has format 2"),
    ],
)
def test_an_edited_entry_fails(cheat, question, board, edit, how, cause):
    [added] = submit(cheat(0.7, *question), board=board)
    edit(added.path, how)
    [fault] = faults(board)
    assert cause in fault or "later one" in fault


def test_an_entry_cannot_move_to_a_harder_board(cheat, board, edit):
    [added] = submit(cheat(task="2w5s"), board=board)
    edit(added.path, lambda e: e.update(task="10w1s"))
    assert "are not those of 10w1s" in faults(board)[0]


def test_a_run_with_an_edited_score_is_not_submitted_nor_are_the_others(cheat, board, edit):
    good, bad = cheat(0.7), cheat(0.6)
    edit(Store().run_folder(bad.id) / "result.json", lambda r: r.update(value=99))
    with pytest.raises(BenchError, match="cannot be submitted: its value is 99"):
        submit(good, bad.id, board=board)
    assert not board.exists()


def test_other_softwares_episodes_join_our_board(cheat, write, board, tmp_path):
    files = {"gold": tmp_path / "gold.json", "episodes": tmp_path / "in.json"}
    export_episodes("5w1s", "demo", out=files["episodes"], answers=files["gold"], episodes=100)
    pred = write("pred.json", json.loads(files["gold"].read_text())[:60] + [0] * 40)
    theirs = submit_predictions(pred, "5w1s", "demo", name="theirs", board=board)
    scored = score("5w1s", pred=pred, **files)
    assert (theirs.entry.value, theirs.entry.ci) == (scored.value, pytest.approx(scored.ci))
    told = {"name": "theirs", "extra_information": ["names"], "board": board}
    theirs = submit_predictions(pred, "5w1s", "demo", **told)
    assert (theirs.new, entry_files([board])) == (True, [theirs.path])
    submit(ours := cheat(), board=board)
    assert [len(one.entries) for one in leaderboard(board)] == [2]
    assert compare(ours, theirs.path)[0].n == 100
    assert not faults(board)


def test_other_softwares_labels_and_triples(cheat, write, board):
    records = Store().predictions(ours := cheat(0.6, "classify"))
    labels = write("pred.txt", "".join(f"{r['id']}\t{r['predicted']}\n" for r in records[::-1]))
    entry = submit_predictions(labels, "classify", "demo", name="x", board=board).entry
    assert (entry.value, entry.ci, entry.fingerprint) == (ours.value, ours.ci, ours.fingerprint)

    texts = json.loads((DEMO / "extract_zh_test.json").read_text(encoding="utf-8"))
    reordered, short = write("all.json", texts[::-1]), write("some.json", texts[1:])
    added = submit_predictions(reordered, "extract", "demo-zh", name="y", board=board)
    assert added.entry.value == 100
    with pytest.raises(BenchError, match="Give one for each of the 40"):
        submit_predictions(short, "extract", "demo-zh", name="z", board=board)
    assert not faults(board)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_written_files_follow_the_umask(cheat, board):
    result = cheat(task="classify")
    previous_umask = os.umask(0o002)
    try:
        paths = [submit(result, board=board)[0].path, report(result, out=board / "report.html")]
    finally:
        os.umask(previous_umask)
    assert [path.stat().st_mode & 0o777 for path in [board, *paths]] == [0o775, 0o664, 0o664]


def test_stored_entries_open_whole_and_keep_their_scores(board):
    assert {read_entry(path).kind for path in entry_files([STORED])} == {
        "few-shot",
        "classification",
        "extraction",
    }
    for path in entry_files([STORED]):
        again = read_entry(path).model_dump(mode="json")
        assert all(again[key] == value for key, value in json.loads(path.read_text()).items())
    assert not faults(shutil.copytree(STORED, board))


def test_the_figures_page_has_every_shipped_score():
    page = (Path(__file__).parents[2] / "docs" / "figures.md").read_text(encoding="utf-8")
    entries = map(read_entry, entry_files([SHIPPED]))
    figures = [f"{e.value:.1f} ({e.ci[0]:.1f}–{e.ci[1]:.1f})" for e in entries]
    assert figures
    assert [figure for figure in figures if figure not in page] == []


def test_the_shipped_entries_verify(real_data):
    verdicts = verify(SHIPPED)
    assert verdicts
    assert [verdict for verdict in verdicts if verdict.fault] == []
