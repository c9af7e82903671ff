"""The formats of classification files."""

import json
import random
from xml.sax.saxutils import escape, quoteattr

import pytest

from relshot.episodes import BenchError, Instance, Span
from relshot.episodes.formats.examples import read_examples
from relshot.episodes.instances import Example, squeezed
from relshot.episodes.text import from_marked

TOKENS = "Salt", "&", "ice", "melt", '"', "snow", '"', "."
CLEAN = [
    Example("1", Instance(TOKENS, Span(0, 3), Span(5, 6)), "Cause-Effect(e1,e2)"),
    Example("2", Instance(tuple("箱体有气缸"), Span(3, 5), Span(0, 2)), "Other"),
]
FIRST, SECOND = '<e1>Salt & ice</e1> melt "<e2>snow</e2>".', "<e2>箱体</e2>有<e1>气缸</e1>"
LABEL = CLEAN[0].relation
TEXT = f'1\t"{FIRST}"\n{LABEL}\nComment: why <e1>\n\n2\t"{SECOND}"\nOther\nComment:\n\n'
XML = (
    f'<instance id="1" relation="{LABEL}">\n<text>{FIRST.replace("&", "&amp;")}</text></instance>\n'
    f'<instance id="2" relation="Other"><text>{escape(SECOND)}</text><note>x</note></instance>\n'
)
RECORDS = [
    {
        "token": TOKENS,
        "h": {"pos": [0, 3]},
        "t": {"name": "Snow", "pos": [5, 6]},
        "relation": LABEL,
    },
    {"text": "箱体有气缸", "h": {"pos": [3, 5]}, "t": {"pos": [0, 2]}, "relation": "Other"},
]
LINES = "".join(f"{json.dumps(record)}\n" for record in RECORDS)


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda t: "\ufeff" + t.replace("\n", "\r\n"),
        lambda t: t.replace("\n", " \n\n"),
        str.strip,
    ],
)
@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        f"My sentences\n\n{TEXT}",
        f'1 "{FIRST}"\n{LABEL}\n2,"{SECOND.upper()}"\nOther',
        f"{FIRST}\n{LABEL}\n{SECOND}\nOther\n",
        f'"1","{FIRST}"\n"Cause-Effect (E1, E2)"\n2;{SECOND}\nOther',
        XML,
        f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE all>\n<all>{XML}</all>',
        LINES,
        json.dumps(RECORDS, indent=2, ensure_ascii=False),
    ],
)
def test_every_format_as_people_save_it(write, text, save):
    assert read_examples(write("data.txt", save(text))) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no sentences"),
        (TEXT.replace("</e2>有", "有"), "line 5: the sentence must have </e2> once"),
        (f'1\t"No tags."\nOther\n{TEXT}', "line 1: the sentence must have <e1> once"),
        (TEXT.replace("snow", " "), "line 1: the second entity is empty"),
        (TEXT.replace("Other\n", ""), "line 5: the sentence has no label"),
        (TEXT.replace("Other\n", "Other\nAgain\n"), "line 7: neither a whole marked sentence"),
        (f'1\t"{FIRST}"\tOther', "line 1: the line has another column"),
        (f'1,"{FIRST}",Other', "line 1: the line has another column"),
        (f'1,"{FIRST}","Other"', "line 1: the line has another column"),
        (f'1\t"{FIRST}"\t"Other"', "line 1: the line has another column"),
        (f'1\t"{SECOND}\nwrapped"', "line 1: the line has another column, or does not end"),
        (f"{FIRST}\nNo tags.\n{SECOND}", "line 2: neither"),
        (f"{FIRST}\nno tags\n{SECOND}\n{SECOND}", "line 2: neither"),
        (f"no tags\n{FIRST}", "line 1: neither"),
        (XML.replace("&amp;", "&"), "line 2: not XML"),
        (XML.replace("<e2>snow</e2>", "snow"), "line 1: in this instance's <text>"),
        (f'<!DOCTYPE a [<!ENTITY b "c">]><a>{XML}</a>', "line 1: not XML"),
        (LINES + '{"token": [', "line 3: not readable JSON"),
        (LINES.replace("[3, 5]", "[3, 6]"), r"line 2: h is at \[3, 6\)"),
        (LINES.replace("[5, 6]", "[4, 5]"), "line 1: t is named 'Snow'"),
        (LINES.replace('"h"', '"head"'), r"line 1: at \['h'\]: Field required"),
        (LINES.replace("Other", r"Ot\ther"), "line 2: its id or its label holds a tab"),
        ('{"a": ' + "[" * 100_000, "line 1: not readable JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_named_with_its_line(write, text, message):
    with pytest.raises(BenchError, match=message):
        read_examples(write("data.txt", text))


def test_a_sentence_may_begin_with_a_number_or_with_comment(write):
    path = write("new.txt", f"1990, {FIRST}\nComments: {SECOND}")
    examples = read_examples(path, labelled=False)
    assert [(e.id, e.instance.tokens[0]) for e in examples] == [("1", "1990"), ("2", "Comments")]


def test_another_encoding_is_named(tmp_path):
    (tmp_path / "data.txt").write_text(TEXT, encoding="gbk")
    with pytest.raises(BenchError, match="line 5: not UTF-8"):
        read_examples(tmp_path / "data.txt")


def test_ids_must_differ_where_answers_go_by_them(write):
    path = write("data.txt", TEXT + TEXT)
    assert len(read_examples(path)) == 4
    with pytest.raises(BenchError, match="line 9: the id 1 is also on line 1"):
        read_examples(path, by_id=True)


@pytest.mark.parametrize(
    ("text", "tokens", "head", "tail"),
    [
        ("doves<e1>moles</e1>'s <e2>3.5</e2>-ton", "doves moles 's 3.5 - ton", (1, 2), (3, 4)),
        ("<e1>New <e2>York</e2> City</e1>", "New York City", (0, 3), (1, 2)),
        ("<e1>हिन्दी</e1> cafe\u0301 <e2>X光</e2>", "हिन्दी cafe\u0301 X 光", (0, 1), (2, 4)),
    ],
)
def test_tokens_and_spans(text, tokens, head, tail):
    assert from_marked(text) == Instance(tuple(tokens.split()), head, tail)


@pytest.mark.parametrize("seed", range(20))
def test_any_text_keeps_its_characters_and_entities(write, seed):
    rng = random.Random(seed)
    parts = ["x" + "".join(rng.choices("ab 1.,'\"&<>é箱\u2028\x85-", k=6)) for _ in range(5)]
    sentence = "{}<e1>{}</e1>{}<e2>{}</e2>{}".format(*parts)
    xml = f"<instance relation={quoteattr('a&b')}><text>{escape(sentence)}</text></instance>"
    for text in (f'1\t"{sentence}"\na&b\n', xml):
        [example] = read_examples(write("data", text))
        (tokens, head, tail, _), label = example.instance, example.relation
        found = tokens, tokens[slice(*head)], tokens[slice(*tail)], label
        assert list(map(squeezed, found)) == list(map(squeezed, (parts, parts[1], parts[3], "a&b")))


@pytest.mark.parametrize("text", [TEXT, XML, LINES], ids=["text", "xml", "lines"])
def test_a_mutated_file_is_read_or_refused_and_never_crashes(write, text):
    rng, refused = random.Random(0), 0
    for _ in range(200):
        at = rng.randrange(len(text))
        mutant = text[:at] + rng.choice(["", "\n", "\t", '"', "<", "]", "9"]) + text[at + 3 :]
        try:
            instances = [example.instance for example in read_examples(write("data", mutant))]
        except BenchError:
            refused += 1
        else:
            assert all(0 <= s < e <= len(i.tokens) for i in instances for s, e in i[1:3])
    assert refused > 20


def test_the_real_files_agree_with_opennres_copy(semeval):
    train = read_examples(semeval / "SemEval2010_task8_training" / "TRAIN_FILE.TXT")
    theirs = read_examples(semeval.parent / "samples" / "opennre-semeval" / "val.txt")

    def facts(example):
        tokens, head, tail, _ = example.instance
        return squeezed(tokens[slice(*head)]), squeezed(tokens[slice(*tail)]), example.relation

    assert (len(train), len({example.relation for example in train})) == (8000, 19)
    assert len(theirs) > 1000
    # Their tokeniser leaves a neighbouring word or quote on three entities.
    differing = set(map(facts, theirs)) - set(map(facts, train))
    assert {head for head, _, _ in differing} == {"individual", "duel", "'passel"}
