"""Few-shot tasks: which relations train, which select, and which are reported."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from relshot.episodes.catalogue import DATASETS, Dataset, find_dataset, locate
from relshot.episodes.corpora import Loaded, Shelf
from relshot.episodes.episode_split import EpisodeSplit
from relshot.episodes.errors import BenchError, unknown
from relshot.episodes.formats.examples import read_examples
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Corpus, Instance
from relshot.episodes.labels import find_shared_relations, normalize_relation, undirected
from relshot.episodes.overlap import (
    collect_text_keys,
    compute_text_key,
    count_shared_texts,
    describe_dropped_texts,
    describe_shared_texts,
    drop_texts,
)
from relshot.episodes.protocol import (
    MAX_EPISODE_SEED,
    Protocol,
    SplitName,
    check_protocol,
    validate_episode_seed,
)
from relshot.episodes.running_text import extend_hash_with_texts
from relshot.episodes.sampler import MAX_SLOTS
from relshot.episodes.settings import CommaList, Settings
from relshot.episodes.shapes import Shape, parse_task
from relshot.episodes.task import Kind, Schema, Training
from relshot.episodes.views import View

FEWREL_DEV = ("P1001", "P106", "P1303", "P131", "P136", "P137", "P17", "P306", "P3373", "P931")
_DEV_WAYS = 5
_DEV_SEED = MAX_EPISODE_SEED + 1  # No user can pass it, so `--split dev` draws other episodes.


class DataSettings(View):
    dev_relations: Annotated[tuple[str, ...], CommaList] = ()
    test_share: float = Field(0, ge=0, lt=1)
    split_seed: int = Field(0, ge=0)
    min_size: int = Field(0, ge=0)
    null: str = "auto"
    unlabelled: str = ""
    transductive: bool = False


class TaskSettings(Settings):
    data: DataSettings = DataSettings()


class FewShotTask:
    """`NwKs` episodes on one data set. Training data is read only if something asks for it."""

    kind: Kind = "few-shot"
    schema = Schema()
    default_items = 10_000

    def __init__(
        self,
        name: str,
        data: str = "fewrel1",
        *,
        train_data: str | None = None,
        split: SplitName = "test",
        protocol: Protocol = "standard",
        episode_seed: int = 0,
        settings: Mapping[str, Any] = {},
        shelf: Shelf | None = None,
    ) -> None:
        self.shape = parse_task(name)
        self.name, self.data = self.shape.name, data
        self._split, self._paper, self._seed = split, protocol == "paper", episode_seed
        chosen = TaskSettings().updated(settings)
        self._options = chosen.data
        self.settings: Mapping[str, Any] = chosen.flat() | {
            "data": data,
            "train_data": train_data,
            "split": split,
            "protocol": protocol,
            "episode_seed": episode_seed,
        }
        self.changes: Mapping[str, Any] = chosen.changes(TaskSettings())
        check_protocol(protocol, split)
        validate_episode_seed(episode_seed)
        if self._options.test_share and train_data:
            raise BenchError("data.test_share trains on the rest of --data. Drop --train-data.")

        self._shelf = shelf or Shelf()
        self._trainings: dict[bool, Training[Corpus]] = {}
        dataset = find_dataset(data)
        self._evaluated_file = dataset.evaluated
        teacher = _teacher(dataset, train_data)
        self._train_file = dataset.evaluated if self._options.test_share else teacher.train
        self._has_official_training = teacher.name in DATASETS and not self._options.test_share
        self._is_benchmark = self._has_official_training and data in DATASETS
        self._text_file = self._options.unlabelled or teacher.unlabelled
        self.defaults: Mapping[str, Any] = teacher.defaults
        self.notes: Sequence[str]
        if split == "test":
            self.notes = list(self._read(self._evaluated_file).notes)
        else:  # The dev relations are the training data's, so the result goes under that name.
            self.data = data if self._options.test_share else teacher.name
            self.notes = [*self._training_file.notes, "dev relations"]
        if self._options.mask != "none":
            self.notes = [*self.notes, f"{self._options.mask} masked"]
        if self._options.min_size:
            self.notes = [*self.notes, f"relations of {self._options.min_size} or more instances"]

    def training(self, unlabelled: bool) -> Training[Corpus]:
        if unlabelled not in self._trainings:
            self._trainings[unlabelled] = self._training(unlabelled)
        return self._trainings[unlabelled]

    def _training(self, unlabelled: bool) -> Training[Corpus]:
        seen, evaluated = self._training_file.corpus, self._evaluated
        if shared := find_shared_relations(seen.relations, evaluated.relations):
            raise BenchError(
                f"{seen.name} and {evaluated.name} share {len(shared)} relations "
                f"({', '.join(shared[:5])}), and a few-shot task must evaluate new ones. Use other "
                "--train-data, or split one file by relation: --set data.test_share=0.25."
            )
        candidates = self._train.without_nulls()
        train = self._options.corpus(self._drop_texts(candidates, self._held_out_keys))
        text = self._options.instances(self._unlabelled()) if unlabelled else []
        notes = list(self._training_file.notes)
        if self._paper:
            notes.append("paper protocol: selected on the reported data")
        if unlabelled and self._options.transductive:
            notes.append("transductive")
        shared_count = count_shared_texts(self._reported.records, collect_text_keys(train.records))
        notes += describe_shared_texts(shared_count)
        selects_on_dev = self._split == "test" and not self._paper
        notes += describe_dropped_texts(
            count_shared_texts(candidates.records, self._held_out_keys),
            count_shared_texts(self._dev.records, self._held_out_keys) if selects_on_dev else 0,
        )
        return Training(
            train,
            extend_hash_with_texts(
                fingerprint(train.fingerprint, train.view, [instance.digest for instance in text]),
                text,
            ),
            text,
            notes,
            {
                "shared_sentences": shared_count,
                "trained_relations": train.relations,
            },
            held_out={*evaluated.relations, *self._reported.relations},
            texts=set(train.sentences),
            held_out_texts={
                record.sentence
                for record in self._reported.records
                if compute_text_key(record) in self._held_out_keys
            },
        )

    def dev(self, count: int) -> EpisodeSplit:
        if self._paper:
            return self._split_of(self._selection, self.shape._replace(none=0), count, _DEV_SEED)
        # One shape for every task, so that one trained model serves them all.
        shape = Shape(min(_DEV_WAYS, len(self._selection.relations)), 1)
        return self._split_of(self._selection, shape, count, _DEV_SEED)

    def calibration(self, count: int) -> EpisodeSplit:
        """Dev episodes as like the task's as can be, on which to fit a none-of-the-above rule."""
        corpus = self._selection
        ways = max(2, min(self.shape.ways, len(corpus.relations) - (not corpus.nulls)))
        return self._split_of(corpus, self.shape._replace(ways=ways), count, _DEV_SEED)

    def reported(self, count: int) -> EpisodeSplit:
        most = MAX_SLOTS // (self.shape.ways * (self.shape.shots + 1))
        if not 1 <= count <= most:
            raise BenchError(f"--episodes must be from 1 to {most:,} for {self.name}.")
        return self._split_of(self._reported, self.shape, count, self._seed)

    def _split_of(self, corpus: Corpus, shape: Shape, count: int, seed: int) -> EpisodeSplit:
        corpus = corpus if shape.none else corpus.without_nulls()
        return EpisodeSplit(self._options.corpus(corpus), shape, count, seed)

    def _read(self, file: Path | str) -> Loaded:
        options = self._options
        whole, notes = self._shelf.read(file, options.fields, options.null)
        return Loaded(_drop_small_relations(whole, options.min_size), notes)

    @property
    def _reported(self) -> Corpus:
        return self._dev if self._split == "dev" else self._evaluated

    @cached_property
    def _selection(self) -> Corpus:
        """The corpus on which checkpoints and the none-of-the-above rule are chosen."""
        if self._paper or self._split == "dev":
            return self._reported
        return self._drop_texts(self._dev, self._held_out_keys)

    @cached_property
    def _held_out_keys(self) -> set[str]:
        """The texts to drop from training. A public benchmark keeps its official split."""
        keys = set() if self._is_benchmark else collect_text_keys(self._evaluated.records)
        if self._split == "dev" and not self._has_official_training:
            keys |= collect_text_keys(self._dev.records)
        return keys

    def _drop_texts(self, corpus: Corpus, text_keys: set[str]) -> Corpus:
        """Return `corpus` without these texts, and without the relations that become too small."""
        records = drop_texts(corpus.records, text_keys) if text_keys else corpus.records
        if len(records) == len(corpus):
            return corpus
        name = f"{corpus.name} without the evaluated texts"
        remaining = _drop_small_relations(
            Corpus(name, records, corpus.null), max(self._options.min_size, 2)
        )
        if len(remaining.relations) < 2:
            raise BenchError(
                f"{len(corpus) - len(records):,} of the {len(corpus):,} instances in {corpus.name} "
                "have a text that is also evaluated, and fewer than 2 relations remain without "
                "them. Use --train-data with other texts."
            )
        return remaining

    @cached_property
    def _evaluated(self) -> Corpus:
        whole = self._read(self._evaluated_file).corpus
        if not self._options.test_share:
            return whole
        count = round(self._options.test_share * len(whole.relations))
        picked = _pick_relations(whole.relations, count, self._options.split_seed)
        return whole.only(picked, f"the test share of {whole.name}")

    @cached_property
    def _training_file(self) -> Loaded:
        """The training and the dev relations together."""
        if not self._options.test_share:
            return self._read(self._train_file)
        whole, notes = self._read(self._train_file)
        rest = set(whole.relations) - set(self._evaluated.relations)
        return Loaded(whole.only(rest, f"the rest of {whole.name}"), notes)

    @cached_property
    def _dev(self) -> Corpus:
        whole = self._training_file.corpus
        relations, requested = whole.relations, self._options.dev_relations
        names: Sequence[str] = find_shared_relations(relations, requested)
        for name in requested:
            if not find_shared_relations([name], relations):
                raise unknown(f"relation of {whole.name}", name, relations)
        if not names and set(FEWREL_DEV) < set(relations):
            names = FEWREL_DEV
        elif not names:
            count = max(min(_DEV_WAYS, len(relations) // 3), len(relations) // 6, 2)
            names = _pick_relations(relations, count, self._options.split_seed)
        if not 2 <= len(set(names)) <= len(relations) - 2:
            raise BenchError(
                f"{whole.name} has {len(relations)} relations, {len(set(names))} of them set "
                "aside. Training needs at least 2 to learn from and 2 set aside to select on."
            )
        return whole.only(names, f"the dev set from {whole.name}")

    @cached_property
    def _train(self) -> Corpus:
        whole = self._training_file.corpus
        if self._paper:
            return whole
        rest = set(whole.relations) - set(self._dev.relations)
        return whole.only(rest, f"the training set from {whole.name}")

    def _unlabelled(self) -> list[Instance]:
        held = collect_text_keys([*self._evaluated.records, *self._reported.records])
        path = Path(self._text_file or locate("pubmed_unsupervised.json").path).expanduser()
        if not self._text_file:
            # PubMed's validation set goes even if it is not evaluated: the model may meet it later.
            held |= collect_text_keys(
                self._shelf.read(DATASETS["fewrel2"].evaluated).corpus.records
            )
        read = read_examples(path, labelled=False)
        text = [
            e.instance for e in (read if self._options.transductive else drop_texts(read, held))
        ]
        if not text:
            raise BenchError("Every unlabelled sentence is evaluated. Give other data.unlabelled.")
        return text


def _teacher(dataset: Dataset, train_data: str | None) -> Dataset:
    """The data set whose training file is used."""
    if not train_data:
        return dataset if dataset.train else DATASETS["fewrel1"]
    teacher = find_dataset(train_data)
    if train_data not in DATASETS:
        return replace(teacher, train=teacher.evaluated)
    if not teacher.train:
        raise BenchError(f"{train_data} has no training set. Use fewrel1, demo or a file's path.")
    return teacher


def _drop_small_relations(corpus: Corpus, min_size: int) -> Corpus:
    sizes = zip(corpus.relations, corpus.sizes, strict=True)
    return corpus.only([relation for relation, size in sizes if size >= min_size], corpus.name)


def _pick_relations(labels: Sequence[str], count: int, seed: int) -> list[str]:
    """Return `count` labels, or one more to keep both directions of a relation together.

    The choice depends only on the names and `seed`.
    """
    directions = defaultdict(list)
    for label in labels:
        directions[normalize_relation(label)].append(label)
    seed_parts = [seed] if seed else []
    picked: list[str] = []
    for group in sorted(
        directions.values(), key=lambda group: fingerprint(undirected(group[0]), *seed_parts)
    ):
        if len(picked) < count:
            picked += group
    return picked
