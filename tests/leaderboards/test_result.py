import json
from pathlib import Path

import pytest
from rich.console import Console

from relshot.episodes import BenchError
from relshot.harness.models import Card
from relshot.leaderboards import nearest_published, read_result
from relshot.leaderboards.arguments import Arguments
from relshot.leaderboards.tables import results_table

STORED = Path(__file__).with_name("result_format_1.json")


def changed(**fields):
    return read_result(STORED).model_copy(update=fields)


def test_a_stored_result_opens_whole(tmp_path):
    read_result(str(STORED)).save(tmp_path / "again.json")
    again, stored = (json.loads(path.read_text()) for path in (tmp_path / "again.json", STORED))
    assert {key: again[key] for key in stored} == stored


def test_a_stored_model_card_opens_whole():
    stored = json.loads(STORED.with_name("card_format_1.json").read_text())
    assert Card.model_validate(stored).model_dump(mode="json") == stored


def test_a_later_format_is_refused(write):
    path = write("later.json", json.loads(STORED.read_text()) | {"format": 2})
    with pytest.raises(BenchError, match="has format 2"):
        read_result(path)


@pytest.mark.parametrize(
    ("method", "data", "expected"),
    [
        ("pamn", "fewrel2", ("PAMN", 90.40, "hidden test")),
        ("bert-pair", "fewrel1", ("BERT-PAIR", 89.48, "validation")),
        ("proto", "fewrel1", ("Proto-BERT", 89.60, "hidden test")),
        ("mine.py:Mine", "fewrel2", ("BERT-PAIR", 80.59, "validation")),
    ],
)
def test_the_nearest_published_figure(method, data, expected):
    figure = nearest_published(changed(method=method, data=data, task="5w5s"))
    assert (figure.method, figure.value, figure.split) == expected


def test_semeval_has_a_figure_for_each_classifier():
    task = {"kind": "classification", "task": "semeval", "data": "semeval"}
    task |= {"metric": "macro_f1", "notes": []}
    settings = {"split": "test", "data.test_share": 0.2}
    for method, value in {"swan": 89.3, "r-bert": 89.25, "bilstm-att": 84.0}.items():
        assert nearest_published(changed(method=method, settings=settings, **task)).value == value


@pytest.mark.parametrize(
    ("method", "data", "extra_information", "expected"),
    [
        ("anchor", "fewrel1", ["relation descriptions"], ("SimpleFSRE", 91.29)),
        ("proto", "fewrel1", ["relation descriptions"], ("SimpleFSRE", 91.29)),
        ("anchor", "fewrel1", [], ("BERT-PAIR", 85.66)),
        ("anchor", "fewrel2", ["relation descriptions"], None),
        ("mine.py:Mine", "fewrel2", ["unlabelled text"], ("Proto-ADV(CNN)", 48.73)),
        ("proto-adv", "fewrel1", ["unlabelled text"], None),
        ("proto", "fewrel1", ["the fields types"], None),
    ],
)
def test_published_figure_has_the_same_extra_information(method, data, extra_information, expected):
    fields = {"method": method, "data": data, "extra_information": extra_information}
    figure = nearest_published(changed(task="5w1s", **fields))
    assert (figure and (figure.method, figure.value)) == expected


@pytest.mark.parametrize(
    ("task", "fields"),
    [
        ("5w1s", {"notes": ["transductive"]}),
        ("5w1s", {"settings": {"split": "test", "data.mask": "entities"}}),
        ("5w1s", {"arguments": Arguments(train_data="mine.json")}),
        ("5w1s", {"arguments": Arguments(settings={"data.min_size": 500})}),
        ("conll04", {"metric": "relation_f1_boundaries"}),
        ("conll04", {"arguments": Arguments(settings={"data.null": "Kill"})}),
        ("conll04", {"arguments": Arguments(episodes=50)}),
    ],
)
def test_no_published_figure_for_a_different_protocol(task, fields):
    baseline = changed(task=task, data="fewrel1", notes=[])
    if task == "conll04":
        baseline = baseline.model_copy(
            update={"kind": "extraction", "metric": "relation_f1_strict"}
        )
    assert nearest_published(baseline)
    assert nearest_published(baseline.model_copy(update=fields)) is None


@pytest.mark.parametrize(
    ("device", "stored", "is_override", "is_same_recipe"),
    [
        ("cpu", "fp32", False, True),
        ("cuda", "fp32", False, True),
        ("cpu", "fp32", True, True),
        ("cuda", "fp32", True, False),
        ("cpu", "int8", True, False),
    ],
)
def test_recipe_ignores_the_spelling_of_the_default_precision(
    device, stored, is_override, is_same_recipe
):
    default = changed(settings={"inference": "auto"}, environment={"device": device})
    arguments = Arguments(settings={"inference": stored} if is_override else {})
    other = default.model_copy(update={"settings": {"inference": stored}, "arguments": arguments})
    assert (other.recipe == default.recipe) == is_same_recipe


def test_no_figure_is_offered_for_other_items():
    assert nearest_published(changed(data="demo")) is None
    assert nearest_published(changed(data="fewrel1", task="7w2s")) is None
    assert nearest_published(changed(data="fewrel1", settings={"split": "dev"})) is None


def test_the_table_marks_what_is_published_and_keeps_names_as_text():
    result = changed(name="[red]x[/b]", data="fewrel1", value=81.234, ci=(80, 82.5))
    console = Console(width=200, record=True)
    console.print(results_table([result]))
    text = console.export_text()
    for shown in (
        "[red]x[/b]",
        "81.23",
        "80.00–82.50",
        "quick",
        "published, not measured here: 95.22",
    ):
        assert shown in text
