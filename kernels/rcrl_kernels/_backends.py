"""Which implementation serves which device."""

import torch


def resolve_backend(device: torch.device | str, backend: str = "auto") -> str:
    """Return the backend that runs float32 inputs on `device`."""
    if backend not in ("auto", "reference"):
        raise ValueError(f"backend must be 'auto' or 'reference', got {backend!r}")
    return "reference"
