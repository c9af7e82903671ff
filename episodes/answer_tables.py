"""Predictions as a table, with a row for each pair of entities. It can be read back as data."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from relshot.episodes.formats.tables import write_rows
from relshot.episodes.sentences import confidence

SUFFIXES = ".csv", ".tsv"
_COLUMNS = "id", "text", "head", "tail", "relation", "score"
_OFFSETS = "head_start", "head_end", "tail_start", "tail_end"


def write_table(answers: Sequence[Mapping[str, Any]], path: Path) -> None:
    write_rows((row for answer in answers for row in _rows(answer)), _COLUMNS + _OFFSETS, path)


def _rows(answer: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    if "label" in answer:
        score = confidence(answer.get("scores"), answer["label"])
        yield _row(answer, answer["offsets"], answer["label"], score)
    for relation in answer.get("relations", ()):
        ends = {role: answer["entities"][relation[role]] for role in ("head", "tail")}
        offsets = {role: (entity["start"], entity["end"]) for role, entity in ends.items()}
        score = min(relation.get("scores", {}).values(), default=None)
        yield _row(answer, offsets, relation["type"], score)


def _row(answer: Mapping[str, Any], offsets: Any, label: str, score: Any) -> dict[str, Any]:
    text, head, tail = answer["text"], offsets["head"], offsets["tail"]
    cells = answer["id"], text, text[slice(*head)], text[slice(*tail)], label, score, *head, *tail
    return dict(zip(_COLUMNS + _OFFSETS, cells, strict=True))
