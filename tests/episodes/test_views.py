"""Masks, and relations' descriptions."""

import random

import pytest

from relshot.episodes import BenchError, FewShotTask, Instance, Span
from relshot.episodes.descriptions import Description, describe
from relshot.episodes.masks import masked
from relshot.episodes.task import every_input
from relshot.episodes.tasks import TaskMaker
from relshot.episodes.text import as_marked, from_marked

SENTENCE = from_marked("The <e2>Blue Nile</e2> runs through <e1>South Sudan</e1> .")


def test_masks():
    assert as_marked(masked(SENTENCE, "entities")) == "The <e2>_</e2> runs through <e1>_</e1> ."
    assert as_marked(masked(SENTENCE, "context")) == "<e1>South Sudan</e1> <e2>Blue Nile</e2>"
    assert masked(SENTENCE, "none") == SENTENCE
    twice = from_marked("<e1>Le Mans</e1> is in <e2>Maine</e2> , and Le Mans is old")
    assert " ".join(masked(twice, "entities").tokens) == "_ is in _ , and _ is old"


def test_masks_hide_exactly_their_part_however_entities_overlap():
    rng = random.Random(0)
    for _ in range(500):
        spans = [Span(*sorted(rng.sample(range(7), 2))) for _ in range(2)]
        given = Instance(tuple("abcdef"), *spans)
        names = [given.tokens[slice(*span)] for span in spans]
        hidden, bare = masked(given, "entities"), masked(given, "context")
        assert set(hidden.tokens) == set("abcdef_") - {*names[0], *names[1]}
        assert [hidden.tokens[slice(*span)] for span in hidden[1:3]] == [("_",)] * 2
        assert [bare.tokens[slice(*span)] for span in bare[1:3]] == names
        assert len(bare.tokens) == len(names[0] + names[1])


@pytest.mark.parametrize("name", ["5w1s", "classify"])
def test_a_mask_reaches_training_dev_and_test_and_changes_no_item(name):
    [whole], [hidden] = (
        TaskMaker(settings=s)(name, "demo") for s in ({}, {"data.mask": "entities"})
    )
    assert hidden.reported(50).fingerprint == whole.reported(50).fingerprint
    assert hidden.training(False).fingerprint != whole.training(False).fingerprint
    training = hidden.training(True)
    seen = [every_input(hidden.reported(50)), every_input(hidden.dev(50)), training.examples]
    for part in [*seen, training.unlabelled]:
        instances = [getattr(one, "instance", one) for one in getattr(part, "instances", part)]
        assert all(one.tokens[slice(*one.head)] == ("_",) for one in instances)
    assert "entities" in " ".join(hidden.notes)


def test_only_a_run_that_asks_gets_descriptions():
    assert FewShotTask("5w1s", "demo").reported(9).episodes.descriptions is None
    split = FewShotTask("5w1s", "demo", settings={"data.descriptions": "true"}).reported(9)
    names = [[split.sample.corpus.relations[c] for c in row] for row in split.sample.classes]
    shown = [[about.name.replace(" ", "_") for about in row] for row in split.episodes.descriptions]
    assert shown == names


def test_descriptions_come_from_a_file_or_from_the_key(write):
    path = write("about.json", {"a": ["is a", "the class of"], "partOf": "belongs to"})
    assert describe(["a", "partOf", "org:founded_by"], str(path)) == {
        "a": Description("is a", "the class of"),
        "partOf": Description("part Of", "belongs to"),
        "org:founded_by": Description("org founded by"),
    }


def test_wikidatas_relations_have_their_descriptions(real_data):
    assert describe(["P17"], True)["P17"].name == "country"
    with pytest.raises(BenchError, match="P999999 has no name"):
        describe(["P999999"], True)


def test_semeval_is_a_further_domain(real_data):
    task = FewShotTask("10w5s", "fewrel-semeval")
    assert (len(task.reported(1).sample.corpus.relations), task.notes) == (17, [])
