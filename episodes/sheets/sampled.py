"""The sheet of a shortened supervised run, and the alignment of sheets of different lengths."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from relshot.episodes.errors import BenchError
from relshot.episodes.instances import Floats, Indices
from relshot.episodes.protocol import MAX_EPISODE_SEED
from relshot.episodes.sheets.base import Confusion, F1Sheet, Sheet, Terms
from relshot.episodes.sheets.items import ItemSheet
from relshot.episodes.sheets.labels import LabelSheet
from relshot.episodes.task import Score


class SampledSheet(Sheet):
    """Predictions for a sample of `n` items of a split.

    The sample is drawn again from `seed` and the gold of `full_sheet`, so it is not stored.
    """

    answered = {"items", "n", "seed", "full_sheet"}

    seed: int = Field(ge=0, le=MAX_EPISODE_SEED)
    full_sheet: Annotated[LabelSheet | ItemSheet, Field(discriminator="kind")]
    """The complete split. Items outside the sample have no prediction."""

    @model_validator(mode="after")
    def _validate_sample_size(self) -> Self:
        if self.n >= self.full_sheet.n:
            raise ValueError(f"its sample size {self.n} is not below {self.full_sheet.n} items")
        return self

    @property
    def kind(self) -> Literal["classification", "extraction"]:
        return self.full_sheet.kind

    @cached_property
    def pool(self) -> str:
        return self.full_sheet.pool

    @property
    def indices(self) -> Indices:
        """The sampled items of `full_sheet`, in ascending order."""
        return self.full_sheet.draw_sample(self.n, self.seed)

    def score(self) -> Score:
        return self._select_sample().score()

    def terms(self, count: int) -> Terms:
        return self._select_sample().terms(count)

    def variance(self, influence: Floats, *, rough: bool = False) -> float:
        return self.full_sheet.variance(influence, rough=rough)

    def by_relation(self, count: int) -> dict[str, tuple[float, int]]:
        return self._select_sample().by_relation(count)

    def confusion(self) -> Confusion:
        return self._select_sample().confusion()

    def _select_sample(self) -> F1Sheet:
        return self.full_sheet.select_items(self.indices)


def align_sheets(sheets: Sequence[Sheet]) -> tuple[list[Sheet], int]:
    """Restrict sheets of one pool to the items that all of them answered.

    Returns:
        The sheets in the given order, and the `count` to pass to their `terms` and `by_relation`.

    Raises:
        BenchError: If samples with different seeds have no item in common.
    """
    samples = [sheet.indices for sheet in sheets if isinstance(sheet, SampledSheet)]
    if not samples:
        return list(sheets), min(sheet.n for sheet in sheets)
    shared_indices = reduce(np.intersect1d, samples)
    if not len(shared_indices):
        raise BenchError("The runs' samples share no items. Use the same --episode-seed for both.")
    aligned: list[Sheet] = []
    for sheet in sheets:
        full_sheet = sheet.full_sheet if isinstance(sheet, SampledSheet) else sheet
        assert isinstance(full_sheet, F1Sheet)
        aligned.append(full_sheet.select_items(shared_indices))
    return aligned, len(shared_indices)
