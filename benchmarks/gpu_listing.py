"""Compile the Triton kernels without a GPU, and count what the sm_90 code does.

Usage: python -m benchmarks.gpu_listing
"""

import re
import subprocess
import tempfile
from collections import Counter
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from rcrl_kernels._triton import launch

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


def compile_kernels(target: str, n: int, m: int, hidden: int, loss: bool = True) -> dict[str, Any]:
    """Compile, by name, the kernels that a forward and a backward pass of this size would start."""
    compiled = {}

    def compile_only(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
        compiled[kernel.__name__] = kernel.warmup(*arguments, grid=grid, **launch.OPTIONS)

    # With only its driver replaced, Triton specialises on the arguments as it would on a GPU.
    driver = mock.Mock()
    driver.active.get_current_device.return_value = target
    driver.active.get_current_target.return_value = TARGETS[target]
    features = [torch.empty(shape) for shape in [(n, hidden), (m, hidden), (hidden,), ()]]
    ids = [torch.empty(size, dtype=torch.int64) if loss else None for size in (n, m)]
    with (
        mock.patch("triton.runtime.jit.driver", driver),
        mock.patch.object(launch, "launch", compile_only),
    ):
        out, slope = launch.forward(*features, *ids)
        launch.backward(out, slope, *features[:3])
    return compiled


def resources(kernel: Any) -> dict[str, int]:
    """Return REG, STACK, LOCAL and so on, for each thread. Spilled registers go to the stack."""
    usage = _cuobjdump(kernel, "-res-usage")
    return {name: int(size) for name, size in re.findall(r"\b([A-Z]+):(\d+)", usage)}


def inner_loops(kernel: Any) -> list[Counter[str]]:
    """Count the opcodes of each unrolled loop over (i, j, h). It has one FFMA for each triple."""
    lines = re.findall(r"/\*(\w{4,})\*/\s+(?:@\S+ )?([A-Z]\w+)(.*?);", _cuobjdump(kernel, "-sass"))
    loops = []
    for address, opcode, operands in lines:
        if opcode == "BRA":
            body = range(int(operands.split()[-1], 16), int(address, 16) + 1)
            loops.append(Counter(name for at, name, _ in lines if int(at, 16) in body))
    return [loop for loop in loops if loop["FFMA"] >= 128]


def _cuobjdump(kernel: Any, option: str) -> str:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, option, file.name]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main() -> None:
    print(f"Triton {triton.__version__}, sm_90, the loss at N = M = 4096 and H = 256")
    for name, kernel in compile_kernels("sm_90", 4096, 4096, 256).items():
        usage = resources(kernel)
        print(f"{name}: {usage['REG']} registers, {usage['STACK']} bytes of stack")
        for loop in inner_loops(kernel):
            opcodes = ", ".join(f"{count} {opcode}" for opcode, count in loop.most_common(5))
            print(f"  {loop.total() / loop['FFMA']:.2f} instructions for each (i, j, h): {opcodes}")


if __name__ == "__main__":
    main()
