"""Word vectors from a user's GloVe, word2vec or fastText file."""

import mmap
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from relshot.episodes.downloads import Origin
from relshot.episodes.errors import BenchError
from relshot.episodes.places import data_dir

Vector = NDArray[np.float32]

GLOVE_ORIGIN = Origin(
    "glove", "nlp/data", "--set vectors=encoder", ("glove.6B.zip", ""), "stanford"
)
_GLOVE_FILES = "glove.6B.50d.txt", "glove.6B.100d.txt"

_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?(\d+)[ \t](\d+)\s*\n")
_NUMBER = re.compile(rb"-?\d+(\.\d+)?(e-?\d+)?")
_TEXT_ROW = re.compile(rb"[^\n]*?[ \t][-+.\deE \t]{3,}\r?\n")


def find_vectors(name: str) -> Path:
    """Return the user's file of that name. The presets' GloVe files are downloaded if absent."""
    for path in (Path(name).expanduser(), data_dir() / name):
        if os.path.isfile(path):
            return path
    if name in _GLOVE_FILES:
        return GLOVE_ORIGIN.locate(name).path
    raise BenchError(
        f"There is no word vector file {name[:200]}, here or in {data_dir()}. Put it there. "
        "A new run can also take --set "
        "vectors=PATH, or the encoder's embedding table: --set vectors=encoder, or --preset quick."
    )


def read_vectors(path: Path, limit: int) -> tuple[dict[str, int], Vector]:
    """The row of each of the first `limit` words, and the table. Such files list by frequency."""
    try:
        with (
            path.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            vectors: dict[str, Vector] = {}
            for word, vector in islice(_entries(content), limit):
                vectors.setdefault(word.decode("utf-8-sig", "replace"), vector)
        table = np.stack(list(vectors.values()))
        if not np.isfinite(table).all():
            raise ValueError("some of its numbers are not finite")
    except (OSError, ValueError) as error:
        raise BenchError(
            f"Cannot read word vectors from {path}: {error}. Expected an unzipped file with a word "
            "and its numbers on each line, or word2vec's binary format."
        ) from None
    return {word: row for row, word in enumerate(vectors)}, table


def _entries(content: mmap.mmap) -> Iterator[tuple[bytes, Vector]]:
    start = content[: 2**16]
    header = _HEADER.match(start)
    if not header:
        return _text_entries(content, 1)
    content.seek(header.end())
    count, width = map(int, header.groups())
    row = _TEXT_ROW.match(start + b"\n", header.end())
    if row and len(row[0].split()) == width + 1:
        return _text_entries(content, 2)
    return _binary_entries(content, count, width)


def _text_entries(content: mmap.mmap, first_line: int) -> Iterator[tuple[bytes, Vector]]:
    width = 0
    for number, line in enumerate(iter(content.readline, b""), first_line):
        if fields := line.split():
            width = width or len(fields) - 1
            try:
                # A few of GloVe's words hold spaces, so the numbers are counted from the right.
                word = fields[:-width]
                if not word or (word[1:] and _NUMBER.fullmatch(word[-1])):
                    raise ValueError
                yield b" ".join(word), np.array(fields[-width:], np.float32)
            except ValueError:
                raise ValueError(f"line {number} is not a word and {width} numbers") from None


def _binary_entries(content: mmap.mmap, count: int, width: int) -> Iterator[tuple[bytes, Vector]]:
    for number in range(count):
        word = content.read(max(content.find(b" ") - content.tell(), 0) + 1).strip()
        numbers = content.read(4 * width)
        if not width or len(numbers) < 4 * width:
            raise ValueError(f"it ends at word {number + 1:,} of {count:,}")
        yield word, np.frombuffer(numbers, "<f4")
