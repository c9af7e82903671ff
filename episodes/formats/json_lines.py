"""Records one after another: JSON Lines, an indented file of them, or a JSON list."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from relshot.episodes.errors import fault
from relshot.episodes.files import unique_keys

String = Annotated[str, Field(min_length=0)]  # The bound makes pydantic check the text.
_START = re.compile(r'^[ \t]*(\[\s*)?\{\s*"', re.MULTILINE)
_BETWEEN = re.compile(r"[\s,\[\]]*")


class _Written(float):
    """A number that keeps its spelling, since 1.50 may be a name."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def holds_records(text: str) -> bool:
    return bool(_START.search(text, 0, 20_000))


def read_values(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Each record's place, and its value."""
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, parse_float=_Written)
    if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
        cause = "not readable JSON: the list does not end. Is the file cut short?"
        raise fault(path, text.count("\n") + 1, cause)
    line, start, end, count = 1, 0, 0, 0
    while (gap := _BETWEEN.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start, count = gap.end(), count + 1
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise fault(path, line, "not readable JSON: it is nested too deeply.") from None
        except ValueError as error:
            raise fault(path, line, f"not readable JSON: {error}.") from None
        yield f"line {line}" + ("" if count == line else f", record {count}"), value
