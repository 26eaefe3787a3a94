"""Validated settings: frozen dataclasses that are filled from defaults, YAML and arguments."""

import dataclasses
import difflib
import math
import os
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfagegender.core.errors import UserError, make_unknown_name_error

type StrPath = str | os.PathLike[str]

# An installed wheel holds configs/ inside the package; a checkout holds it beside it.
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_IS_WHEEL = (_PACKAGE_DIRECTORY / "configs").is_dir()
CONFIG_DIRECTORY = (_PACKAGE_DIRECTORY if _IS_WHEEL else _PACKAGE_DIRECTORY.parent) / "configs"


def define_setting[T](
    default: T, help: str, *, choices: Sequence[str] = (), low: float = -math.inf, high: float = math.inf
) -> T:
    """Returns a dataclass field with its flag's `help` text, its `choices`, and the inclusive range `low` to `high`."""
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices, "range": (low, high)})


def get_field_type(field: dataclasses.Field[Any]) -> type:
    """Returns the type of `field` without None: `int` for both `int` and `int | None`."""
    return typing.cast(type, (typing.get_args(field.type) or (field.type,))[0])


def build_config[T](config_class: type[T], *layers: Mapping[str, Any]) -> T:
    """Returns a validated instance of the dataclass `config_class`.

    Args:
        config_class: A dataclass whose fields come from `define_setting`.
        layers: Values by field name. A later mapping overrides an earlier one, and None values are ignored.

    Raises:
        UserError: A name is unknown, or a value has the wrong type or is out of range.
    """
    fields = {field.name: field for field in dataclasses.fields(config_class)}  # type: ignore[arg-type]
    values = {}
    for layer in layers:
        for name, value in layer.items():
            if name not in fields:
                raise make_unknown_name_error("setting", name, fields)
            if value is not None:
                values[name] = _validate_value(fields[name], value)
    return config_class(**values)


def _validate_value(field: dataclasses.Field[Any], raw_value: Any) -> Any:
    value_type = get_field_type(field)
    expected = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[value_type]
    try:
        if isinstance(raw_value, bool) != (value_type is bool) or isinstance(raw_value, list | tuple | dict):
            raise ValueError
        # Convert from text, because YAML reads 1e-3 as a string and int() would truncate 2.5.
        value = raw_value if value_type is bool else value_type(str(raw_value))
    except ValueError:
        raise UserError(f"{field.name} is '{raw_value}': give {expected}.") from None
    choices, (low, high) = field.metadata["choices"], field.metadata["range"]
    if choices and value not in choices:
        raise make_unknown_name_error(field.name, value, choices)
    if value_type in (int, float) and not (math.isfinite(value) and low <= value <= high):
        bounds = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise UserError(f"{field.name} is {raw_value}: give {expected} {bounds}.")
    return value


def read_yaml(config: StrPath) -> dict[str, Any]:
    """Returns the mapping in the YAML file `config`, or in the bundled config of that name."""
    import yaml  # Imported lazily: predict reads no config.

    path = Path(config).expanduser()
    if not path.is_file():
        path = next((file for file in CONFIG_DIRECTORY.glob("*/*.yaml") if file.stem == str(config)), path)
    if not path.is_file():
        names = sorted(file.stem for file in CONFIG_DIRECTORY.glob("*/*.yaml"))
        matches = difflib.get_close_matches(str(config), names, n=1)
        hint = f"did you mean '{matches[0]}'?" if matches else f"give a YAML file or one of {', '.join(names)}."
        raise UserError(f"No config '{config}': {hint}")
    try:
        content = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not plain YAML ({' '.join(str(error).split())}): correct it.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is not a mapping: write one 'setting: value' on each line.")
    return content
