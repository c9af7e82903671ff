"""The named data sets, and where their files come from."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relshot.episodes.downloads import Located, Origin
from relshot.episodes.errors import unknown

DEMO = Path(__file__).with_name("demo")

FEWREL = Origin(
    "fewrel",
    "thunlp/FewRel/278a2315d2138810a379cd8d5718914dc56e2582/data",
    demo="--data demo",
)

SEMEVAL_TRAIN = "SemEval2010_task8_training/TRAIN_FILE.TXT"
SEMEVAL_TEST = "SemEval2010_task8_testing_keys/TEST_FILE_FULL.TXT"
SEMEVAL = Origin(
    "semeval2010",
    "sahitya0000/Relation-Classification/8eebbf2727013aaaa5ecd18b1f4732bd848e1e1c/corpus",
    demo="--task classify --data demo",
    archive=("SemEval2010_task8_all_data.zip", "SemEval2010_task8_all_data"),
)


@dataclass(frozen=True)
class Dataset:
    """A few-shot data set. A file is a path, or the name of one of FewRel's."""

    name: str
    about: str
    evaluated: Path | str
    train: Path | str = ""
    """Empty for a set without training relations, which then uses FewRel 1.0's."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    unlabelled: Path | None = None
    """The text from another domain that goes with its training set, if not PubMed's."""


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset(
            "fewrel1",
            "FewRel 1.0 validation set: Wikipedia, 16 relations",
            "val_wiki.json",
            "train_wiki.json",
        ),
        Dataset("fewrel2", "FewRel 2.0 validation set: PubMed, 10 relations", "val_pubmed.json"),
        Dataset("fewrel-nyt", "FewRel's New York Times set, 25 relations", "val_nyt.json"),
        Dataset("fewrel-semeval", "SemEval as FewRel has it, 17 classes", "val_semeval.json"),
        Dataset(
            "demo",
            "Bundled and model-written, for a first run of NwKs, classify or extract",
            DEMO / "fewshot_test.json",
            DEMO / "fewshot_train.json",
            defaults={"preset": "quick", "train.steps": 30, "train.dev_items": 40},
            unlabelled=DEMO / "classify_train.txt",
        ),
    )
}


def dataset_names() -> dict[str, str]:
    return {name: dataset.about for name, dataset in DATASETS.items()}


def find_dataset(name: str) -> Dataset:
    """The data set of that name, or the file at that path."""
    if name in DATASETS:
        return DATASETS[name]
    path = Path(name).expanduser()
    if not os.path.exists(path):
        raise unknown("data set", name, DATASETS, "Or give the path of a labelled file or folder.")
    return Dataset(name, "A file of yours", path)


def locate(file: Path | str) -> Located:
    """The place on disk of a few-shot data set's file."""
    return Located(file) if isinstance(file, Path) else FEWREL.locate(file)
