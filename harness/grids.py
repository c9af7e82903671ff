"""A sweep's TOML file, and the points of its grids."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from relshot.episodes.errors import BenchError, unknown
from relshot.episodes.files import first_fault, read_text
from relshot.episodes.protocol import Protocol, SplitName
from relshot.episodes.settings import CommaList
from relshot.leaderboards.arguments import picks_items

MAX_POINTS = 10_000

Names = Annotated[list[str], CommaList, Field(min_length=1)]
Values = Annotated[
    list[bool | int | float | str],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    Field(min_length=1),
]


class Grid(BaseModel):
    """docs/sweeps.md describes each key."""

    method: Names
    task: Names
    data: Names | None = None
    seeds: list[int] = [0]
    preset: str | None = None
    episodes: int | None = None
    episode_seed: int = 0
    train_data: str | None = None
    split: SplitName = "test"
    protocol: Protocol = "standard"
    search: bool = False
    settings: dict[str, Values] = {}


class Point(NamedTuple):
    method: str
    options: Mapping[str, Any]
    """The other arguments of `run`."""
    swept: Mapping[str, Any]
    """Its values of the settings in which its method's points differ."""

    @property
    def name(self) -> str:
        return " ".join([self.method, *(f"{key}={value}" for key, value in self.swept.items())])

    def on(self, **options: Any) -> Point:
        return self._replace(options={**self.options, **options})


class Family(NamedTuple):
    """One method's points in one grid. A search reports only the best of them."""

    points: list[Point]
    search: bool


def read_sweep(path: Path) -> list[Family]:
    """Each `[[grid]]` takes the file's top-level keys and settings for those that it lacks."""
    try:
        common = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BenchError(f"{path} is not readable TOML: {error}.") from None
    blocks = common.pop("grid", [{}])
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise BenchError(f"{path}: write each grid under a heading [[grid]], in double brackets.")
    grids = []
    for block in blocks:
        for key in (common | block).keys() - Grid.model_fields.keys():
            raise unknown(f"key of {path}", key, Grid.model_fields, "Settings go under [settings].")
        settings = dict(
            pair for part in (common, block) for pair in _flat(part.get("settings", {}))
        )
        try:
            grid = Grid.model_validate(common | block | {"settings": settings})
        except ValidationError as error:
            raise BenchError(f"{path}, {first_fault(error)}.") from None
        if len(grid.method) * prod(map(len, grid.settings.values())) > MAX_POINTS:
            raise BenchError(f"{path} has a grid of more than {MAX_POINTS:,} points.")
        for key, values in grid.settings.items():
            if grid.search and values[1:] and picks_items(key):
                raise BenchError(
                    f"{path}: {key} changes which items are scored, so a search cannot rank by it."
                )
        grids += [(method, grid) for method in grid.method]
    return [
        Family(list(_points(method, grid, [g for m, g in grids if m == method])), grid.search)
        for method, grid in grids
    ]


def _flat(table: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads train.lr as a table within a table."""
    if not isinstance(table, dict):
        yield prefix.removesuffix("."), table
        return
    for key, value in table.items():
        yield from _flat(value, f"{prefix}{key}.")


def _points(method: str, grid: Grid, all_of_method: Sequence[Grid]) -> Iterator[Point]:
    options = grid.model_dump(exclude={"method", "search", "settings"})
    varied = {
        key
        for key, values in grid.settings.items()
        if values[1:] or any(other.settings.get(key) != values for other in all_of_method)
    }
    differs = grid.preset and any(other.preset != grid.preset for other in all_of_method)
    preset = {"preset": grid.preset} if differs else {}
    for values in product(*grid.settings.values()):
        settings = dict(zip(grid.settings, values, strict=True))
        swept = preset | {key: value for key, value in settings.items() if key in varied}
        yield Point(method, options | {"settings": settings}, swept)
