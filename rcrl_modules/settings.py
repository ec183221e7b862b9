"""Declares a setting's valid values on its dataclass field, and checks them all at once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rcrl_modules.checks import SettingError, check_choice, check_range


def between(low: float, high: float | None = None, default: Any = dataclasses.MISSING) -> Any:
    return dataclasses.field(default=default, metadata={"range": (low, high)})


def one_of(choices: Sequence[str]) -> Any:
    return dataclasses.field(metadata={"choices": choices})


def validate(settings: Any, prefix: str = "") -> None:
    """Raises a SettingError that names the first bad setting as the user would type it."""
    for field in dataclasses.fields(settings):
        name, value = prefix + field.name, getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            validate(value, f"{name}.")
        elif value == []:
            raise SettingError(f"{name} must not be empty")
        elif value is not None and "choices" in field.metadata:
            check_choice(name, value, field.metadata["choices"])
        elif value is not None and "range" in field.metadata:
            for item in value if isinstance(value, list) else [value]:
                check_range(name, item, *field.metadata["range"])
