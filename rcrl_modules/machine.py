"""The device, its free memory, and the process's settings for the length of a run."""

import ctypes
import logging
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch

from rcrl_modules.checks import SettingError
from rcrl_modules.seeds import Streams

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def find_device(name: str) -> torch.device:
    # A card whose driver is too old is counted, and cannot be used.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [f"cuda:{index}" for index in range(count)]
    present = ["cpu", *(["cuda"] if gpus else []), *gpus]
    if name == "auto":
        name = "cuda" if gpus else "cpu"
    if name.lower() not in present:
        raise SettingError(
            f"device {name} is not available. This machine has: {', '.join(present)}"
        )
    return torch.device(name.lower())


@contextmanager
def running_on(device: torch.device, threads: int | None, seed: int) -> Iterator[None]:
    """Gives the caller back its threads, device and random streams."""
    torchrl = logging.getLogger("torchrl")
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torchrl.setLevel, torchrl.level)
        torch.set_num_threads(threads or torch.get_num_threads())
        torchrl.setLevel(logging.WARNING)  # Its notes break the progress bar.
        on_gpu = device.type == "cuda"
        if on_gpu:
            stack.enter_context(torch.cuda.device(device))
            torch.cuda.init()  # So that `Streams` keeps the card's generator too.
        stack.enter_context(torch.enable_grad())
        (streams := Streams()).seed(seed)
        stack.enter_context(streams.in_use())
        if on_gpu:
            torch.cuda.manual_seed(seed)
        keep_freed_memory()
        yield


def keep_freed_memory() -> None:
    """Stops glibc from handing each update's activations back to the system.

    Faulting those pages in again took a fifth of a SAC step on the CPU.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 2**30)
        mallopt(M_MMAP_THRESHOLD, 2**25)  # The most that every version accepts.


def check_memory(nbytes: int, capacity: int, device: torch.device) -> None:
    import psutil  # Loading a policy needs only the core packages.

    if device.type == "cuda":
        free, where = torch.cuda.mem_get_info(device)[0], f"on {device}"
    else:
        used = psutil.Process().memory_info().rss
        limits = [(limit - used, "within this job's limit") for limit in _cgroup_limits()]
        free, where = min([(psutil.virtual_memory().available, "on cpu"), *limits])
    if nbytes > free:
        raise SettingError(
            f"a replay of {capacity:,} rows needs {nbytes / 1e9:.1f} GB of memory, and "
            f"{free / 1e9:.1f} GB is free {where}. Lower replay.capacity"
        )


def _cgroup_limits() -> Iterator[int]:
    """Docker's and Slurm's limits on this process, which the machine's free memory hides."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controllers)
        for folder in (Path(group), *Path(group).parents) if name else ():
            path = CGROUPS / controllers / folder.relative_to("/") / str(name)
            if path.exists() and (limit := path.read_text().strip()).isdigit():
                yield int(limit)
