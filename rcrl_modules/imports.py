"""Users' code by name: `package.module:Name` or `path/to/file.py:Name`."""

import importlib.util
import sys
from functools import partial, reduce
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from rcrl_modules.checks import SettingError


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
    return f"{named.__module__}:{named.__qualname__}"


def is_importable(name: str) -> bool:
    """A script is not: importing it could start its training again."""
    return ":" in name and not name.startswith("__main__:") and not set(name) & set("<(")


def _text(value: Any) -> str:
    # Other objects print their address, which would differ on resume.
    is_plain = isinstance(value, str | int | float | list | tuple | dict | None)
    return str(value) if is_plain else reference(value)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise SettingError(f"there is no file {path}")
    name = path.stem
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
