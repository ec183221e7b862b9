"""`precision=`: where an update may use fewer bits, and where it may not."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor

PRECISIONS = ("float32", "tf32", "bf16")


def lowered(precision: str, device: torch.device) -> AbstractContextManager[Any]:
    """For a forward pass. A captured update cannot keep casts of its weights."""
    if precision != "bf16":
        return nullcontext()
    return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


def in_float32(x: Tensor) -> AbstractContextManager[Any]:
    """For the layers that give values and actions: bf16 cannot tell a return of 400 from 401."""
    is_lowered = torch.is_autocast_enabled(x.device.type)
    return torch.autocast(x.device.type, enabled=False) if is_lowered else nullcontext()


@contextmanager
def allowing_tf32(precision: str) -> Iterator[None]:
    with ExitStack() as stack:
        if precision == "tf32":
            matmul = torch.backends.cuda.matmul
            stack.callback(setattr, matmul, "fp32_precision", matmul.fp32_precision)
            matmul.fp32_precision = "tf32"
        yield


def has_bf16(device: torch.device) -> bool:
    """In hardware. Elsewhere PyTorch emulates it, many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    found = torch.cpu.get_capabilities()
    return any(found.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))
