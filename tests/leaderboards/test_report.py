"""The report, in a real browser."""

import json

import pytest

from relshot.episodes import BenchError
from relshot.episodes.catalogue import DEMO
from relshot.harness import Store, run
from relshot.leaderboards import report


def test_every_kind_shows_its_scores_confusion_and_errors(cheat, question, browse, tmp_path):
    result = cheat(0.6, *question, name="<script>$a_b$")
    page = browse(report(result, cheat(0.8, *question, seeds=[0, 1]), out=tmp_path / "r.html"))
    assert f"{result.value:.2f}" in page.locator(".sortable td").all_text_contents()
    assert page.locator("svg text", has_text="<script>$a_b$").count() == 1
    assert page.locator("script").count() == 1
    assert page.locator(".case .head").first.is_visible()
    assert page.locator(".case .tail").first.is_visible()
    if result.kind != "extraction":
        cells = page.locator(".confusion").first.locator("td").all_text_contents()
        assert sum(int(cell or 0) for cell in cells) == result.n
        assert page.get_by_role("heading", name="Segment lengths").is_visible()


def test_chinese_is_text_in_the_plots_too(cheat, browse, tmp_path):
    result = cheat(0.5, "extract", "demo-zh", name="最近对寻址")
    page = browse(report(result, out=tmp_path / "r.html"))
    assert page.locator("svg text", has_text="最近对寻址").is_visible()
    records = json.loads((DEMO / "extract_zh_test.json").read_text(encoding="utf-8"))
    heads = {head for record in records for head, _, _ in record["triple_list"]}
    marked = set(page.locator(".case .head").all_text_contents())
    assert marked and marked <= heads


@pytest.mark.parametrize(("method", "task"), [("pamn", "5w1s"), ("bilstm-att", "classify")])
def test_training_curves_and_attention(home, encoders, browse, tmp_path, method, task):
    options = {"encoder": encoders["bert"], "episodes": 40, "settings": {"train.steps": 3}}
    [result] = run(method, task, "demo", quiet=True, **options)
    page = browse(report(result, out=tmp_path / "r.html"))
    assert page.locator("svg text", has_text="train loss").is_visible()
    shades = page.locator(".token").evaluate_all(
        "tokens => tokens.map(token => getComputedStyle(token).backgroundColor)"
    )
    assert len(set(shades)) > 3
    records = Store().predictions(result)
    sentences = [pair["query"] for r in records for pair in r.get("pairs", ())] or records
    for sentence in sentences:
        assert len(sentence["attention"]) == len(sentence["tokens"])
        assert sum(sentence["attention"]) == pytest.approx(1, abs=1e-3)


def test_it_overwrites_no_other_kind_of_file(cheat):
    result = cheat()
    with pytest.raises(BenchError, match=r"must end in \.html"):
        report(result, out=Store().run_folder(result.id) / "result.json")
