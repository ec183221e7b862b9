"""What every command needs: short errors, and the device."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from rcrl_modules.checks import SettingError


@contextmanager
def short_errors() -> Iterator[None]:
    """Turns the failures that a user can mend into one line and a non-zero exit."""
    try:
        yield
    except (SettingError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def find_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    if name.lower() not in present:
        raise SettingError(
            f"device {name} is not available. This machine has: {', '.join(present)}"
        )
    return torch.device(name.lower())
