"""The named extraction sets: their files, and the criterion by which each is customarily scored."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relshot.episodes.documents import Document
from relshot.episodes.downloads import Origin
from relshot.episodes.errors import BenchError
from relshot.episodes.folders import find_splits
from relshot.episodes.formats.contents import read_contents
from relshot.episodes.formats.documents import read_documents
from relshot.episodes.formats.spert import read_symmetric
from relshot.episodes.items import labels_of
from relshot.episodes.labels import find_null, resolve_label
from relshot.episodes.places import data_dir
from relshot.episodes.relabeling import list_entity_types
from relshot.episodes.supervised import LabelledSet

_DEMO = "--task extract --data demo"
_DEMOS = {"demo": "extract_en_{}.json", "demo-zh": "extract_zh_{}.json"}
_SPERT = "YoumiMa/TablERT/4eab904878edd5a12dd9dbac021b1f958461dfe2/data/datasets"
_PRGC = "hy-struggle/PRGC/8bbaf340472d232f09a0b8004457b712e1ff1a66/data"
_PATENT = "Heyu-cmd/SpERT-Aggcn/82fe8f187127cd69399a42e241cdf927d1fdf937"

PERD_RELATIONS = (
    "主附件",
    "安装连接有",
    "设置有",
    "连通",
    "同级零件",
    "位于",
    "作用于",
    "组成构成",
)
_PERD_SETTINGS = {"data.metric": "triple_f1"}


@dataclass(frozen=True)
class PublicSet:
    about: str
    origin: Origin
    file: str
    """A file's name, from its `role` and `fold`."""
    settings: Mapping[str, Any]
    dev: str | None = "dev"
    """What its dev file has for a role."""
    distinct_labels: tuple[str, ...] = ()
    """Official labels that share a normal form. A prediction must spell them exactly."""

    def read(self, name: str, fold: int | None) -> LabelledSet[Document]:
        roles = {"train": "train", "test": "test"} | ({"dev": self.dev} if self.dev else {})
        files = {
            role: self.origin.locate(self.file.format(role=word, fold=fold))
            for role, word in roles.items()
        }
        documents = {
            role: read_documents(file.path, null="", is_benchmark=True)
            for role, file in files.items()
        }
        notes = [note for file in files.values() for note in file.notes]
        return LabelledSet(
            name, documents, notes, self.settings, is_fold=self.has_folds, is_benchmark=True
        )

    @property
    def has_folds(self) -> bool:
        return "data.folds" in self.settings


PUBLIC = {
    "conll04": PublicSet(
        "CoNLL04: news, strict relation F1",
        Origin("conll04", f"{_SPERT}/conll04", _DEMO),
        "conll04_{role}.json",
        {"data.metric": "relation_f1_strict"},
    ),
    "scierc": PublicSet(
        "SciERC: abstracts on AI, relation F1 by boundaries",
        Origin("scierc", f"{_SPERT}/scierc", _DEMO),
        "scierc_{role}.json",
        {"data.metric": "relation_f1_boundaries", "data.symmetric": "Compare,Conjunction"},
    ),
    "ade": PublicSet(
        "ADE: adverse drug effects, strict macro F1 over ten folds",
        Origin("ade", f"{_SPERT}/ade", _DEMO),
        "ade_split_{fold}_{role}.json",
        {"data.metric": "relation_f1_strict_macro", "data.folds": 10},
        dev=None,
    ),
    "webnlg": PublicSet(
        "WebNLG: triple F1 on whole entities",
        Origin("webnlg", f"{_PRGC}/WebNLG", _DEMO),
        "{role}_triples.json",
        {"data.metric": "triple_f1"},
        dev="val",
        distinct_labels=("fullName", "fullname"),
    ),
    "webnlg-star": PublicSet(
        "WebNLG*: triple F1 on entities' last words",
        Origin("webnlg-star", f"{_PRGC}/WebNLG-star", _DEMO),
        "{role}_triples.json",
        {"data.metric": "triple_f1"},
        dev="val",
    ),
    "patent-zh": PublicSet(
        "Chinese green patents: strict relation F1",
        Origin("green-patent-zh", _PATENT, f"{_DEMO}-zh", archive=("data.zip", "data/no_tree")),
        "data_{role}.json",
        {"data.metric": "relation_f1_strict", "data.symmetric": "space_rel"},
        dev="eval",
    ),
}


def users_set(data: str, train_data: str | None, null: str = "auto") -> LabelledSet[Document]:
    paths = find_splits(data, train_data, _DEMOS)
    documents = _read(paths, null)
    every = [document for of_role in documents.values() for document in of_role]
    check_null(null, paths.values())
    return LabelledSet(data, documents, settings=own_settings("extract", every, *paths.values()))


def _read(paths: Mapping[str, Path], null: str = "auto") -> dict[str, list[Document]]:
    """Return the documents by split. Labels and entity types are spelled as in training."""
    documents: dict[str, list[Document]] = {}
    relations: set[str] = set()
    entities: set[str] = set()
    for role in filter(paths.get, ("train", "dev", "test")):
        documents[role] = read_documents(
            paths[role], null=null, known_relations=relations, known_entities=entities
        )
        relations |= labels_of(documents[role])
        entities.update(list_entity_types(documents[role]))
    return documents


def own_settings(name: str, documents: Sequence[Document], *files: Path) -> Mapping[str, Any]:
    """The `data.*` settings by which that task scores these gold documents, of those files."""
    if name == "perd":
        _check_perd(documents, files[0])
        return _PERD_SETTINGS
    if name in PUBLIC:
        return PUBLIC[name].settings
    beside = {path for file in files for path in file.parent.glob("*types.json")}
    labels = labels_of(documents)
    types = {resolve_label(name, labels) for path in beside for name in read_symmetric(path)}
    return {"data.symmetric": sorted(types & labels)}


def check_null(null: str, files: Iterable[Path]) -> None:
    """A small split may lack the null label, but one that no file has is a slip."""
    if null not in ("auto", ""):
        items = (item for file in files for item in read_contents(file).items)
        find_null({label for item in items for label in item.labels}, null)


def perd_set(data: str | None, train_data: str | None, null: str = "auto") -> LabelledSet[Document]:
    """The user's copy. Data with other relations is not PERD, and is not run under its name."""
    if not data and not os.path.isdir(data_dir() / "perd"):
        raise BenchError(
            f"PERD is not public. Put your copy in {data_dir() / 'perd'}, or name it with --data: "
            "train, dev and test files, as triples or as a doccano export. The nearest public "
            "set, also of Chinese patents, is --task patent-zh."
        )
    paths = find_splits(data or str(data_dir() / "perd"), train_data, {})
    documents = _read(paths, null)
    check_null(null, paths.values())
    for role, path in paths.items():
        _check_perd(documents[role], path)
    notes = ["the user's own copy of PERD, which cannot be checked"]
    return LabelledSet(data or "perd", documents, notes, _PERD_SETTINGS)


def _check_perd(documents: Sequence[Document], path: Path) -> None:
    if foreign := sorted(labels_of(documents) - set(PERD_RELATIONS)):
        raise BenchError(
            f"{path} is not PERD: it has the relation {foreign[0]}, and PERD has only "
            f"{'、'.join(PERD_RELATIONS)}. For other data, use --task extract."
        )
