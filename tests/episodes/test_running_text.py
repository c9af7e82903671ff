"""Whitespace reaches subword tokenizers, so it is part of reuse hashes and of exported episodes."""

import pytest

from relshot.episodes import FewShotTask, export_episodes
from relshot.episodes.formats.episode_files import read_episodes
from relshot.episodes.instances import Instance, Span
from relshot.episodes.tasks import TaskMaker
from relshot.episodes.text import as_marked, at_offsets, from_marked


def format_table(separator):
    rows = (f"Jar {i}{separator} a lid,Jar,lid,r{i % 8}" for i in range(80))
    return "\n".join(["text,head,tail,relation", *rows])


@pytest.mark.parametrize(("name", "test_share"), [("classify", 0.2), ("2w1s", 0.25)])
def test_whitespace_changes_reuse_hashes_and_not_fingerprint(write, name, test_share):
    make_task = TaskMaker(settings={"data.test_share": test_share})
    first, second = (
        make_task(name, str(write(f"{len(separator)}.csv", format_table(separator))))[0]
        for separator in (":", " :")
    )
    assert first.reported(9).fingerprint == second.reported(9).fingerprint
    assert first.reported(9).layout != second.reported(9).layout
    assert first.training(False).fingerprint != second.training(False).fingerprint


def test_exported_episodes_keep_running_text(write, tmp_path):
    path = str(write("data.csv", format_table(":")))
    export_episodes("2w1s", path, out=tmp_path / "episodes.json", episodes=5)
    actual = read_episodes(tmp_path / "episodes.json")[0]
    expected = FewShotTask("2w1s", path).reported(5).episodes
    texts = [[e.instances[i].tokens.text for i in e.query] for e in (actual, expected)]
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    "sentence",
    ["<e2>IL-2</e2>'s <e1>U.S. lab</e1> isn't (yet) open.", "<e1>消毒装置</e1>包括<e2>箱体</e2>。"],
)
def test_marked_sentence_keeps_running_text(sentence):
    assert as_marked(from_marked(sentence)) == sentence


def test_marked_sentence_has_only_its_own_tags():
    head, tail = Span(0, 1), Span(2, 3)
    assert as_marked(at_offsets("a b <e1>.", head, tail)) == "<e1>a</e1> <e2>b</e2> e1."
    assert as_marked(Instance(("a", "<e1>", "b", "."), head, tail)) == "<e1>a</e1> e1 <e2>b</e2> ."
