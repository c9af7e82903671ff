"""Shortened supervised evaluation: a seeded, stratified, nested sample that pairs with any run."""

import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter, ValidationError

from relshot.episodes import BenchError
from relshot.episodes.sheets import AnySheet, align_sheets
from relshot.episodes.tasks import TaskMaker, rebuild_split

SHEET_ADAPTER = TypeAdapter(AnySheet)
SORTED_LABELS = ["a"] * 30 + ["b"] * 20 + ["c"] * 10
# Computed by relshot 0.4 for the first 35 test rows.
RELEASED_PREFIX_POOLS = {"classify": "84efd67ad36acacd", "extract": "419f443eeab9f94b"}


def format_table(prefix, labels):
    rows = (f"The {prefix}{i} has a lid.,{prefix}{i},lid,{x}" for i, x in enumerate(labels))
    return "\n".join(["text,head,tail,relation", *rows])


@pytest.fixture
def make_task(write):
    for split_name in ("train", "dev", "test"):
        directory = write(f"set/{split_name}.csv", format_table(split_name, SORTED_LABELS)).parent

    def make(name, **options):
        return TaskMaker(**options)(name, str(directory))[0]

    return make


def get_items(split):
    return split.examples if hasattr(split, "examples") else split.documents


def replace_items(split, items):
    field_name = "examples" if hasattr(split, "examples") else "documents"
    return replace(split, sample=None, **{field_name: items})


def get_sentences(split):
    return {item.sentence for item in get_items(split)}


def count_labels(split):
    return Counter(label for item in get_items(split) for label in item.labels)


def predict_noisily(split, seed):
    """Return predictions that depend only on each item and `seed`, about 70% of them correct."""
    predictions = []
    for item in get_items(split):
        rng, [label] = random.Random(f"{seed} {item.sentence}"), item.labels
        label = label if rng.random() < 0.6 else rng.choice("abc")
        if hasattr(split, "examples"):
            predictions.append(label)
        else:
            entities = [entity.span._asdict() | {"type": entity.type} for entity in item.entities]
            relations = [{"head": 0, "tail": 1, "type": label}]
            predictions.append({"entities": entities, "relations": relations})
    return predictions


def build_stored_sheet(split, seed=0):
    sheet = split.sheet(predict_noisily(split, seed))
    return SHEET_ADAPTER.validate_json(sheet.model_dump_json())


def test_constant_prediction_on_sorted_file_scores_as_on_full_split(make_task):
    task = make_task("classify")
    scores = [task.reported(count).score(["a"] * count).value for count in (12, 60)]
    assert scores == pytest.approx([200 / 9] * 2)


def test_sample_is_pinned(make_task):
    identifiers = [example.id for example in make_task("classify").reported(6).examples]
    assert identifiers == ["1", "2", "24", "32", "36", "60"]


@pytest.mark.parametrize("name", ["classify", "extract"])
class TestEachKind:
    def test_samples_are_stratified_nested_and_seeded(self, make_task, name):
        task = make_task(name)
        samples = [get_sentences(task.reported(count)) for count in range(1, 61)]
        assert list(map(len, samples)) == list(range(1, 61))
        assert all(samples[i] < samples[i + 1] for i in range(59))
        assert count_labels(task.reported(12)) == {"a": 6, "b": 4, "c": 2}
        assert get_sentences(make_task(name, episode_seed=1).reported(12)) != samples[11]

    def test_sample_ignores_file_order(self, make_task, write, name):
        expected = make_task(name).reported(12).fingerprint
        header, *rows = format_table("test", SORTED_LABELS).split("\n")
        write("set/test.csv", "\n".join([header, *reversed(rows)]))
        assert make_task(name).reported(12).fingerprint == expected

    def test_dev_subset_of_sorted_file_has_every_label(self, make_task, name):
        assert set(count_labels(make_task(name).dev(20))) == {"a", "b", "c"}
        assert count_labels(make_task(name, split="dev").reported(6)) == {"a": 3, "b": 2, "c": 1}

    def test_sampled_sheet_equals_sheet_of_same_items(self, make_task, name):
        split = make_task(name).reported(17)
        actual, expected = map(build_stored_sheet, (split, replace(split, sample=None)))
        assert (actual.kind, actual.n, actual.score()) == (expected.kind, 17, expected.score())
        assert actual.confusion() == expected.confusion()
        assert actual.by_relation(17) == expected.by_relation(17)
        assert actual.score().ci == split.score(predict_noisily(split, 0)).ci

    @pytest.mark.parametrize(("count", "episode_seed"), [(60, 0), (30, 0), (30, 1)])
    def test_runs_pair_on_shared_items(self, make_task, name, count, episode_seed):
        short = make_task(name).reported(17)
        long = make_task(name, episode_seed=episode_seed).reported(count)
        sheets = [build_stored_sheet(short, 1), build_stored_sheet(long, 2)]
        assert sheets[0].pool == sheets[1].pool
        aligned, shared_count = align_sheets(sheets)

        shared = [item for item in get_items(short) if item.sentence in get_sentences(long)]
        reference = replace_items(short, shared)
        assert shared_count == len(shared)
        for seed, sheet in enumerate(aligned, 1):
            expected = build_stored_sheet(reference, seed).terms(shared_count)
            assert sheet.terms(shared_count).value == expected.value
            np.testing.assert_allclose(sheet.terms(shared_count).influence, expected.influence)

    def test_disjoint_samples_are_rejected(self, make_task, name):
        splits = [make_task(name, episode_seed=seed).reported(2) for seed in (0, 1)]
        assert not get_sentences(splits[0]) & get_sentences(splits[1])
        with pytest.raises(BenchError):
            align_sheets(list(map(build_stored_sheet, splits)))

    def test_stored_prefix_verifies_and_does_not_pair_with_sample(self, make_task, name):
        task = make_task(name)
        full = task.reported(60)
        prefix = replace_items(full, get_items(full)[:35])
        stored, sampled = build_stored_sheet(prefix), build_stored_sheet(task.reported(35))
        assert stored.pool == RELEASED_PREFIX_POOLS[name] != sampled.pool
        for sheet in (stored, sampled):
            blank = rebuild_split(task, sheet).read_sheet(None)
            assert (blank.pool, blank.items) == (sheet.pool, sheet.items)
        with pytest.raises(BenchError):
            rebuild_split(make_task(name, episode_seed=1), sampled)

    def test_sample_larger_than_split_is_invalid(self, make_task, name):
        fields = build_stored_sheet(make_task(name).reported(5)).model_dump()
        with pytest.raises(ValidationError):
            SHEET_ADAPTER.validate_python(fields | {"n": 61})
