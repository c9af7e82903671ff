"""The items that a report shows: a run's worst errors, and its surest right answers."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from relshot.episodes.documents import UNTYPED, Mention, Relation
from relshot.episodes.instances import Span
from relshot.episodes.matching import identity, placer
from relshot.episodes.sentences import confidence
from relshot.episodes.shapes import OTHER_ANSWERS
from relshot.episodes.task import SUREST, WORST
from relshot.episodes.text import is_unspaced
from relshot.leaderboards.result import Result

Record = Mapping[str, Any]

_RELATIONS, _CONTEXT = 6, 60


class Piece(NamedTuple):
    text: str
    marks: str = ""
    weight: float = 0


class Line(NamedTuple):
    role: str
    pieces: Sequence[Piece]


class Case(NamedTuple):
    about: str
    right: bool
    lines: Sequence[Line]


def cases(result: Result, records: Sequence[Record]) -> list[Case]:
    if result.kind == "few-shot":
        shown = sorted((r for r in records if "pairs" in r), key=lambda r: -abs(r["margin"]))
        return [_episode(record) for record in shown]
    if result.kind == "classification":
        ranked = sorted(records, key=lambda r: -(_confidence(r) or 0))
        wrong = [r for r in ranked if r["gold"] != r["predicted"]]
        right = [r for r in ranked if r["gold"] == r["predicted"] != result.labels.null]
        return [_classified(record) for record in wrong[:WORST] + right[:SUREST]]
    faults = sorted(((_faults(r, result), r) for r in records), key=lambda pair: -len(pair[0]))
    return [_extracted(record, found) for found, record in faults[:WORST] if found]


def _episode(record: Record) -> Case:
    names = [*record["relations"], *OTHER_ANSWERS]
    gold, predicted = (names[record[key]] for key in ("gold", "predicted"))
    lines: list[Line] = []
    for pair in record["pairs"]:
        name = names[pair["position"]]
        if not lines or "attention" in pair["query"]:
            lines.append(Line("query", _tokens(pair["query"])))
        lines.append(Line(f"support for {name}", _tokens(pair["support"])))
    about = f"Gold {gold}, predicted {predicted}, by a margin of {abs(record['margin']):.3g}"
    return Case(about, gold == predicted, lines)


def _confidence(record: Record) -> float | None:
    return confidence(record.get("scores"), record["predicted"])


def _classified(record: Record) -> Case:
    about = f"Sentence {record['id']}: gold {record['gold']}, predicted {record['predicted']}"
    if (score := _confidence(record)) is not None:
        about += f" ({score:.3f})"
    return Case(about, record["gold"] == record["predicted"], [Line("", _tokens(record))])


def _tokens(sentence: Record) -> list[Piece]:
    tokens, weights = sentence["tokens"], sentence.get("attention")
    if not isinstance(weights, list) or len(weights) != len(tokens) or not any(weights):
        weights = [0] * len(tokens)
    pieces, most = [], max(weights) or 1
    for i, token in enumerate(tokens):
        if i and not (is_unspaced(token[:1]) or is_unspaced(tokens[i - 1][-1:])):
            pieces.append(Piece(" "))
        marks = (role for role in ("head", "tail") if i in range(*sentence[role]))
        pieces.append(Piece(token, " ".join(marks), weights[i] / most))
    return pieces


_Fault = tuple[str, Record, Record]
"""What is wrong with a relation, and its head and its tail."""


def _faults(record: Record, result: Result) -> list[_Fault]:
    types = [entity["type"] for found in (record, record["gold"]) for entity in found["entities"]]
    place = placer(record["text"], result.metric, types)

    def keyed(found: Record) -> Iterator[tuple[object, tuple[str, Record, Record]]]:
        for relation in found["relations"]:
            head, tail = (found["entities"][relation[role]] for role in ("head", "tail"))
            triple = Relation(_mention(head), relation["type"], _mention(tail))
            yield identity(triple, place, result.labels.symmetric), (triple.type, head, tail)

    gold, given = dict(keyed(record["gold"])), dict(keyed(record))
    return [
        (f"{verb} {type}: {_named(head)} → {_named(tail)}", head, tail)
        for verb, ours, theirs in (("missed", gold, given), ("spurious", given, gold))
        for key, (type, head, tail) in ours.items()
        if key not in theirs
    ]


def _mention(entity: Record) -> Mention:
    span = Span(entity["start"], entity["end"]) if "start" in entity else None
    return Mention(entity["text"], span, entity["type"])


def _named(entity: Record) -> str:
    return entity["text"] + ("" if entity["type"] == UNTYPED else f" ({entity['type']})")


def _extracted(record: Record, faults: Sequence[_Fault]) -> Case:
    # Some of each kind, since the missed ones come first.
    shown = faults[:: -(-len(faults) // _RELATIONS)]
    lines = [Line(role, _excerpt(record["text"], head, tail)) for role, head, tail in shown]
    some = f", {len(shown)} of them shown" if len(shown) < len(faults) else ""
    return Case(f"Wrong relations in this text: {len(faults)}{some}", False, lines)


def _excerpt(text: str, head: Record, tail: Record) -> list[Piece]:
    """The text around two entities. One without a position is marked where it first occurs."""
    spans = {}
    for role, entity in (("head", head), ("tail", tail)):
        if (start := entity.get("start", text.find(entity["text"]))) >= 0:
            spans[role] = start, entity.get("end", start + len(entity["text"]))
    edges = sorted({0, len(text), *(edge for span in spans.values() for edge in span)})
    pieces = []
    for start, end in pairwise(edges):
        part = text[start:end]
        marks = " ".join(role for role, span in spans.items() if start in range(*span))
        if not marks and len(part) > 2 * _CONTEXT:
            part = part[: _CONTEXT * (start > 0 or not spans)] + " … "
            part += text[end - _CONTEXT : end] * (end < len(text))
        pieces.append(Piece(part, marks))
    return pieces
