"""Extraction files, and addressing."""

import json
import random

import pytest

from relshot.episodes import BenchError, Span
from relshot.episodes.addressing import address, nearest_pair
from relshot.episodes.documents import Document, Mention, Relation
from relshot.episodes.formats.documents import read_documents, write_documents
from relshot.episodes.text import as_text

SPERT = {
    "tokens": ["New", "York", "is", "in", "America"],
    "entities": [{"type": "City", "start": 0, "end": 2}, {"type": "Land", "start": 4, "end": 5}],
    "relations": [{"type": "in", "head": 0, "tail": 1}],
}
DOCCANO = {
    "text": "New York is in America",
    "entities": [
        {"id": 7, "label": "City", "start_offset": 0, "end_offset": 9},
        {"id": 3, "label": "Land", "start_offset": 15, "end_offset": 22},
    ],
    "relations": [{"from_id": 7, "to_id": 3, "type": "in"}],
}
TRIPLES = {"text": "New York is in America", "triple_list": [["New York", "in", "America"]]}
CITY, LAND = Mention("New York", Span(0, 8), "City"), Mention("America", Span(15, 22), "Land")
CLEAN = Document(as_text(TRIPLES["text"]), (CITY, LAND), (Relation(CITY, "in", LAND),))


def placed(text, head, tail, addressing):
    document = Document(as_text(text), (), (Relation(Mention(head), "r", Mention(tail)),))
    return [(h.span.start, t.span.start) for h, _, t in address(document, addressing).relations]


@pytest.mark.parametrize(
    "save",
    [
        json.dumps,
        lambda records: json.dumps(records, indent=2).replace("\n", "\r\n"),
        lambda records: "\ufeff" + "\n\n".join(map(json.dumps, records)),
        lambda records: json.dumps([{k.title(): v for k, v in r.items()} for r in records]),
    ],
)
def test_each_format_as_people_save_it(write, save):
    documents = read_documents(write("data.json", save([SPERT, DOCCANO, TRIPLES])))
    assert documents == [CLEAN, CLEAN, CLEAN.as_triples()]


@pytest.mark.parametrize("as_triples", [False, True])
@pytest.mark.parametrize("record", [SPERT, DOCCANO])
def test_what_is_written_reads_back(write, tmp_path, record, as_triples):
    path = tmp_path / "out.json"
    write_documents(read_documents(write("in.json", [record])), path, as_triples=as_triples)
    expected = CLEAN.as_triples() if as_triples else CLEAN
    assert read_documents(path)[0].relations == expected.relations
    if record is SPERT:
        assert json.loads(path.read_text()) == [TRIPLES if as_triples else SPERT]


@pytest.mark.parametrize(
    "triple",
    [
        ["New York", "in", "America"],
        {"subject": "New York", "predicate": "in", "object": {"@value": "America"}},
        {"h": {"name": "New York", "pos": [0, 8]}, "t": {"name": "America"}, "relation": "in"},
    ],
)
def test_each_shape_of_spo_list(write, triple):
    [document] = read_documents(write("in", {"text": TRIPLES["text"], "spo_list": [triple]}))
    assert document.as_triples() == CLEAN.as_triples()
    assert document.relations[0].head.span == (CITY.span if "h" in triple else None)


def test_offsets_are_into_a_records_own_text_whatever_its_labels(write):
    given = {"text": "Bob's  lid.", "tokens": ["Bob", "'s", "lid", "."]}
    records = [given | {"triple_list": []}, given | {"relations": []}]
    expected = "Bob's  lid.", ((0, 3), (3, 5), (7, 10), (10, 11))
    assert [document.text[:2] for document in read_documents(write("in", records))] == [
        expected
    ] * 2
    [string] = read_documents(write("in", {"tokens": "红色LED灯", "relations": []}))
    assert string.text == as_text("红色LED灯")


def test_a_list_cut_short_is_refused_and_a_number_keeps_its_spelling(write):
    text = '[{"text": "It is 1.50", "triple_list": [["It", "is", 1.50]]}'
    with pytest.raises(BenchError, match="cut short"):
        read_documents(write("in", text))
    assert read_documents(write("in", text + "]"))[0].relations[0].tail.text == "1.50"


def test_doccano_counts_a_crlf_as_one_character(write):
    [document] = read_documents(write("in", DOCCANO | {"text": "New York\r\nis in\r\nAmerica"}))
    assert [entity[:2] for entity in document.entities] == [CITY[:2], ("America", (17, 24))]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (SPERT | {"tokens": ["New", "York"]}, r"record 2: entity 1 is at \[4, 5\)"),
        (SPERT | {"entities": SPERT["entities"][:1]}, "record 2: relation 0 points outside"),
        (DOCCANO | {"entities": DOCCANO["entities"][:1]}, "record 2: .* missing entity, 3"),
        (DOCCANO | {"entities": DOCCANO["entities"] * 2}, "two entities have the id 7"),
        (DOCCANO | {"text": "New York"}, r"entity 7 is at \[0, 9\)"),
        (TRIPLES | {"triple_list": [["a", "b"]]}, r"\['triple_list'\]\[0\]"),
        ({"text": "a", "triples": []}, "neither triple_list nor relations"),
        (TRIPLES | {"text": "a" * 1_000_001}, "over the limit of 1,000,000"),
        (5, "not a JSON object"),
    ],
    ids=range(9),
)
def test_a_faulty_record_is_named(write, record, message):
    with pytest.raises(BenchError, match=message):
        read_documents(write("data.json", [TRIPLES, record]))


def test_input_to_predict_on_is_read_without_its_labels(write):
    blank = Document(CLEAN.text)
    records = [SPERT | {"entities": "damaged"}, DOCCANO, TRIPLES, TRIPLES["text"]]
    assert read_documents(write("in.json", records), labelled=False) == [blank] * 4
    assert read_documents(write("in.txt", f"\n{TRIPLES['text']}\r\n"), labelled=False) == [blank]


def test_the_papers_example_of_addressing():
    example = "消毒装置包括箱体\uff0c位于箱体的底部有气缸", "箱体", "气缸"
    assert placed(*example, "nearest") == [(12 - 1, 18 - 1)]
    assert placed(*example, "first") == [(7 - 1, 18 - 1)]


def test_addressing_prefers_whole_words_and_leaves_out_what_is_absent():
    assert placed("Romeo left Rome for Bari", "Rome", "Bari", "first") == [(11, 20)]
    assert placed("Romeo left Bari", "Rome", "Bari", "first") == [(0, 11)]
    assert placed("Romeo left", "Rome", "Bari", "nearest") == []
    assert placed("York or York", "York", "York", "nearest") == [(0, 8)]


def test_how_many_labelled_positions_each_addressing_finds(extraction_data):
    documents = read_documents(extraction_data / "green-patent-zh" / "data_test.json")
    alone = [Document(d.text, (), (relation,)) for d in documents for relation in d.relations]
    found = [
        sum(address(d, how).relations == d.relations for d in alone) for how in ("nearest", "first")
    ]
    assert (len(alone), found) == (1427, [1094, 770])


@pytest.mark.parametrize("seed", range(30))
def test_the_nearest_pair_equals_a_search_of_all_pairs(seed):
    rng = random.Random(seed)
    heads, tails = (
        [Span(start, start + width) for start in sorted(rng.sample(range(40), rng.randint(1, 6)))]
        for width in (rng.randint(1, 5), rng.randint(1, 5))
    )
    apart = [(h, t) for h in heads for t in tails if h != t]
    expected = min(apart or [(heads[0], tails[0])], key=lambda p: abs(p[0].start - p[1].start))
    assert nearest_pair(heads, tails) == expected
