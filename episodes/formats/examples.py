"""Any data file as pairs of entities, each in its sentence."""

import warnings
from pathlib import Path

from relshot.episodes.conversion import as_examples
from relshot.episodes.documents import Document, count_absent_triples
from relshot.episodes.errors import BenchError
from relshot.episodes.formats.contents import PLAIN, Contents, read_contents
from relshot.episodes.instances import Example
from relshot.episodes.relabeling import normalize_labels


def read_examples(
    path: Path, text: str | None = None, *, labelled: bool = True, by_id: bool = False
) -> list[Example]:
    """The examples in file order. They must have labels, or distinct ids, if that is asked for."""
    return examples_in(read_contents(path, text), labelled=labelled, by_id=by_id)


def read_labeled_examples(path: Path) -> tuple[list[Example], list[str]]:
    """Return the examples in file order, and the note on triples that could not become one.

    Raises:
        BenchError: If most triples name an entity that is not in their text.
    """
    contents = read_contents(path)
    documents = [item for item in contents.items if isinstance(item, Document)]
    absent_count = count_absent_triples(documents, path)
    note = f"skipped {absent_count:,} triples of {path.name} whose entities are not in their text"
    return examples_in(contents), [note] if absent_count else []


def examples_in(contents: Contents, *, labelled: bool = True, by_id: bool = False) -> list[Example]:
    """Labels with the same normal form get one spelling."""
    examples, absent = [], 0
    places: dict[str, str] = {}
    for number, (place, item) in enumerate(zip(contents.places, contents.items, strict=True), 1):
        if not isinstance(item, Example):
            examples += as_examples(item, str(number))
            absent += bool(item.absent)
            continue
        if labelled and not item.relation:
            raise contents.error(
                place, "the sentence has no label. bench predict takes such files."
            )
        if by_id and places.setdefault(item.id, place) != place:
            raise contents.error(place, f"the id {item.id} is also on {places[item.id]}.")
        examples.append(item)
    if PLAIN in contents.formats:
        raise contents.error(
            contents.formats[PLAIN],
            "the text has no pair of entities. Put <e1>…</e1> and <e2>…</e2> around them, or use a "
            "table with text, head, tail and relation columns.",
        )
    if not examples:
        raise BenchError(f"{contents.path} holds no sentences with a pair of related entities.")
    if absent:
        lacking = f"{absent:,} texts of {contents.path} lack an entity that their triples name."
        warnings.warn(f"{lacking} Those triples are left out.", stacklevel=1)
    return normalize_labels(examples)
