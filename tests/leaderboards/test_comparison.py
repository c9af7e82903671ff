import json
import shlex
import shutil

import pytest

from relshot.episodes import BenchError
from relshot.harness import Store
from relshot.leaderboards import compare, submit, submit_predictions
from relshot.leaderboards.runs import find_run


def test_a_large_gap_is_real_for_every_kind(cheat, question):
    good, bad = cheat(0.95, *question, name="good"), cheat(0.3, *question, name="bad")
    [found] = compare(bad, good)
    assert found.difference == pytest.approx(bad.value - good.value)
    assert found.ci[0] < found.difference < found.ci[1] < 0
    assert (found.a, found.b, found.n, found.real) == (bad.id, good.id, good.n, True)
    assert found.verdict.startswith("good is better than bad")
    assert found.moved[0].a < found.moved[0].b


def test_seeds_come_as_a_mean_a_list_or_with_commas(cheat):
    mean, other = cheat(0.7, seeds=[0, 1, 2]), cheat(0.71, seeds=[3, 4])
    ways = [mean, mean.members, ",".join(member[:8] for member in mean.members)]
    found = [compare(group, other)[0] for group in ways]
    assert [c.ci for c in found] == [pytest.approx(found[0].ci)] * 3
    assert (found[0].seeds, found[0].real) == ((3, 2), False)
    assert found[0].difference == pytest.approx(mean.value - other.value)
    assert "cannot be told apart" in found[0].verdict
    with pytest.raises(BenchError, match="differ in more than their seed"):
        compare([mean.members[0], other.members[0]], mean)


def test_folds_are_compared_fold_by_fold(cheat):
    a, b = (cheat(skill, "classify", settings={"data.folds": 3}) for skill in (0.9, 0.4))
    assert compare(a, b)[0].difference == pytest.approx(a.value - b.value)


def test_other_softwares_files_for_one_fold_are_all_pooled(cheat, write, tmp_path):
    fold, entries = {"data.folds": 2, "data.fold": 0}, []
    for skill in 0.9, 0.5:
        records = Store().predictions(ours := cheat(skill, "classify", settings=fold))
        labels = write("pred.txt", "".join(f"{r['id']}\t{r['predicted']}\n" for r in records))
        told = {"name": "theirs", "settings": fold, "board": tmp_path / "board"}
        entries.append(submit_predictions(labels, "classify", "demo", **told).entry)
    [found] = compare(entries, ours)
    assert found.seeds == (2, 1)
    assert found.difference == pytest.approx((entries[0].value - entries[1].value) / 2)


def test_third_run_changes_only_the_holm_p_value(cheat):
    first, second = cheat(0.9, name="first"), cheat(0.8, name="second")
    [expected] = compare(first, second)
    actual, *others = compare(first, second, cheat(0.5, episodes=3, name="short"))
    assert actual.model_dump(exclude={"p_holm"}) == expected.model_dump(exclude={"p_holm"})
    assert [comparison.n for comparison in (actual, *others)] == [1000, 3, 3]
    assert actual.p_holm == pytest.approx(3 * expected.p, abs=0)


@pytest.mark.parametrize("task", ["classify", "extract"])
def test_sampled_run_is_compared_on_its_sample(cheat, board, task):
    complete = cheat(1.0, task)
    sampled, larger = cheat(0.4, task, episodes=20), cheat(1.0, task, episodes=30)
    [added] = submit(sampled, board=board)
    assert complete.value == 100 > sampled.value
    for other in (complete, larger):
        [comparison] = compare(other, added.path)
        assert (comparison.n, comparison.difference) == (20, pytest.approx(100 - sampled.value))


@pytest.mark.parametrize("options", [{"episode_seed": 1}, {"task": "5w2s"}, {"split": "dev"}])
def test_runs_without_shared_items_get_the_command_that_mends_it(
    run_cli_untracked, home, write, options
):
    write(
        "mine.py",
        "from relshot.methods import Method\n"
        "class First(Method):\n"
        "    def predict(self, episodes): return 0 * episodes.support[:, :, 0]\n",
    )

    def run(*arguments):
        return json.loads(run_cli_untracked(*arguments, "--json").stdout)["id"]

    common = "run", "--method=mine.py:First", "--data=demo", "--episodes=20", "--task=5w1s"
    a = run(*common, *(f"--{key.replace('_', '-')}={value}" for key, value in options.items()))
    refused = run_cli_untracked("compare", a, run(*common, "--seed=4"))
    assert refused.returncode == 2
    assert "share no items" in refused.stderr
    mended = run(*shlex.split(refused.stderr.splitlines()[-1])[1:])
    assert compare(a, mended)[0].n == 20
    assert find_run(mended).result.seed == 4


def test_other_kinds_are_refused(cheat):
    with pytest.raises(BenchError, match="few-shot run, and the other a classification"):
        compare(cheat(), cheat(task="classify"))


def test_a_copied_folder_and_an_entry_serve_as_runs(cheat, bare_home, tmp_path):
    a, b = cheat(0.9), cheat(0.6)
    [expected], [added] = compare(a, b), submit(b)
    copy = shutil.copytree(Store().run_folder(a.id), tmp_path / "from-gpu")
    shutil.rmtree(bare_home / "runs")
    assert compare(copy, added.path) == compare(copy / "result.json", b.id[:6]) == [expected]
