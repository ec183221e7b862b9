"""Names the extra to install when an optional package is missing."""

from importlib.util import find_spec

from rcrl_modules.checks import SettingError


def require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise SettingError(
            f"{missing[0]} is not installed. It comes with the '{extra}' extra: "
            f'in a clone of this project, run  pip install ".[{extra}]"'
        )
