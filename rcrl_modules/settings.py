"""Declares settings as dataclass fields, and fills such dataclasses from dotted names."""

import dataclasses
import numbers
import os
import types
import typing
from collections.abc import Mapping, Sequence
from typing import Any

from rcrl_modules.checks import SettingError, check_choice, check_range
from rcrl_modules.imports import reference

FLAGS = dict.fromkeys(("true", "yes", "y", "on", "1"), True)
FLAGS |= dict.fromkeys(("false", "no", "n", "off", "0"), False)
KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def setting(
    default: Any,
    low: float | None = None,
    high: float | None = None,
    *,
    choices: Sequence[str] = (),
    method: bool = True,
    folder: bool = True,
) -> Any:
    """A field with its valid values: numbers from `low` to `high`, or text among `choices`.

    Args:
        method: whether it can change what is learned. If not, a resume may change it, and
            reports pool runs that differ in it.
        folder: whether a value that the user gives becomes part of the default folder's name.
    """
    metadata = {"range": (low, high), "choices": choices, "method": method, "folder": folder}
    if isinstance(default, list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        nested = isinstance(value, Mapping)
        flat |= dotted(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    root: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        node = root
        for group in groups:
            node = node.setdefault(group, {})
        node[name] = value
    return root


def plain(value: Any) -> Any:
    """As YAML and a policy file can hold it. Code is stored as its name."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if value is None or type(value) in KINDS else reference(value)


def fill(
    settings: Any,
    values: Mapping[str, Any],
    prefix: str = "",
    shown: Mapping[str, str] | None = None,
) -> list[str]:
    """Sets and checks the fields of a dataclass and of those inside it. Returns their names.

    `shown` has the names that errors use, where they differ.
    """
    names, hints = [], typing.get_type_hints(type(settings))
    for field in dataclasses.fields(settings):
        name, value = prefix + field.name, getattr(settings, field.name)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names += fill(value, values, f"{name}.")
            continue
        label = (shown or {}).get(name, name)
        if name in values and values[name] is not value:
            value = convert(label, values[name], hints[field.name])
            object.__setattr__(settings, field.name, value)
        _check(label, value, field.metadata)
        names.append(name)
    return names


def marked(settings: Any, role: str, prefix: str = "") -> list[str]:
    """The fields of a dataclass or its type that were declared with `role=False`."""
    names = []
    for field in dataclasses.fields(settings):
        if field.metadata.get(role) is False:
            names.append(prefix + field.name)
        elif dataclasses.is_dataclass(field.type):
            names += marked(field.type, role, f"{prefix}{field.name}.")
    return names


def _check(name: str, value: Any, metadata: Mapping[str, Any]) -> None:
    low, high = metadata.get("range", (None, None))
    if metadata and value == []:
        raise SettingError(f"{name} must not be empty")
    for item in value if isinstance(value, list) else [value]:
        if isinstance(item, str) and metadata.get("choices"):
            check_choice(name, item, [*metadata["choices"], *["a number"] * (low is not None)])
        elif isinstance(item, int | float) and low is not None:
            check_range(name, item, low, high)


def convert(name: str, value: Any, hint: Any) -> Any:
    """Hydra reads env_steps=1e5 as a float, and notebooks pass NumPy's numbers."""
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    kinds = typing.get_args(hint) if is_union else (hint,)
    if value is None and types.NoneType in kinds:
        return None
    for kind in kinds:
        if typing.get_origin(kind) is list:
            if isinstance(value, list | tuple):
                return [convert(name, item, typing.get_args(kind)[0]) for item in value]
        elif kind not in (*KINDS, types.NoneType):
            return value  # A plug-in's own type.
        elif (converted := _scalar(value, kind)) is not None:
            return converted
    expected = " or ".join(KINDS.get(k, "null" if k is types.NoneType else "a list") for k in kinds)
    raise SettingError(f"{name}: Value {value!r} is not {expected}")


def _scalar(value: Any, kind: type) -> Any:
    if not isinstance(value, str | numbers.Real | os.PathLike):
        return None
    if kind is bool:
        return FLAGS.get(str(value).lower())
    if kind is str:
        return str(value)
    if isinstance(value, bool) or kind not in (int, float):
        return None
    try:
        return kind(str(value))  # Through a float, a large seed would be rounded.
    except ValueError:
        try:
            return int(number) if (number := float(str(value))).is_integer() else None
        except ValueError:
            return None
