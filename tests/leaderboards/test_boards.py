"""Boards, and the formats that they are written in."""

import csv
import io
import json
import shutil
import statistics
import subprocess

import pytest
from markdown_it import MarkdownIt

from relshot.episodes import BenchError
from relshot.leaderboards import export, leaderboard, submit, submit_predictions
from relshot.leaderboards.published import published_beside

NAMES = ["=1+1", "<script>", "a_b&c", r"\input{x}%$#~^", "[x](y) *b* `c` |", "@a\n\x1b[2Jb"]
PLAIN = [*NAMES[:-1], "@a  [2Jb"]


@pytest.fixture
def hostile(cheat, board):
    submit(*(cheat(0.9 - 0.1 * i, name=name) for i, name in enumerate(NAMES)), board=board)
    return leaderboard(board)


def test_other_items_or_metrics_are_never_ranked_together(cheat, groups, write, board):
    runs = [cheat(), cheat(episodes=50), cheat(episode_seed=1), cheat(task="5w2s")]
    runs += [cheat(split="dev"), cheat(task="extract")]
    runs += [cheat(task="extract", settings={"data.metric": "relation_f1_boundaries"})]
    submit(*runs, board=board)
    for seed in (0, 1):  # One name, and other content.
        submit(cheat(data=write("mine.json", groups(seed=seed))), board=board)
    boards = leaderboard(board)
    assert sorted(len(one.entries) for one in boards) == [1] * 7 + [2]
    assert len({one.title for one in boards}) == 8
    assert [one.title for one in leaderboard(board, ["5W2S"])] == ["5w2s on demo: accuracy"]


def test_a_fold_alone_is_not_shown_as_the_whole_task(cheat, board):
    folds = [
        cheat(task="classify", split="dev", settings={"data.folds": 2} | one)
        for one in ({}, {"data.fold": 0}, {"data.fold": 1})
    ]
    submit(*folds, board=board)
    titles = {one.title for one in leaderboard(board)}
    assert titles == {
        f"classify on demo, dev{part}: macro_f1" for part in ("", ", fold 0", ", fold 1")
    }
    whole, alone = (
        r.model_copy(update={"task": "ade", "settings": r.settings | {"split": "test"}})
        for r in folds[:2]
    )
    assert published_beside(whole) and not published_beside(alone)


def test_published_figures_stand_apart_with_their_source(cheat, bench, real_data, board):
    submit(cheat(data="fewrel2"), board=board)
    shown = bench("leaderboard", "--board", board, "--json").stdout.splitlines()
    ours, *published = map(json.loads, shown)
    assert ours["fingerprint"] and ours["rank"] == 1
    assert {row["fingerprint"] for row in published} == {None}
    assert all(row["source"] and row["split"] and "rank" not in row for row in published)
    assert 70.70 in [row["value"] for row in published]
    assert "Published, not measured here" in export(leaderboard(board))


def test_every_figure_of_the_source_table_is_shipped(real_data):
    source = real_data.parents[1] / "published.csv"
    if not source.exists():
        pytest.skip("needs published.csv beside the data")
    rows = csv.DictReader(source.read_text(encoding="utf-8").splitlines())
    shipped = sorted(figure.value for one in leaderboard() for figure in one.published)
    assert set(shipped) == {float(row["value"]) for row in rows}


def test_the_papers_table_has_seeds_and_marks(cheat, board):
    for task in ("5w1s", "5w2s"):
        seeds = [cheat(0.9, task, seeds=[seed], name="ours") for seed in range(3)]
        submit(*seeds, cheat(0.5, task, name="weak"), board=board)
    submit(cheat(0.89, "5w2s", name="close"), board=board)
    text = export(leaderboard(board), "csv", paper=True)
    rows = {row["method"]: row for row in csv.DictReader(io.StringIO(text))}
    values = [result.value for result in seeds]
    expected = f"{statistics.mean(values):.2f} ± {statistics.stdev(values):.2f}"
    assert rows["ours"]["5w2s on demo"] == expected
    assert [rows[name]["5w2s on demo"][-1] == "*" for name in ("weak", "close")] == [True, False]
    assert rows["close"]["5w1s on demo"] == "–"
    assert "*" in export(leaderboard(board), "csv", paper=True, baseline="weak").split("ours")[1]
    with pytest.raises(BenchError, match="Did you mean weak"):
        export(leaderboard(board), paper=True, baseline="waek")


@pytest.mark.parametrize("paper", [False, True])
def test_names_stay_text_in_a_terminal_markdown_and_csv(hostile, paper):
    text = export(hostile, "table", paper=paper)
    assert all(name in text for name in PLAIN)

    parsed = MarkdownIt("commonmark").enable("table").parse(export(hostile, "md", paper=paper))
    cells = [[(c.type, c.content) for c in token.children or ()] for token in parsed]
    assert all([("text", name)] in cells for name in PLAIN)

    rows = csv.DictReader(io.StringIO(export(hostile, "csv", paper=paper)))
    names = {row["method" if paper else "name"] for row in rows}
    assert names == {f"'{name}" if name[0] in "=@" else name for name in PLAIN}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and pdftotext")
@pytest.mark.parametrize("paper", [False, True])
def test_latex_compiles_and_names_stay_text(hostile, cheat, board, write, tmp_path, paper):
    submit(cheat(episodes=3, name="short"), board=board)
    boards = leaderboard(board) + leaderboard(tasks=["5w1s"])
    write("table.tex", export(boards, "latex", paper=paper))
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{lmodern,booktabs}"
    write("main.tex", preamble + r"\begin{document}\input{table}\end{document}")
    command = ["pdflatex", "-halt-on-error", "-no-shell-escape", "main.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout
    assert "Overfull \\hbox" not in done.stdout
    text = subprocess.check_output(["pdftotext", "main.pdf", "-"], cwd=tmp_path, text=True)
    assert [name for name in NAMES[:4] if name not in text] == []


@pytest.mark.parametrize("paper", [False, True])
def test_the_page_sorts_and_names_stay_text(hostile, browse, write, paper):
    page = browse(write("board.html", export(hostile, "html", paper=paper)))
    names = page.locator(f"tbody td:nth-child({1 if paper else 2})")
    assert sorted(names.all_text_contents()) == sorted(NAMES)
    assert page.locator("script").count() == 1
    heading = page.get_by_role("button", name="5w1s on demo" if paper else "accuracy")
    heading.click()
    assert names.all_text_contents() == NAMES[::-1]
    heading.click()
    assert names.all_text_contents() == NAMES


def test_the_command_imports_no_torch(hostile, bench, board, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = bench("leaderboard", "--board", board)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "a_b&c" in done.stdout
    assert "pandas" in imported
    assert not imported & {"torch", "mlflow", "matplotlib"}


def test_other_files_are_ignored_and_a_corrupt_entry_is_named(board, write):
    write("board/renovate.json", {"hello": 1})
    assert leaderboard(board) == []
    with pytest.raises(BenchError, match="Did you mean demo"):
        leaderboard(board, data=["dmeo"])
    write("board/x_01234567_89abcdef.json", "{")
    with pytest.warns(UserWarning, match=r"89abcdef\.json"):
        assert leaderboard(board) == []


def paper_rows(board):
    text = export(leaderboard(board), "csv", paper=True)
    return [list(row.values()) for row in csv.DictReader(io.StringIO(text))]


def test_only_seeds_of_one_experiment_are_pooled(cheat, board):
    plain = [cheat(task="classify", seeds=[seed]) for seed in (0, 1)]
    submit(*plain, cheat(task="classify", seeds=[2], settings={"data.dev_share": 0.5}), board=board)
    assert sorted("±" in row[1] for row in paper_rows(board)) == [False, True]


def test_no_seed_and_no_file_of_other_software_is_dropped(cheat, write, board):
    runs = [cheat(seeds=[0]), cheat(seeds=[1]), cheat(seeds=[0], episodes=1200)]
    submit(*runs, board=board)
    for position in (0, 1):
        predictions = write("p.json", [position] * 1000)
        submit_predictions(predictions, "5w1s", "demo", name="x", board=board)
    theirs, ours = paper_rows(board)
    assert ours[1].startswith(f"{(runs[1].value + runs[2].value) / 2:.2f} ±")
    assert "±" in theirs[1]
    assert "by other software" in theirs[2]


def test_one_file_under_two_paths_has_one_board(cheat, groups, write, board):
    submit(*(cheat(data=write(name, groups())) for name in ("a.json", "b/c.json")), board=board)
    assert [len(one.entries) for one in leaderboard(board)] == [2]
