"""Typed settings, and the dotted keys (`train.steps`) by which users change them."""

from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from relshot.episodes.errors import BenchError, unknown

CommaList = BeforeValidator(
    lambda value: (
        [part.strip() for part in value.split(",") if part.strip()]
        if isinstance(value, str)
        else value
    )
)
"""Lets a sequence be typed as `a,b,c`."""
Incidental = object()
"""Marks a setting whose change needs no new model, as in `Annotated[int, Incidental]`."""


class Settings(BaseModel):
    """A group of settings. Every field has a default, and may itself be a group."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def flat(self, *, incidental: bool = True) -> dict[str, Any]:
        """Every setting by its dotted key, as JSON values."""
        flat: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            group = getattr(self, name)
            if isinstance(group, Settings):
                inner = group.flat(incidental=incidental)
                flat |= {f"{name}.{key}": value for key, value in inner.items()}
            elif incidental or Incidental not in type(self).model_fields[name].metadata:
                flat[name] = value
        return flat

    def is_choice(self, key: str) -> bool:
        """Whether that setting has one of the values that its type lists, as `Literal` does."""
        name, _, inner = key.partition(".")
        value = getattr(self, name)
        if inner:
            return bool(value.is_choice(inner))
        return _lists(type(self).model_fields[name].annotation, value)

    def changes(self, usual: Self) -> dict[str, Any]:
        """The settings in which this differs from `usual`."""
        theirs = usual.flat()
        return {key: value for key, value in self.flat().items() if value != theirs[key]}

    def updated(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy with the dotted keys of `changes` replaced."""
        values = self.flat()
        for key in changes.keys() - values.keys():
            raise unknown("setting", key, values)
        tree: dict[str, Any] = {}
        for key, value in {**values, **changes}.items():
            *groups, name = key.split(".")
            branch = tree
            for group in groups:
                branch = branch.setdefault(group, {})
            branch[name] = value
        try:
            return self.model_validate(tree)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            which = f"Setting {key}={fault['input']!r}" if key else "Settings"
            raise BenchError(f"{which}: {fault['msg'].removeprefix('Value error, ')}.") from None


def _lists(annotation: Any, value: Any) -> bool:
    return any(part == value or _lists(part, value) for part in get_args(annotation))
