"""How a setting is declared. Its widget, its option and its row in the manual follow from that."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from napari_bpt_retrieval.engine.errors import SettingsError

Amount = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]

CHECKED = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)
"""The configuration of a pydantic dataclass of settings."""


def setting(default: Any, label: str, help: str) -> Any:
    """Declare a field, with the label of its widget and the text that explains it."""
    value = {"default_factory": dict} if default == {} else {"default": default}
    return dataclasses.field(**value, metadata={"label": label, "help": help})


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of a pydantic dataclass of settings. What it is given is checked and copied."""

    @model_validator(mode="wrap")
    @classmethod
    def _explain_errors(cls, given: Any, validate: Callable[[Any], Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            fault, names = error.errors()[0], [each.name for each in dataclasses.fields(cls)]
        name, *inner = fault["loc"] or [cls.__name__]
        if fault["type"].startswith("unexpected"):
            raise SettingsError(f"There is no setting {name!r}. Choose from {', '.join(names)}.")
        name = names[name] if isinstance(name, int) else name  # if it was given by its position
        demand = fault["msg"].replace("Input", "it").replace("Field required", "it is too short")
        if fault["type"].endswith("than_equal"):
            demand = f"it should be {describe_range(cls, name)}"
        raise SettingsError(f"{name} {'has' if inner else 'is'} {fault['input']!r}; {demand}.")

    def to_json(self) -> dict[str, Any]:
        """Return the settings as JSON types, but for any labels that key its objects."""
        values = dataclasses.asdict(self)
        return values | {
            name: sorted(own) for name, own in values.items() if type(own) is frozenset
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        """Read the `data` that `to_json` gave."""
        return cls(**data)


def describe_range(settings: type[Settings], name: str) -> str:
    """Return the bounds of the numbers that a setting holds, at any depth; empty if it has none."""
    schema = TypeAdapter(settings).json_schema()["properties"][name]
    while schema and "minimum" not in schema:
        schema = schema.get("additionalProperties") or schema.get("anyOf", [{}])[0]
    if "maximum" in schema:
        return f"from {schema['minimum']} to {schema['maximum']}"
    return f"{schema['minimum']} or more" if schema else ""
