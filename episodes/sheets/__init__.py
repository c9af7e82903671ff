"""Answer sheets: a run's predictions beside the gold, compact, and without any of the text.

A sheet is enough to score a run again, and to compare it with another item by item.
"""

from typing import Annotated, Any

from pydantic import Discriminator, Tag

from relshot.episodes.sheets.base import Sheet
from relshot.episodes.sheets.episodes import EpisodeSheet
from relshot.episodes.sheets.items import ItemSheet
from relshot.episodes.sheets.labels import LabelSheet
from relshot.episodes.sheets.sampled import SampledSheet, align_sheets


def _get_sheet_tag(value: Any) -> str | None:
    fields = vars(value) if isinstance(value, Sheet) else value
    if not isinstance(fields, dict):
        return None
    return "sampled" if "full_sheet" in fields else str(fields.get("kind"))


AnySheet = Annotated[
    Annotated[EpisodeSheet, Tag("few-shot")]
    | Annotated[LabelSheet, Tag("classification")]
    | Annotated[ItemSheet, Tag("extraction")]
    | Annotated[SampledSheet, Tag("sampled")],
    Discriminator(_get_sheet_tag),
]

__all__ = [
    "AnySheet",
    "EpisodeSheet",
    "ItemSheet",
    "LabelSheet",
    "SampledSheet",
    "Sheet",
    "align_sheets",
]
