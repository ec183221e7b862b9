"""Stored files: written whole or not at all, versioned, checked, and free of pickled code."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from rcrl_modules.checks import SettingError

# Of config.yaml, checkpoints and policies. Raising it needs a migration in compat.py, and
# a stored sample.
FORMAT_VERSION = 2


class DamagedFileError(SettingError):
    pass


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write to, which takes the place of `path` if all goes well."""
    unfinished = path.with_name(f".unfinished-{path.name}")
    try:
        yield unfinished
        with unfinished.open("rb+") as file:
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def check_format_version(content: dict[str, Any], path: Path) -> None:
    if content["format_version"] > FORMAT_VERSION:
        raise SettingError(
            f"{path} has format version {content['format_version']}, and this release reads up "
            f"to {FORMAT_VERSION}. Upgrade to a newer release"
        )


def save_tensors(content: dict[str, Any], path: Path) -> None:
    with replacing(path) as unfinished, unfinished.open("wb") as file:
        try:
            torch.save(content | {"format_version": FORMAT_VERSION}, file)
        except RuntimeError as error:  # How torch reports that the file took no more bytes.
            raise OSError(f"cannot write {path}: {error.__context__ or error}") from error


def load_tensors(path: Path) -> dict[str, Any]:
    """Loads on the CPU, mapped into memory, so a large replay is not held twice."""
    try:
        # torch.load ignores the archive's checksums.
        with zipfile.ZipFile(path) as archive:
            if member := archive.testzip():
                raise ValueError(f"wrong checksum for {member}")
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        content["format_version"]
    except (FileNotFoundError, PermissionError):
        raise
    except Exception as error:  # Damage shows as any of a dozen types.
        cause = str(error).partition("\n")[0][:80]
        raise DamagedFileError(f"{path} is damaged, or not one of ours ({cause})") from error
    check_format_version(content, path)
    return content
