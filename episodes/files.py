"""Reading text and checked JSON, and writing files that are either whole or absent."""

import gc
import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import TypeAdapter, ValidationError

from relshot.episodes.errors import BenchError

MAX_BYTES = 2**30


def read_text(path: Path, newline: str | None = None) -> str:
    """The text of a UTF-8 file, with every line end as a newline unless `newline` is ""."""
    try:
        with _reading(path), path.open(encoding="utf-8-sig", newline=newline) as file:
            return file.read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BenchError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from None


def read_json[T](
    path: Path, shape: type[T], expected: str, convert: Callable[[Any], Any] | None = None
) -> T:
    """Parse `path` as `shape`. `expected` describes that shape to someone whose file lacks it.

    `convert` gets each object as it is parsed.
    """
    hook = (lambda pairs: convert(unique_keys(pairs))) if convert else unique_keys
    try:
        with _reading(path):
            content = json.loads(path.read_bytes(), object_pairs_hook=hook)
        return TypeAdapter(shape).validate_python(content)
    except ValidationError as error:
        raise BenchError(f"{path}, {first_fault(error)}. Expected {expected}.") from None
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{path} is not readable JSON: {error}. Expected {expected}.") from None


def unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A JSON object. The parser's own would keep the last of a repeated key, and lose the rest."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} occurs twice in one object")
    return mapping


def first_fault(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    fault = error.errors()[0]
    place = "".join(f"[{step!r}]" for step in fault["loc"]) or "the top level"
    return f"at {place}: {fault['msg'].removeprefix('Value error, ')}"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise BenchError(f"{path} is larger than the limit of 1 GiB. Split or sample it.")
        if not path.is_file() and not path.is_dir():  # Its size is unknown.
            raise BenchError(f"{path} is a pipe or a device. Save its content to a file.")
        yield
    except OSError as error:
        raise BenchError(f"Cannot read {path}: {error.strerror}.") from None


@contextmanager
def without_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycles. The collector would double its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def check_apart(written: Iterable[str | Path | None], read: Iterable[str | Path | None]) -> None:
    """Refuse to write over a file that is read, or over one in a folder that is."""
    sources = [Path(path).expanduser().resolve() for path in read if path]
    for target in (Path(path).resolve() for path in written if path):
        if target in sources or (target.exists() and target.parent in sources):
            raise BenchError(f"Writing {target} would overwrite the input. Name different files.")
        sources.append(target)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once the block has ended well."""
    partial = path.parent / f".{path.name}.{uuid4().hex[:8]}.partial"
    if os.path.exists(path) and not os.path.isfile(path):
        raise BenchError(f"Cannot write {path}: it is a folder, a pipe or a device.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("r+b") as file:  # Else a power cut can leave the name without content.
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise BenchError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")
