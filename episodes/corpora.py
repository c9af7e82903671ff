"""Any labelled file or folder as a corpus for episodes, read once for all the tasks of a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from relshot.episodes.catalogue import DEMO, locate
from relshot.episodes.files import without_collection
from relshot.episodes.folders import data_files
from relshot.episodes.formats.examples import read_labeled_examples
from relshot.episodes.instances import Corpus, Example
from relshot.episodes.items import labels_of, with_fields
from relshot.episodes.labels import find_null
from relshot.episodes.relabeling import normalize_labels


class Loaded(NamedTuple):
    corpus: Corpus
    notes: tuple[str, ...]


@dataclass
class Shelf:
    loaded: dict[object, Loaded] = field(default_factory=dict)

    def read(self, file: Path | str, fields: tuple[str, ...] = (), null: str = "auto") -> Loaded:
        if (key := (file, fields, null)) not in self.loaded:
            path, notes = locate(file)
            own = isinstance(file, Path) and file.parent != DEMO  # Ours have no null label.
            corpus = read_corpus(path, fields, null if own else "")
            self.loaded[key] = Loaded(corpus, (*notes, *corpus.notes))
        return self.loaded[key]


@without_collection()
def read_corpus(
    path: Path, fields: tuple[str, ...] = (), null: str = "auto", *, required: bool = True
) -> Corpus:
    """A folder's splits are taken together. A `null` that is named and `required` must occur."""
    examples: list[Example] = []
    notes: list[str] = []
    for file in data_files(path).values():
        file_examples, file_notes = read_labeled_examples(file)
        examples += with_fields(file_examples, fields, file)
        notes += file_notes
    examples = normalize_labels(examples)
    corpus = Corpus(path.name, examples, find_null(labels_of(examples), null, required=required))
    corpus.notes = notes
    return corpus
