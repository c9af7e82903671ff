"""The link from a shortened supervised split to the complete split that it was drawn from."""

from collections.abc import Sequence
from dataclasses import dataclass

from relshot.episodes.sheets import ItemSheet, LabelSheet, SampledSheet


@dataclass(frozen=True)
class ItemSample[SplitType]:
    full_split: SplitType
    indices: Sequence[int]
    """The sampled items of `full_split`, in file order."""
    seed: int

    def scatter_predictions[T](self, predictions: Sequence[T], blanks: Sequence[T]) -> list[T]:
        """Return `blanks`, one per item of `full_split`, with the sampled items' `predictions`."""
        by_index = dict(zip(self.indices, predictions, strict=True))
        return [by_index.get(index, blank) for index, blank in enumerate(blanks)]

    def build_sheet(self, fingerprint: str, full_sheet: LabelSheet | ItemSheet) -> SampledSheet:
        return SampledSheet(
            items=fingerprint, n=len(self.indices), seed=self.seed, full_sheet=full_sheet
        )
