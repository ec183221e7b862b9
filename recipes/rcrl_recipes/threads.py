"""How many CPU threads a run takes when `threads` is null."""

import os

import torch


def usable_threads() -> int:
    """PyTorch's choice, within Slurm's allocation. Not every cluster hides the other cores."""
    allocated = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    threads = torch.get_num_threads()
    return min(threads, int(allocated)) if allocated else threads


def share_of_threads(runs_at_once: int) -> int:
    return max(1, usable_threads() // runs_at_once)
