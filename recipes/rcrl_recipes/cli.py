"""What every command needs: short errors, and the user's own modules."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def short_errors() -> Iterator[None]:
    """Turns the failures that a user can mend into one line and a non-zero exit."""
    try:
        yield
    except (ValueError, OSError) as error:
        from rcrl_modules.checks import SettingError  # Late, since it takes seconds to load torch.

        if not isinstance(error, SettingError | OSError):
            raise
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def import_from_here() -> None:
    """A script's own folder is on the path, and the one that it was started from is not."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
