"""Turns the failures that a user can mend into one line and a non-zero exit."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rcrl_modules.checks import SettingError

__all__: list[str] = []


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except (SettingError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
