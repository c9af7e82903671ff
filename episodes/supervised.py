"""What supervised tasks share: which items train, which select, and which are reported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

from pydantic import Field

from relshot.episodes.errors import BenchError
from relshot.episodes.extras import Fields
from relshot.episodes.hashing import fingerprint
from relshot.episodes.items import Item, content_fingerprint, labels_of, with_fields
from relshot.episodes.labels import MAX_LABELS
from relshot.episodes.overlap import (
    collect_text_keys,
    count_shared_texts,
    describe_dropped_texts,
    describe_shared_texts,
    drop_texts,
)
from relshot.episodes.protocol import Protocol, SplitName, check_protocol, validate_episode_seed
from relshot.episodes.sentences import SentenceSplit
from relshot.episodes.settings import Settings
from relshot.episodes.sheets import SampledSheet, Sheet
from relshot.episodes.splitting import by_content, hold_fold, hold_share
from relshot.episodes.task import Kind, Schema, Split, Training
from relshot.episodes.texts import DocumentSplit

type SupervisedSplit = SentenceSplit | DocumentSplit


class SplitSettings(Settings):
    """docs/classification.md describes each setting."""

    dev_share: float = Field(0.1, gt=0, lt=1)
    test_share: float = Field(0.2, gt=0, lt=1)
    split_seed: int = Field(0, ge=0)
    folds: int | None = Field(None, ge=2, le=100)
    fold: int | None = Field(None, ge=0)
    fields: Fields = ()


class SupervisedSettings(Settings):
    data: SplitSettings = SplitSettings()


@dataclass(frozen=True)
class LabelledSet[T: Item]:
    name: str
    items: Mapping[str, list[T]]
    """By role: `train`, and perhaps `dev` and `test`."""
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The `data.*` settings that are this set's own."""
    is_fold: bool = False
    """Whether the items are already those of `data.fold`."""
    is_benchmark: bool = False
    """Whether it is a public benchmark, which keeps its official split despite shared texts."""


class SupervisedTask[T: Item](ABC):
    """With `data.folds` and `data.fold`, one fold of the task.

    `protocol="paper"` trains on the dev data too if `paper_merges`, as some papers do.
    """

    kind: Kind
    Settings: ClassVar[type[SupervisedSettings]]

    def __init__(
        self,
        name: str,
        given: LabelledSet[T],
        *,
        split: SplitName = "test",
        protocol: Protocol = "standard",
        paper_merges: bool = False,
        train_data: str | None = None,
        episode_seed: int = 0,
        settings: Mapping[str, Any] = {},
    ) -> None:
        check_protocol(protocol, split)
        validate_episode_seed(episode_seed)
        self._episode_seed = episode_seed
        usual = self.Settings().updated(given.settings)
        chosen = usual.updated(settings)
        self.options: Any = chosen.data
        self.name, self.data = name, given.name
        self.folds_overlap = given.is_fold
        """Whether its dev data holds other folds' test items."""
        asked = {
            "split": split,
            "protocol": protocol,
            "train_data": train_data,
            "episode_seed": episode_seed,
        }
        self.settings: Mapping[str, Any] = chosen.flat() | {k: v for k, v in asked.items() if v}
        self.changes: Mapping[str, Any] = chosen.changes(usual)
        changes = [
            f"{k}={v}" for k, v in self.changes.items() if k not in ("data.fold", "data.fields")
        ]
        notes = [*given.notes, *[f"changed from the task: {', '.join(changes)}"] * bool(changes)]
        defaults = {"preset": "quick"} if given.name in ("demo", "demo-zh") else {}

        items = {
            role: with_fields(of_role, self.options.fields, f"The {role} data of {given.name}")
            for role, of_role in given.items.items()
        }
        train, dev, test = self._divide(replace(given, items=items))
        if "test" not in given.items and split == "test":
            notes.append(f"tested on a seeded {self.options.test_share:.0%} of the training file")
        cross_validated = self.options.folds and not given.is_fold
        is_merged = protocol == "paper" and paper_merges
        if is_merged:
            if cross_validated:
                raise BenchError("--protocol paper trains on all folds. Drop it, or data.folds.")
            train, defaults["train.select"] = by_content(train + dev), "last"
            notes.append("paper protocol: trained on the dev data too")
        elif split == "dev" and cross_validated:  # The fold that is scored must not select.
            defaults["train.select"] = "last"
            notes.append("cross-validation")
        elif split == "dev":
            notes.append("dev split: selected on the reported data")

        test_keys = collect_text_keys(test)
        self._train, self._dev = train, drop_texts(dev, test_keys)
        self._reported = self._dev if split == "dev" else test
        self._shared_count = count_shared_texts(self._reported, collect_text_keys(train))
        self.overlap_notes = describe_shared_texts(self._shared_count)
        """The notes for a model that was trained on the files as they are."""
        self._training_notes = self.overlap_notes
        if not given.is_benchmark:
            self._train = drop_texts(train, test_keys | collect_text_keys(self._reported))
            self._shared_count = 0
            # After a merge, `train` contains the dev items.
            dropped_dev_count = 0 if is_merged else len(dev) - len(self._dev)
            self._training_notes = describe_dropped_texts(
                len(train) - len(self._train), dropped_dev_count
            )
            if train and not self._train:
                raise BenchError(
                    f"All {len(train):,} training examples of {self.data} have a text that is also "
                    "evaluated. Use separate training data, or give one file to be split."
                )
        self.default_items = len(self._reported)
        self.defaults: Mapping[str, Any] = defaults
        self.notes: Sequence[str] = notes
        self.schema = self._make_schema(self._train, [*train, *dev, *test])
        if len(self.schema.relations) > MAX_LABELS:
            raise BenchError(
                f"{self.data} has {len(self.schema.relations):,} labels, over the limit of "
                f"{MAX_LABELS:,}. Check that its labels are labels."
            )

    @abstractmethod
    def _make_schema(self, train: Sequence[T], every: Sequence[T]) -> Schema: ...

    @abstractmethod
    def _make_split(self, items: Sequence[T]) -> SupervisedSplit: ...

    def training(self, unlabelled: bool) -> Training[Sequence[T]]:
        return self._training

    @cached_property
    def _training(self) -> Training[Sequence[T]]:
        known = {item.sentence for item in self._train}
        details = {
            "train_examples": len(self._train),
            "trained_relations": list(self.schema.relations),
            "shared_sentences": self._shared_count,
            "shared_dev_sentences": count_shared_texts(self._dev, collect_text_keys(self._train)),
            "unseen_labels": sorted(labels_of(self._reported) - set(self.schema.relations)),
        }
        extras = [item.extra for item in self._train + self._dev if item.extra]
        content = fingerprint(content_fingerprint(self._train), extras)
        new = {item.sentence for item in self._reported} - known
        return Training(
            self._train,
            content,
            notes=self._training_notes,
            details=details,
            texts=known,
            held_out_texts=new,
        )

    def dev(self, count: int) -> Split[Any, Any]:
        # `_divide` orders the dev items by a hash of their text, so a prefix is a random sample.
        return self._checked(self._dev[:count], "dev")

    def reported(self, count: int) -> Split[Any, Any]:
        if count < 1 and self._reported:
            raise BenchError("--episodes must be at least 1.")
        split = self._checked(self._reported, self.settings["split"])
        if count >= len(split):
            return split
        split = split.draw_sample(count, self._episode_seed)
        assert split.sample
        sampled_items = [self._reported[index] for index in split.sample.indices]
        if not labels_of(sampled_items) - {self.schema.null}:
            raise BenchError(
                f"The sample of {count:,} items from {self.data} contains no relation, so F1 is "
                "undefined. Increase --episodes."
            )
        return split

    def rebuild_split(self, sheet: Sheet) -> Split[Any, Any]:
        """Return the reported items on which the stored `sheet` claims to have been evaluated."""
        if not isinstance(sheet, SampledSheet):
            # A plain sheet covers the complete split or, if relshot 0.4 shortened it, a prefix.
            return self._checked(self._reported[: sheet.n], self.settings["split"])
        if sheet.seed != self._episode_seed:
            raise BenchError(
                f"The sheet has the sample seed {sheet.seed}, but the run has --episode-seed "
                f"{self._episode_seed}."
            )
        return self.reported(sheet.n)

    def _divide(self, given: LabelledSet[T]) -> tuple[list[T], list[T], list[T]]:
        options, seed = self.options, self.options.split_seed
        train, dev, test = (given.items.get(role, []) for role in ("train", "dev", "test"))
        if not test:
            train, test = hold_share(train, options.test_share, seed)
        if options.folds and not given.is_fold:
            return *hold_fold(train + dev, options.folds, options.fold, seed), test
        if dev:
            return by_content(train), by_content(dev), test
        return *hold_share(train, options.dev_share, seed), test

    def _checked(self, items: Sequence[T], role: str) -> SupervisedSplit:
        labels = labels_of(items) - {self.schema.null}
        if not labels:
            raise BenchError(
                f"The {role} split of {self.data} has {len(items)} items, and none with a "
                f"relation. Give more data, a {role} file, or a larger data.{role}_share. (Dev "
                "sentences that are also in the test set do not count.)"
            )
        if labels.isdisjoint(self.schema.relations):
            raise BenchError(
                f"No {role} relation of {self.data}, such as {min(labels)}, occurs in its "
                f"training data, which has {', '.join(self.schema.relations[:5])}."
            )
        return self._make_split(items)
