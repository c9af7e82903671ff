"""What a data file or folder holds, which tasks it can serve, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from relshot.episodes.conversion import as_examples
from relshot.episodes.downloads import is_official_file
from relshot.episodes.errors import BenchError
from relshot.episodes.files import without_collection
from relshot.episodes.folders import data_files
from relshot.episodes.formats.contents import PLAIN, SUFFIXES, Contents, Item, read_contents
from relshot.episodes.formats.documents import UNLABELLED
from relshot.episodes.formats.tables import is_ambiguous
from relshot.episodes.instances import Corpus, Example
from relshot.episodes.items import content_fingerprint, labels_of
from relshot.episodes.labels import find_null
from relshot.episodes.overlap import compute_text_key
from relshot.episodes.relabeling import list_labels, normalize_labels

FaultKind = Literal[
    "unreadable", "unlabelled", "duplicate", "conflict", "absent", "ambiguous", "small", "overlap"
]
_ENOUGH = 6  # For five shots and a query.


class Fault(BaseModel):
    kind: FaultKind
    place: str
    cause: str


class DataReport(BaseModel):
    format: str
    instances: int
    """Sentences or documents."""
    relations: int
    """Labelled pairs."""
    labels: int
    fingerprint: str
    """Of the content, whatever its order, its ids and the way it is saved."""
    splits: dict[str, int]
    label_counts: dict[str, int]
    null: str | None
    words: dict[str, float]
    tasks: dict[str, str]
    """Those that it can serve, each with a remark."""
    faults: list[Fault]

    @property
    def refused(self) -> list[Fault]:
        """The faults for which a run would refuse it."""
        return [fault for fault in self.faults if fault.kind in ("unreadable", "unlabelled")]


@without_collection()
def check_data(path: str | Path, null: str = "auto") -> DataReport:
    files = data_files(Path(path).expanduser())
    parts = {role: read_contents(file, strict=False) for role, file in files.items()}
    for contents in parts.values():
        if not contents.items:
            raise contents.error(*contents.faults[0])
    read = [item for contents in parts.values() for item in contents.items]
    if not any(isinstance(item, Example) or item.labels for item in read):
        for contents in parts.values():
            if contents.path.suffix.lower() not in (*SUFFIXES, ""):
                raise BenchError(f"{contents.path} is in no format that is known.")
    official = [item for c in parts.values() if is_official_file(c.path) for item in c.items]
    items = normalize_labels(read, labels_of(official))
    places = [
        f"{contents.path.name}, {place}" if len(parts) > 1 else place
        for contents in parts.values()
        for place in contents.places
    ]
    roles = [role for role, contents in parts.items() for _ in contents.items]
    counts = Counter(label for item in items for label in list_labels(item))
    corpus = Corpus("", (e for item in items for e in _pairs(item)), find_null(counts, null))
    lengths = [len(i.instance.tokens if isinstance(i, Example) else i.text.words) for i in items]
    percentiles = np.percentile(lengths, [0, 50, 95, 100]).tolist()
    faults = [*_unreadable(parts), *_of_items(items, places, roles), *_small(corpus)]
    return DataReport(
        format=", ".join(dict.fromkeys(name for c in parts.values() for name in c.formats)),
        instances=len(items),
        relations=counts.total(),
        labels=len(counts),
        fingerprint=content_fingerprint(items),
        splits={role: len(contents.items) for role, contents in parts.items() if role},
        label_counts=dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))),
        null=corpus.null,
        words=dict(zip(["least", "median", "95%", "most"], percentiles, strict=True)),
        tasks=dict(_tasks(items, corpus, any(PLAIN in c.formats for c in parts.values()))),
        faults=faults,
    )


def _pairs(item: Item) -> list[Example]:
    return [item] * bool(item.relation) if isinstance(item, Example) else as_examples(item, "")


def _unreadable(parts: Mapping[str, Contents]) -> Iterator[Fault]:
    for contents in parts.values():
        faults = list(contents.faults)
        if PLAIN in contents.formats and any(item.labels for item in contents.items):
            faults.append((contents.formats[PLAIN], UNLABELLED))
        for place, cause in faults:
            where = f"{contents.path.name}, {place}" if len(parts) > 1 else place
            yield Fault(kind="unreadable", place=where, cause=cause)


def _of_items(items: list[Item], places: list[str], roles: list[str]) -> Iterator[Fault]:
    inputs: dict[object, int] = {}
    texts: dict[str, int] = {}
    labelled = any(item.labels for item in items)
    for i, item in enumerate(items):
        found: dict[FaultKind, str] = {}
        pair = isinstance(item, Example)
        key = item.instance if isinstance(item, Example) else item.text.string
        if (first := texts.setdefault(compute_text_key(item), i)) != i and roles[first] != roles[i]:
            found["overlap"] = f"its text is also at {places[first]}."
        if (same := inputs.setdefault((roles[i], key), i)) != i:
            if items[same].digest == item.digest:
                found["duplicate"] = f"it repeats {places[same]}."
            else:
                found["conflict"] = f"it has the input of {places[same]}, and other labels."
        if pair and labelled and not item.labels:
            found["unlabelled"] = "the sentence has no label, as others do."
        if isinstance(item, Example) and is_ambiguous(item):
            found["ambiguous"] = "an entity occurs more than once; the nearest pair is taken."
        if not isinstance(item, Example) and item.absent:
            found["absent"] = "a triple names something that the text lacks."
        yield from (Fault(kind=kind, place=places[i], cause=why) for kind, why in found.items())


def _small(corpus: Corpus) -> Iterator[Fault]:
    for relation, size in zip(corpus.relations, corpus.sizes.tolist(), strict=True):
        if size < _ENOUGH:
            cause = f"it has {size} distinct instances, and 5-shot episodes need {_ENOUGH}."
            yield Fault(kind="small", place=f"relation {relation}", cause=cause)


def _tasks(items: list[Item], corpus: Corpus, plain: bool) -> Iterator[tuple[str, str]]:
    sizes = corpus.sizes[corpus.sizes > 1]
    if len(sizes) > 1 and not plain:
        rest = ", with --set data.min_size=2" * (len(sizes) < len(corpus.sizes))
        yield "NwKs", f"up to {len(sizes)} ways and {sizes.min() - 1} shots{rest}"
    if len(corpus.relations) + bool(corpus.null) > 1 and not plain:
        yield "classify", "its labelled pairs"
    if corpus.relations and not plain:
        by_pairs = isinstance(items[0], Example)
        yield "extract", "sound only if every related pair is labelled" if by_pairs else "its texts"
    has_pairs = isinstance(items[0], Example) or corpus.relations
    yield "predict", "with any run" if has_pairs and not plain else "with an extraction run"
