"""What a few-shot method is shown: sentences whole or masked, and perhaps their relations' names.

A view changes no episode, so runs with different ones are paired.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import astuple, replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from relshot.episodes.descriptions import describe
from relshot.episodes.errors import BenchError
from relshot.episodes.extras import Fields
from relshot.episodes.hashing import fingerprint
from relshot.episodes.instances import Corpus, Instance
from relshot.episodes.masks import Mask, masked
from relshot.episodes.running_text import extend_hash_with_texts
from relshot.episodes.sampler import Episodes
from relshot.episodes.settings import Settings

SHOWN = "data.fields", "data.mask", "data.descriptions", "data.unlabelled", "data.transductive"
"""The settings of a task that change what a method sees, and not which items are evaluated."""


class View(Settings):
    fields: Fields = ()
    mask: Mask = "none"
    descriptions: bool | str | None = Field(None, union_mode="left_to_right")

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """That of a finished run."""
        keys = {name: f"data.{name}" for name in cls.model_fields}
        return cls().updated({name: settings[key] for name, key in keys.items() if key in settings})

    def instances(self, instances: Sequence[Instance]) -> list[Instance]:
        return [masked(instance, self.mask) for instance in instances]

    def corpus(self, corpus: Corpus) -> Corpus:
        shown = copy(corpus)
        shown.instances = self.instances(corpus.instances)
        if self.descriptions:
            shown.descriptions = self._described(corpus.relations)
        described = [] if shown.descriptions is None else list(map(astuple, shown.descriptions))
        extras = [instance.extra for instance in corpus.instances if instance.extra]
        shown.view = extend_hash_with_texts(
            fingerprint(self.mask, described, extras), shown.instances
        )
        return shown

    def episodes(self, episodes: Episodes, relations: list[list[str]], source: object) -> Episodes:
        """For those of a file, with the names that it gives each one's classes."""
        shown = replace(episodes, instances=self.instances(episodes.instances))
        if not self.descriptions:
            return shown
        if not all(relations):
            raise BenchError(
                f'{source} does not name its episodes\' classes in "relation", and this run reads '
                "their descriptions. Use a run with --set data.descriptions=false."
            )
        names, numbers = np.unique(relations, return_inverse=True)
        described = self._described(names.tolist())
        return replace(shown, descriptions=described[numbers.reshape(len(relations), -1)])

    def _described(self, relations: Sequence[str]) -> Any:
        return np.array(list(describe(relations, self.descriptions or True).values()), object)
