"""Users' code by name: `package.module:Name` or `path/to/file.py:Name`."""

import dataclasses
import dis
import importlib.util
import inspect
import sys
from functools import partial, reduce
from importlib import import_module
from numbers import Real
from pathlib import Path
from types import ModuleType
from typing import Any

from rcrl_modules.checks import SettingError

UNTELLING = ("gym", "gymnasium", "make")


def import_object(name: str) -> Any:
    place, _, attribute = name.rpartition(":")
    module = import_place(place)
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise SettingError(f"{place} defines no {attribute!r}") from None


def import_place(place: str) -> ModuleType:
    if place.endswith(".py"):
        return _import_file(Path(place).expanduser().resolve())
    if importable := all(part.isidentifier() for part in place.split(".")):
        try:
            return import_module(place)
        except ModuleNotFoundError as error:
            if not f"{place}.".startswith(f"{error.name}."):
                raise  # The user's module was found, and its traceback will help.
    hint = "Run from its folder, install it, or name" if importable else "Name"
    raise SettingError(f"cannot import {place!r}. {hint} the file, as in path/to/file.py:Name")


def reference(code: Any) -> str:
    """The name that `import_object` takes, where the code has one."""
    if isinstance(code, partial):
        values = [*map(_text, code.args), *(f"{k}={_text(v)}" for k, v in code.keywords.items())]
        return f"{reference(code.func)}({','.join(values)})"
    named = code if hasattr(code, "__qualname__") else type(code)
    name = f"{named.__module__}:{named.__qualname__}"
    return with_details(name, code) if "<" in name and inspect.isfunction(code) else name


def name_of(choice: Any) -> str:
    """One name for code, whether it came as an object, from its module or from its file."""
    if not isinstance(choice, str):
        return reference(choice)
    place, _, attribute = choice.rpartition(":")
    return f"{import_place(place).__name__}:{attribute}" if place.endswith(".py") else choice


def with_details(name: str, function: Any) -> str:
    """Lambdas and closures share their names, so this adds the values that each one holds."""
    seen, parts = inspect.getclosurevars(function), []
    if function.__name__ == "<lambda>":
        loads = ("LOAD_CONST", "LOAD_SMALL_INT", "LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
        parts = [step.argval for step in dis.get_instructions(function) if step.opname in loads]
        parts += [word for x in function.__code__.co_consts if isinstance(x, tuple) for word in x]
    held = {**seen.globals, **seen.nonlocals}.values()
    parts += [*held, *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    words = [text for x in parts if (text := _value_text(x)) not in (None, name, *UNTELLING)]
    return f"{name}({','.join(map(str, words))})" if words else name


def folder_of(name: str | None) -> str | None:
    """From where `name` was imported, unless that is an installed package."""
    place = (name or "").removeprefix("gym:").rpartition(":")[0].partition(".")[0]
    if not (file := getattr(sys.modules.get(place), "__file__", None)) or "site-packages" in file:
        return None
    return str(Path(file).absolute().parents[Path(file).name == "__init__.py"])


def is_importable(name: str) -> bool:
    """A script is not: importing it could start its training again."""
    return ":" in name and not name.startswith("__main__:") and not set(name) & set("<(")


def _value_text(value: Any) -> str | None:
    """Not of lists and other objects, which may well have changed by the time of a resume."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = vars(value)
    if isinstance(value, dict):
        return ",".join(f"{k}={text}" for k, v in value.items() if (text := _value_text(v))) or None
    if isinstance(value, tuple):
        return "x".join(filter(None, map(_value_text, value))) or None
    return str(value) if isinstance(value, str | Real) else None


def _text(value: Any) -> str:
    # Other objects print their address, which would differ on resume.
    is_plain = isinstance(value, str | int | float | list | tuple | dict | None)
    return str(value) if is_plain else reference(value)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SettingError(f"there is no file {path}")
    name = path.stem if path.stem.isidentifier() else str(path)
    if getattr(sys.modules.get(name), "__file__", None) != str(path) and name in sys.modules:
        name = str(path)  # Another module has the short name.
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None
        assert spec.loader is not None
        sys.path.append(str(path.parent))  # For the files beside it.
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
