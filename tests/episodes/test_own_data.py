"""Files in every format, as people write and save them."""

import csv
import io
import json
import random
from xml.sax.saxutils import escape, quoteattr

import pytest

from relshot.episodes import BenchError, check_data
from relshot.episodes.formats.documents import read_documents
from relshot.episodes.formats.examples import read_examples
from relshot.episodes.tasks import TaskMaker

WORDS = ["salt", "Über", "箱", "हिन्दी", "שלום", "NA", "3.5", ",", ";", '"', "&", "|", "'", "<"]
NAMED = ["text", "head", "tail", "relation"]


def pairs(seed, count=6):
    """Tokens with two entities that occur once, in either order, and a label."""
    rng = random.Random(seed)
    for number in range(count):
        tokens = rng.choices(WORDS, k=rng.randint(3, 8))
        head, tail = rng.sample(range(len(tokens)), 2)
        tokens[head], tokens[tail] = f"h{number}", f"t{number}"
        yield tokens, head, tail, ["part of", "位于"][number % 2]


def marked(tokens, head, tail):
    tags = {head: "<e1>{}</e1>", tail: "<e2>{}</e2>"}
    return " ".join(tags.get(i, "{}").format(token) for i, token in enumerate(tokens))


def offsets(tokens, i):
    start = len(" ".join([*tokens[:i], ""]))
    return start, start + len(tokens[i])


def table(rows, delimiter=",", **options):
    csv.writer(out := io.StringIO(), delimiter=delimiter, lineterminator="\n", **options).writerows(
        rows
    )
    return out.getvalue()


def named_rows(given):
    return [NAMED, *([" ".join(w), w[h], w[t], r] for w, h, t, r in given)]


def lines(records):
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)


def fewrel(given):
    groups = {}
    for w, h, t, r in given:
        groups.setdefault(r, []).append({"tokens": w, "h": ["", "", [[h]]], "t": ["", "", [[t]]]})
    return json.dumps(groups)


def spert(w, h, t, r):
    entities = [{"type": "X", "start": i, "end": i + 1} for i in (h, t)]
    return {"tokens": w, "entities": entities, "relations": [{"type": r, "head": 0, "tail": 1}]}


def doccano(w, h, t, r):
    spans = {
        i: dict(zip(["start_offset", "end_offset"], offsets(w, i), strict=True)) for i in (h, t)
    }
    entities = [{"id": i, "label": "X", **span} for i, span in spans.items()]
    relations = [{"from_id": h, "to_id": t, "type": r}]
    return {"text": " ".join(w), "entities": entities, "relations": relations}


def tacred(w, h, t, r):
    return {"token": w, "subj_start": h, "subj_end": h, "obj_start": t, "obj_end": t, "relation": r}


WRITERS = {
    "fewrel.json": fewrel,
    "opennre.txt": lambda given: lines(
        {"token": w, "h": {"pos": [h, h + 1]}, "t": {"pos": [t, t + 1]}, "relation": r}
        for w, h, t, r in given
    ),
    "tacred.json": lambda given: json.dumps([tacred(*pair) for pair in given], indent=1),
    "semeval.txt": lambda given: "".join(
        f'{i}\t"{marked(*pair[:3])}"\n{pair[3]}\nComment:\n\n' for i, pair in enumerate(given)
    ),
    "xml.xml": lambda given: "".join(
        f"<instance relation={quoteattr(r)}><text>{escape(marked(w, h, t))}</text></instance>\n"
        for w, h, t, r in given
    ),
    "csv.csv": lambda given: table(named_rows(given)),
    "tsv.tsv": lambda given: table(
        [["sentence", "label"], *([marked(*p[:3]), p[3]] for p in given)], "\t"
    ),
    "rows.jsonl": lambda given: lines(
        dict(zip(NAMED, row, strict=True)) for row in named_rows(given)[1:]
    ),
    "spert.json": lambda given: json.dumps([spert(*pair) for pair in given]),
    "doccano.jsonl": lambda given: lines(doccano(*pair) for pair in given),
    "triples.json": lambda given: lines(
        {"text": " ".join(w), "spo_list": [[w[h], r, w[t]]]} for w, h, t, r in given
    ),
}


def facts(path):
    found = ((*e.instance[:3], e.relation) for e in read_examples(path))
    return sorted((list(w), h.start, t.start, r) for w, h, t, r in found)


@pytest.mark.parametrize("name", WRITERS)
def test_what_is_written_reads_back_for_every_kind_of_task(write, name):
    for seed in range(15):
        given = list(pairs(seed))
        path = write(name, WRITERS[name](given))
        assert facts(path) == sorted(given)
        triples = [
            (d.text.string, h.text, t.text, r)
            for d in read_documents(path)
            for h, r, t in d.relations
        ]
        assert sorted(triples) == sorted(map(tuple, named_rows(given)[1:]))
    assert check_data(path).format == path.stem


@pytest.mark.parametrize("name", WRITERS)
def test_line_ends_blank_lines_and_a_byte_order_mark_change_nothing(write, name):
    text = WRITERS[name](list(pairs(0)))
    saved = (
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        "\n" + text.replace("\n", "\n\n"),
        text.strip(),
    )
    assert len({check_data(write(name, one)).fingerprint for one in saved}) == 1


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
@pytest.mark.parametrize(
    "save",
    [
        lambda rows: table(rows, ";"),
        lambda rows: table(rows, "\t"),
        lambda rows: table(rows, "|"),
        lambda rows: table(rows, quoting=csv.QUOTE_ALL),
        lambda rows: "sep=;\n" + table(rows, ";"),
        lambda rows: "".join("\t".join(row) + "\n" for row in rows),
        lambda rows: table([row[::-1] for row in rows]),
        lambda rows: table([["Sentence ", "SUBJECT", "Entity 2", "Label"], *rows[1:]]),
        lambda rows: table([["文本", "头实体", "尾实体", "关系"], *rows[1:]]),
        lambda rows: table([[i - 1 if i else "", *row] for i, row in enumerate(rows)]),
        lambda rows: table([["My text, 2027", "", "", ""], [], *rows, ["", "", "", ""]]),
        lambda rows: table([[*row, "notes", "", ""] for row in rows]),
        lambda rows: table(rows[:3]) + "\ufeff" + table(rows[:1] + rows[3:]),
        lambda rows: table([["Tags such as <e1> are optional"], [*NAMED[:3], "Type"], *rows[1:]]),
        lambda rows: table([[f" {cell} " for cell in row] for row in rows]),
    ],
)
def test_a_table_as_people_save_it(write, name, save):
    for seed in range(10):
        assert facts(write(name, save(named_rows(pairs(seed))))) == sorted(pairs(seed))


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("order", ["ls", "sl", "isl"])
def test_marked_sentences_need_no_header(write, order, delimiter):
    cells = ({"i": i, "s": marked(*pair[:3]), "l": pair[3]} for i, pair in enumerate(pairs(1)))
    text = table(([row[key] for key in order] for row in cells), delimiter)
    assert facts(write("data.tsv", text)) == sorted(pairs(1))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("text,head,tail,relation\nAnn, I hear, met Bo,Ann,Bo,met", "line 2: it has 6 cells"),
        ('text,head,tail,relation\n"Ann met Bo,Ann,Bo,met\nx,y,z,r', "line 2: a quote is out"),
        ("text,head,tail,relation\n\nAnn met Bo,Ann,Cy,met", "line 3: the tail 'Cy' is not in"),
        ("text,head,tail,relation\nAnn met Bo,Ann,,met", "line 2: it has neither <e1>"),
        ("text,head,tail,relation\nAnn met Bo,Ann,Bo,", "line 2: the sentence has no label"),
        ("text,head,tail,label,relation\nAnn met Bo,Ann,Bo,1,met", "both 'label' and 'relation'"),
        ("text,head,tail,label,head_start\nAnn met Bo,Ann,Bo,met,1", "not at character 1"),
        ("text,label,note\n<e1>A</e1> met <e2>B</e2>, I hear,met", "seems to go on with ' I hear'"),
        ("Today, <e1>A</e1> <e2>B</e2>\nAlas, <e1>C</e1> <e2>D</e2>", "its columns are unclear"),
        ("A B,met\n<e1>A</e1> <e2>B</e2>,met\n<e1>C</e1> <e2>D</e2>,met", "line 1: it has neither"),
        ("text,label\n" + "a" * 1_000_001, "over the limit of 1,000,000"),
        ("Ann met Bo,Ann,Bo,met", "no column named text"),
        ("<e1>A</e1> <e2>B</e2>\tmet\tnews", "its columns are unclear"),
        ("text\nAnn met Bo", "line 2: the text has no pair of entities"),
    ],
    ids=range(14),
)
def test_a_faulty_table_names_the_cause(write, text, message):
    with pytest.raises(BenchError, match=message):
        read_examples(write("data.csv", text))


def test_where_a_rows_entities_are_placed(write):
    rows = [
        ["text", "head", "tail", "label", "head_start"],
        ["Romeo left Rome for Bari", "Rome", "Bari", "r", ""],
        ["Storms cause floods", "storms", "flood", "r", ""],
        ["箱体外的箱体有气缸", "箱体", "气缸", "r", ""],
        ["箱体内的箱体有气缸", "箱体", "气缸", "r", "0"],
        ["北京大学位于北京", "北京大学", "北京", "r", ""],
        ["'- Tea is  hot", "Tea", "hot", "r", "2"],
    ]
    path = write("data.csv", table(rows))
    assert [e.instance[1:3] for e in read_examples(path)] == [
        ((2, 3), (4, 5)),
        ((0, 1), (2, 3)),
        ((4, 6), (7, 9)),
        ((0, 2), (7, 9)),
        ((0, 4), (6, 8)),
        ((1, 2), (3, 4)),
    ]
    assert [f.place for f in check_data(path).faults if f.kind == "ambiguous"] == [
        "line 4",
        "line 6",
    ]


def test_a_json_rows_label_may_be_a_list_of_one(write):
    def read(label):
        record = json.dumps({"text": "<e1>A</e1> <e2>B</e2>", "label": label})
        return read_examples(write("data.jsonl", record), labelled=False)[0].relation

    assert [read(label) for label in (["in"], [], float("nan"), 3)] == ["in", None, None, "3"]
    for label in (["a", "b"], "\ud83d"):
        with pytest.raises(BenchError, match="line 1"):
            read(label)


def test_a_named_null_label_is_no_relation_in_extraction_either(write):
    rows = [[f"a{i} b", f"a{i}", "b", ["in", "none"][i % 2]] for i in range(40)]
    make = TaskMaker(settings={"data.null": "none"})
    assert make("extract", str(write("a.csv", table([NAMED, *rows]))))[0].schema.relations == (
        "in",
    )


STANDOFF = (
    "T1\tCity 4 12\tNew York\nT2\tLand 19 26\tAmerica\nT3\tCity 0 3;8 12\tOld York\n"
    "R1\tin Arg1:T1 Arg2:T2\nR2\tin Arg2:T2 Arg1:E1\nE1\tCity:T3\nA1\tOld T3\n#1\tNote T1\tWhy?\n"
)


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_brat_folder(write, end, counted):
    write("brat/a.txt", f"\ufeffOld New York{end}is in America{end}")
    standoff = STANDOFF.replace("19 26", "20 27") if counted else STANDOFF
    [document] = read_documents(write("brat/a.ann", standoff.replace("\n", end)).parent)
    assert [(h.text, h.type, r, t.span) for h, r, t in document.relations] == [
        ("New York", "City", "in", (19, 26)),
        ("Old New York", "City", "in", (19, 26)),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("19 26", "16 23", r"a\.ann: its line 2 names 'America'"),
        ("Arg1:T1", "Arg1:T9", "its line 4 points to a missing entity, T9"),
        ("R1\tin", "R1", "its line 4 is no entity"),
    ],
)
def test_a_faulty_brat_file_names_the_line(write, old, new, message):
    write("brat/a.txt", "Old New York is in America")
    with pytest.raises(BenchError, match=message):
        read_documents(write("brat/a.ann", STANDOFF.replace(old, new)).parent)


@pytest.mark.filterwarnings("ignore:.* lack an entity")
@pytest.mark.parametrize("name", [*WRITERS, "brat.ann"])
def test_a_mutated_file_is_read_or_refused_and_never_crashes(write, tmp_path, name):
    write("brat.txt", "Old New York is in America")
    clean = (WRITERS[name](list(pairs(0, 3))) if name in WRITERS else STANDOFF).encode()
    patches = [
        b"",
        b"9",
        b"[",
        b"{",
        b'"',
        b"\xff",
        b"\0",
        b"null",
        b"-",
        b"\n",
        b"\t",
        b",",
        b"\r",
    ]
    rng, refused = random.Random(0), 0
    for _ in range(150):
        at = rng.randrange(len(clean))
        (tmp_path / name).write_bytes(
            clean[:at] + rng.choice(patches) + clean[at + rng.randint(0, 9) :]
        )
        for read in (check_data, read_examples, read_documents):
            try:
                read(tmp_path / name)
            except BenchError:
                refused += 1
    assert 60 < refused < 440


@pytest.mark.filterwarnings("ignore:.* lack an entity")
@pytest.mark.parametrize("task_name", ["classify", "2w1s"])
def test_absent_triples_are_counted_in_notes_or_rejected(write, task_name):
    def make_task(absent_count):
        names = ["Jar"] * absent_count + ["jar"] * (40 - absent_count)
        records = [
            {"text": f"jar {i} has a lid", "triple_list": [[name, f"r{i % 2}", "lid"]]}
            for i, name in enumerate(names)
        ]
        return TaskMaker()(task_name, str(write("triples.json", records)))[0]

    assert make_task(13).notes[0].split()[1] == "13"
    with pytest.raises(BenchError, match="21 of the 40"):
        make_task(21)
