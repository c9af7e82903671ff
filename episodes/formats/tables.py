"""CSV and TSV: a row has a marked sentence, or a text with its head and its tail."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from relshot.episodes.addressing import likeliest_pair, occurrences
from relshot.episodes.documents import Document, Text
from relshot.episodes.errors import BenchError, fault
from relshot.episodes.extras import SourceRecord
from relshot.episodes.files import write_text
from relshot.episodes.instances import Example, Span, squeezed
from relshot.episodes.text import MAX_LENGTH, TAG, as_text, at_offsets, marked_example, within_limit

_NAMES = {
    "text": "text sentence sent markedsentence sentencetext 文本 句子",
    "head": "head headentity subject subj e1 entity1 头实体 主体 实体1",
    "tail": "tail tailentity object obj e2 entity2 尾实体 客体 实体2",
    "relation": "relation relationtype relationlabel relationship rel label predicate 关系 标签",
    "id": "id sentenceid",
    "head_start": "headstart e1start",
    "tail_start": "tailstart e2start",
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names.split()}
_LABEL_IF_NO_OTHER = {"type", "class", "category"}
_DELIMITERS = "\t,;|"
_TOP = 20_000  # The characters in which a header is looked for.
_ADVICE = (
    "Give it a header row: text, head, tail, relation; or sentence, with <e1> and <e2>, and label"
)
_ESCAPED = re.compile(r"^'(?=\s*[=+\-@])")
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_FORMULA = re.compile(r"^(?=\s*[=+\-@])")


class Table(NamedTuple):
    delimiter: str
    names: list[str]
    first: int
    """The line on which its rows start."""
    spaced: bool = False
    """Whether a space follows each delimiter."""
    label_aliases: Sequence[str] = ()
    """The header's own name for the column that `names` calls `label`."""

    @property
    def format(self) -> str:
        return "tsv" if self.delimiter == "\t" else "csv"


def header(text: str, named: bool = False) -> Table | None:
    """The first row that names a text column. Titles may be above it.

    Unless the file is `named` as a table, that row must name what else a table needs.
    """
    found = []
    for number, line in enumerate(text[:_TOP].split("\n"), 1):
        if "</e" in line.lower():
            break
        splits = {
            d: next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in _DELIMITERS
        }
        delimiter = max(splits, key=lambda d: (sum(map(bool, map(_role, splits[d]))), d == ","))
        names = [name.strip() for name in splits[delimiter]]
        aliases = []
        if "relation" not in map(_role, names):
            aliases = [name for name in names if name.lower() in _LABEL_IF_NO_OTHER]
            names = ["label" if name in aliases else name for name in names]
        if "text" in (roles := set(map(_role, names))):
            found.append(Table(delimiter, names, number + 1, f"{delimiter} " in line, aliases))
            if roles & {"relation", "id"} or roles >= {"head", "tail"}:
                return found[-1]
    return found[0] if found and named else None


def find(path: Path, text: str, named: bool) -> Table | None:
    """A file that is `named` as a table may have no header at all."""
    if (table := header(text, named)) or not named:
        return table
    lines = enumerate(text.split("\n"), 1)
    tagged = {n: bool(TAG.search(line)) for n, line in lines if line.strip(f' "{_DELIMITERS}')}
    marked = [number for number in tagged if tagged[number]]
    if not marked:
        raise BenchError(f"{path} has no column named text or sentence. {_ADVICE}.")
    if 3 * len(marked) < 2 * sum(number >= marked[0] for number in tagged):
        return None  # Labels on lines of their own, as in SemEval's text.
    return _inferred(path, text, marked[0])


def read(path: Path, text: str, table: Table) -> Iterator[tuple[int, Callable[[], Any]]]:
    """Each row's line, and what reads it."""
    try:
        _by_role(dict.fromkeys(table.names), table.names)
    except ValueError as error:
        raise fault(path, table.first - 1, f"{error}.") from None
    for line, cells in _rows(path, text, table):
        repeated = [cell.strip(' "\ufeff') for cell in cells] == table.names  # In joined files.
        if not repeated:
            yield line, partial(_from_cells, table, cells)


def is_pair(record: Mapping[str, Any]) -> bool:
    """Whether a JSON record is like a row with entities."""
    values = {_role(name): value for name, value in record.items()}
    return "head" in values or bool(TAG.search(str(values.get("text"))))


def id_in(record: Mapping[str, Any]) -> str:
    """Its id, if it has one that fits in a cell."""
    value = _by_role(record, ()).get("id")
    return "" if isinstance(value, list | dict) else _as_string("id", value).strip()


def from_record(record: Mapping[str, Any], label_aliases: Sequence[str] = ()) -> Example | Document:
    row = {role: _as_string(role, value) for role, value in _by_role(record, record).items()}
    text, name, label = within_limit(row.get("text", "")), row.get("id", ""), row.get("relation")
    if not text.strip():
        raise ValueError("its text is empty")
    is_marked = bool(TAG.search(text))
    label_keys, entity_keys = _find_gold_keys(tuple(record), is_marked)
    source = SourceRecord(record, label_keys=(*label_keys, *label_aliases), entity_keys=entity_keys)
    if is_marked:
        return marked_example(name.strip(), text, label, source)
    if not row.keys() & {"head", "tail", "relation"}:
        return Document(as_text(text), source=record)
    if not (row.get("head", "").strip() and row.get("tail", "").strip()):
        raise ValueError("it has neither <e1> and <e2> in its text, nor both a head and a tail")
    words = as_text(text)
    head, tail = likeliest_pair(*(places(words, row, role) for role in ("head", "tail")))
    return Example(name.strip(), at_offsets(text, head, tail), label, source, text)


def places(text: Text, row: Mapping[str, str], role: str) -> list[Span]:
    """Where the row's head or tail may be: as it is written, or else in any case and spacing."""
    name, start = row[role].strip(), row.get(f"{role}_start", "").strip().removesuffix(".0")
    if start:
        span = Span(int(start), int(start) + len(name)) if start.isdecimal() else Span(0, 0)
        if squeezed(found := text.string[slice(*span)]) != squeezed(name):
            raise ValueError(
                f"the {role} {name!r:.60} is not at character {start}: {found!r:.60} is"
            )
        return [span]
    edges = text.edges()
    loosely = re.finditer(r"\s+".join(map(re.escape, name.split())), text.string, re.IGNORECASE)
    exact, loose = occurrences(text, name, edges), [Span(*match.span()) for match in loosely]
    whole = ([span for span in spans if edges.issuperset(span)] for spans in (exact, loose))
    if spans := next(filter(None, [*whole, exact, loose]), None):
        return spans
    raise ValueError(f"the {role} {name!r:.60} is not in its text")


def is_ambiguous(example: Example) -> bool:
    """Whether it is a row whose head or tail occurs more than once, with nothing to say which."""
    try:
        row = {role: _as_string(role, v) for role, v in _by_role(example.source, ()).items()}
        if not row.keys() >= {"text", "head", "tail"} or row["text"] != example.text:
            return False
        return any(places(as_text(row["text"]), row, role)[1:] for role in ("head", "tail"))
    except ValueError:  # Its entities were read from its tags, or by another format's rules.
        return False


def write_rows(rows: Iterable[Mapping[str, Any]], names: Sequence[str], path: Path) -> None:
    """With a byte-order mark, by which spreadsheets know UTF-8."""
    delimiter = "," if path.suffix.lower() == ".csv" else "\t"
    writer = csv.writer(out := StringIO(), delimiter=delimiter)
    writer.writerows([names, *([as_cell(row.get(name)) for name in names] for row in rows)])
    write_text(path, f"\ufeff{out.getvalue()}")


def as_cell(value: Any) -> Any:
    """Text that a spreadsheet would take for a formula starts with an apostrophe."""
    return _FORMULA.sub("'", value) if isinstance(value, str) else value


@lru_cache(1024)
def _role(name: str) -> str | None:
    return _ROLES.get(re.sub(r"[\W_]", "", name.lower()))


@lru_cache(64)
def _find_gold_keys(keys: tuple[str, ...], is_marked: bool) -> tuple[list[str], list[str]]:
    """Return the keys of a row's label, and those that identify its entities."""
    entity_roles = {"head", "tail", "head_start", "tail_start"} | ({"text"} if is_marked else set())
    return (
        [key for key in keys if _role(key) == "relation"],
        [key for key in keys if _role(key) in entity_roles or key in ("head_end", "tail_end")],
    )


def _by_role(record: Mapping[str, Any], distinct: Iterable[str]) -> dict[str, Any]:
    seen: dict[str | None, str] = {}
    for name in filter(_role, distinct):
        if (role := _role(name)) in seen and role != "id":
            raise ValueError(f"both {seen[role]!r} and {name!r} could be the {role}; rename one")
        seen[role] = name
    return {role: value for name, value in record.items() if (role := _role(name))}


def _as_string(role: str, value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:  # As labelling tools export one label, or none.
        value = value[0] if value else None
    if isinstance(value, list | dict):
        raise ValueError(f"its {role} must be one string, not {value!r:.60}")
    missing = value is None or value != value  # pandas writes NaN.
    return "" if missing else str(value).encode().decode()  # Half a surrogate pair raises here.


def _from_cells(table: Table, cells: list[str]) -> Example | Document:
    names, advice = table.names, "a cell that holds the separator needs quotes around it"
    named = max(i for i, name in enumerate(names) if name) + 1
    if any(cell.strip() for cell in cells[named:]):
        raise ValueError(f"it has {len(cells)} cells, and the header {named}; {advice}")
    after = cells[list(map(_role, names)).index("text") + 1 :]
    spaced = [cell[0] == " " for cell in after if cell.strip()]
    if table.delimiter in ",;" and spaced and spaced[0] and not all(spaced):
        raise ValueError(f"its text seems to go on with {after[0]!r:.40}; {advice}")
    cells = [_ESCAPED.sub("", cell) for cell in cells] + [""] * len(names)
    return from_record(dict(zip(names, cells, strict=False)), table.label_aliases)


def _rows(path: Path, text: str, table: Table) -> list[tuple[int, list[str]]]:
    """Those that are not empty. In a TSV file, quotes are often plain characters."""
    csv.field_size_limit(MAX_LENGTH)
    tabs = table.delimiter == "\t"
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE)[: 1 + tabs]:
        lines = (line[0] for line in islice(_LINE.finditer(text), table.first - 1, None))
        dialect: Any = {"delimiter": table.delimiter, "quoting": quoting}
        reader = csv.reader(lines, strict=True, skipinitialspace=table.spaced, **dialect)
        rows, line = [], table.first
        try:
            for cells in reader:
                if tabs and any("\n" in cell and "\t" in cell for cell in cells):
                    raise csv.Error
                rows += [(line, cells)] * any(map(str.strip, cells))
                line = table.first + reader.line_num
        except csv.Error as error:
            long = f"a cell is over the limit of {MAX_LENGTH:,} characters, or " * (
                "limit" in str(error)
            )
            continue
        return rows
    raise fault(path, line, f'{long}a quote is out of place. Within a quoted cell, write " as "".')


def _inferred(path: Path, text: str, first: int) -> Table:
    """Beside the marked sentences there may be numbers that count the rows, and the labels."""
    found = []
    for delimiter in _DELIMITERS:
        with suppress(BenchError, ValueError):  # Its quotes, or its rows' lengths, do not fit.
            rows = _rows(path, text, Table(delimiter, [], first))
            found.append((delimiter, list(zip(*(cells for _, cells in rows), strict=True))))
    for delimiter, columns in sorted(found, key=lambda table: len(table[1]) == 1)[:1]:
        names = list(map(_inferred_name, columns))
        if names.count("text") == 1 and names.count("label") <= 1 and "?" not in names:
            labels = set(columns[names.index("label")] if "label" in names else ())
            above = enumerate(text.split("\n", first)[: first - 1], 1)
            untagged = (n for n, line in above if labels.intersection(line.split(delimiter)))
            return Table(delimiter, names, next(untagged, first))
    raise BenchError(f"{path} has no header, and its columns are unclear. {_ADVICE}.")


def _inferred_name(column: Sequence[str]) -> str:
    """Labels recur. Other words that never do may be pieces of the sentences."""
    if any(map(TAG.search, column)):
        return "text"
    if not any(map(str.strip, column)):
        return ""
    if len({*column}) < len(column):
        return "label"
    return "id" if all(cell.strip().isdecimal() for cell in column) else "?"
