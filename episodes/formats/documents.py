"""Any data file as texts with their relations, and writing those."""

import json
from collections.abc import Iterable
from pathlib import Path

from relshot.episodes.conversion import as_documents
from relshot.episodes.documents import Document
from relshot.episodes.downloads import is_official_file
from relshot.episodes.files import write_text
from relshot.episodes.formats import spert, triples
from relshot.episodes.formats.contents import PLAIN, read_contents
from relshot.episodes.formats.examples import examples_in
from relshot.episodes.items import labels_of
from relshot.episodes.relabeling import drop_null_relations, normalize_labels

UNLABELLED = "the text has neither triple_list nor relations; write [] if there are none."


def read_documents(
    path: Path,
    text: str | None = None,
    *,
    labelled: bool = True,
    null: str = "auto",
    known_relations: Iterable[str] = (),
    known_entities: Iterable[str] = (),
    is_benchmark: bool = False,
) -> list[Document]:
    """The documents in file order. Unless they are to be `labelled`, no label is read.

    Relations with the `null` label are dropped. Labels and entity types get one spelling each,
    that of `known_relations` and `known_entities` where these have it. A file of a public
    benchmark, declared by `is_benchmark` or recognized by its checksum, keeps its own labels.
    """
    contents = read_contents(path, text, labels=labelled)
    if labelled and (place := contents.formats.get(PLAIN)):
        raise contents.error(place, UNLABELLED)
    documents = [item for item in contents.items if isinstance(item, Document)]
    if 0 < len(documents) < len(contents.items):
        kinds = " and ".join(contents.formats)
        raise contents.error([*contents.formats.values()][-1], f"the file mixes {kinds} records.")
    if not documents:
        documents = as_documents(examples_in(contents, labelled=labelled), null)
        if not labelled:
            return [Document(d.text, source=d.source, id=d.id) for d in documents]
    if is_benchmark or (text is None and is_official_file(path)):
        known_relations = {*known_relations, *labels_of(documents)}
    return drop_null_relations(normalize_labels(documents, known_relations, known_entities), null)


def write_documents(documents: Iterable[Document], path: Path, *, as_triples: bool) -> None:
    """Write a JSON list, with a record on each line."""
    to_record = triples.to_record if as_triples else spert.to_record
    lines = (json.dumps(to_record(document), ensure_ascii=False) for document in documents)
    write_text(path, "[\n" + ",\n".join(lines) + "\n]\n")
