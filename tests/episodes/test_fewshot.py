import json

import pytest

from relshot.episodes import BenchError, FewShotTask
from relshot.episodes.fewshot import FEWREL_DEV
from relshot.episodes.shapes import parse_task


def relations(split):
    return set(split.sample.corpus.relations)


def test_task_names():
    assert parse_task("10W5S") == (10, 5, 0)
    for name in ("5w", "1w1s", "5w0s", "5way5shot"):
        with pytest.raises(BenchError, match="Unknown task"):
            parse_task(name)


def test_training_selection_and_reporting_share_no_relation():
    task = FewShotTask("5w1s", "demo")
    parts = set(task.training(False).examples.relations), relations(task.dev(9))
    parts += (relations(task.reported(9)),)
    assert [len(part) for part in parts] == [15, 5, 11]
    assert len(set.union(*parts)) == 31


def test_selection_is_the_same_for_every_task_and_episode_seed():
    tasks = FewShotTask("5w1s", "demo"), FewShotTask("10w5s", "demo", episode_seed=4)
    assert len({task.dev(50).fingerprint for task in tasks}) == 1


def test_split_dev_reports_other_episodes_of_the_relations_set_aside():
    task = FewShotTask("5w1s", "demo", split="dev")
    assert relations(task.reported(50)) == relations(task.dev(50))
    assert task.reported(50).fingerprint != task.dev(50).fingerprint
    assert task.notes == ["dev relations"]


def test_a_dev_result_is_named_for_the_data_that_it_comes_from(groups, write):
    own = str(write("own.json", groups(24)))
    assert FewShotTask("5w1s", own, train_data="demo", split="dev").data == "demo"
    task = FewShotTask("5w1s", own, split="dev", settings={"data.test_share": 0.25})
    assert (task.data, task.notes) == (own, ["dev relations"])


def test_a_set_without_training_relations_cannot_be_trained_on():
    with pytest.raises(BenchError, match="fewrel2 has no training set"):
        FewShotTask("5w1s", "demo", train_data="fewrel2")


def test_the_paper_protocol_trains_on_everything_and_says_how_it_selects():
    task = FewShotTask("5w1s", "demo", protocol="paper")
    training = task.training(False)
    assert len(training.examples.relations) == 20
    assert relations(task.dev(9)) == relations(task.reported(9))
    assert training.notes == ["paper protocol: selected on the reported data"]


def test_shared_relations_are_an_error(groups, write):
    train = write("train.json", groups(12) | {"t3": groups(4, prefix="t")["t3"]})
    task = FewShotTask("5w1s", str(write("test.json", groups(prefix="t"))), train_data=str(train))
    with pytest.raises(BenchError, match=r"share 1 relations \(t3\)"):
        task.training(False)


def test_one_file_is_split_by_relation(groups, write):
    path = write("all.json", groups(20))
    task = FewShotTask("5w1s", str(path), settings={"data.test_share": 0.25})
    parts = set(task.training(False).examples.relations), relations(task.dev(9))
    parts += (relations(task.reported(9)),)
    assert [len(part) for part in parts] == [10, 5, 5]
    assert len(set.union(*parts)) == 20


def test_a_method_is_handed_no_label():
    split = FewShotTask("5w1s", "demo").reported(20)
    inputs = split.inputs(split.blocks(100)[0])
    given = {name for name, value in vars(inputs).items() if value is not None}
    assert given == {"instances", "support", "query", "none"}
    assert {instance._fields[:3] for instance in inputs.instances} == {("tokens", "head", "tail")}
    assert all(instance[3:] == ({},) for instance in inputs.instances)


def test_blocks_hold_each_episode_once_and_keep_a_query_together():
    split = FewShotTask("5w1s", "demo").reported(1000)
    blocks = split.blocks(50)
    assert sorted(i for block in blocks for i in block) == list(range(1000))
    assert sum(len(set(split.inputs(block).query)) for block in blocks) == 110
    assert max(map(len, blocks)) < 75


def test_fewrel_has_the_documented_shape(real_data):
    task = FewShotTask("5w5s", "fewrel1")
    training, reported = task.training(False), task.reported(1).sample.corpus
    assert relations(task.dev(1)) == set(FEWREL_DEV)
    assert len(training.examples.relations) == 54
    assert training.examples.sizes.min() > 690
    assert training.fingerprint == "cedae6550c1de178"
    assert training.notes == ["284 evaluated texts are also in the training data"]
    assert (len(reported), reported.duplicates) == (11_199, 1)


def test_unlabelled_text_loses_every_evaluated_sentence(real_data):
    validation = json.loads((real_data / "val_pubmed.json").read_text())
    sentences = {tuple(record["tokens"]) for group in validation.values() for record in group}
    # Also in a run on wiki, since its model is reused on PubMed.
    text = FewShotTask("5w1s", "fewrel1").training(True).unlabelled
    assert len(text) == 1473  # 1,479 differ from them in tokens, but 6 of those in spacing alone.
    assert not sentences & {instance.tokens for instance in text}

    kept = FewShotTask("5w1s", "fewrel2", settings={"data.transductive": True}).training(True)
    assert len(kept.unlabelled) == 2500
    assert "transductive" in kept.notes
