"""SemEval-2010 Task 8's text format: a marked sentence, its label and a comment, a line each."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from relshot.episodes.errors import fault
from relshot.episodes.instances import Example
from relshot.episodes.text import TAG, marked_example

EXPECTED = 'Expected id<TAB>"a sentence with <e1>…</e1> and <e2>…</e2>", then a line with its label'

_TAB_ID = re.compile(r'"?([^\t<"]*)"?\t\s*')
_NUMBER_ID = re.compile(r'"?(\d+)"?[\t ,;]+')
_SURE_ID = re.compile(r'"?\d+"?(\t|[ ,;]+")')
_COMMENT = re.compile(r'"?comments?\s*(:|$)', re.IGNORECASE)
_COLUMN = re.compile(r'\t|"[,;]"[^"<]*"$')
_SENTENCE_END = tuple(".!?\u3002\uff01\uff1f")


@dataclass
class _Record:
    line: int
    text: str
    label: str | None = None
    label_line: int = 0


def read(path: Path, text: str) -> Iterator[tuple[int, Callable[[], Example]]]:
    """Each record's line, and what reads it."""
    records = _records(path, text)
    # A sentence may begin with a number. That is an id if every sentence has one.
    numbered = all(_NUMBER_ID.match(record.text) for record in records)
    numbered &= len(records) > 1 or any(_SURE_ID.match(record.text) for record in records)
    for record in records:
        yield record.line, partial(_example, record, numbered)


def _example(record: _Record, numbered: bool) -> Example:
    named = (_NUMBER_ID if numbered else _TAB_ID).match(record.text)
    sentence = _unquoted(record.text[named.end() :] if named else record.text, bool(named))
    return marked_example(named[1].strip() if named else "", sentence, record.label)


def _records(path: Path, text: str) -> list[_Record]:
    """No line may pass for a title or a label if it could be a sentence that lacks its tags."""
    records: list[_Record] = []
    title = previous = 0
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line:
            continue
        marked = TAG.search(line) or _SURE_ID.match(line)
        after_label = records and records[-1].label_line == previous
        previous = number
        if _COMMENT.match(line) and (after_label or not marked):
            continue
        if marked:
            records.append(_Record(number, line))
        elif not records:
            title = title or number
        elif records[-1].label or line.rstrip('"').endswith(_SENTENCE_END):
            raise _stray(path, number)
        else:
            records[-1].label, records[-1].label_line = line, number

    labelled = [record for record in records if record.label]
    bare = [record for record in records if not record.label]
    if len(labelled) >= len(bare) > 0:
        raise fault(path, bare[0].line, f"the sentence has no label, as others do. {EXPECTED}.")
    if labelled and bare:
        raise _stray(path, labelled[0].label_line)
    if title and bare and not _SURE_ID.match(bare[0].text):
        raise _stray(path, title)
    return records


def _stray(path: Path, line: int) -> Exception:
    return fault(path, line, f"neither a whole marked sentence nor its label. {EXPECTED}.")


def _unquoted(sentence: str, has_id: bool) -> str:
    opened, closed = sentence.startswith('"'), sentence.endswith('"')
    if _COLUMN.search(sentence) or (has_id and opened and not closed):
        raise ValueError("the line has another column, or does not end with the sentence's quote")
    return sentence[1:-1] if opened and closed else sentence
