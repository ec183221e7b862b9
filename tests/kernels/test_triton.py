"""The Triton kernels without a GPU: run by the interpreter, and compiled for three GPUs."""

import importlib.util
import os
import re

import pytest

pytestmark = [
    pytest.mark.skipif(importlib.util.find_spec("triton") is None, reason="needs Triton"),
    pytest.mark.skipif(os.getenv("TRITON_INTERPRET") == "1", reason="already interpreting"),
]


@pytest.fixture(scope="module")
def listing(benchmarks):
    return benchmarks("gpu_listing")


def test_parity_and_operators_under_the_interpreter(python):
    files = ["tests/kernels/test_parity.py", "tests/kernels/test_ops.py"]
    options = ["-q", "-k", "interpreter", "--tb=short", "-p", "no:cacheprovider"]
    output = python("-m", "pytest", *files, *options, TRITON_INTERPRET="1")
    assert re.search(r"\d+ passed", output)
    assert "skipped" not in output


@pytest.mark.parametrize(("target", "binary"), [("sm_80", "cubin"), ("gfx942", "hsaco")])
def test_compiles(listing, target, binary):
    kernels = listing["compile_kernels"](target, 64, 64, 256)
    assert list(kernels) == ["pack", "score", "gradients"]
    assert all(kernel.asm[binary].startswith(b"\x7fELF") for kernel in kernels.values())


@pytest.mark.parametrize(
    "case",
    [(64, 64, 256, True), (64, 64, 256, False), (35, 131, 37, True), (1, 1, 1, True)],
    ids=str,
)
def test_sm_90_has_no_spills_and_no_atomics(listing, case):
    kernels = listing["compile_kernels"]("sm_90", *case)
    assert len(kernels) == 3
    for name, kernel in kernels.items():
        usage = listing["resources"](kernel)
        assert (usage["STACK"], usage["LOCAL"]) == (0, 0), name
        assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"]), name


def test_inner_loops_stay_in_registers(listing):
    kernels = listing["compile_kernels"]("sm_90", 64, 64, 256)
    for name in ("score", "gradients"):
        loops = listing["inner_loops"](kernels[name])
        assert len(loops) == 2, name
        assert not any(loop[opcode] for loop in loops for opcode in ("BAR", "LDS", "SHFL")), name


@pytest.mark.parametrize("loss", [True, False], ids=["loss", "scores"])
def test_products_of_two_sizes_have_64_bits(listing, loss):
    widths = set()
    for kernel in listing["compile_kernels"]("sm_90", 64, 64, 256, loss).values():
        code = kernel.asm["ttir"]
        constants = set(re.findall(r"(%\w+) = arith.constant", code))
        for *operands, width in re.findall(r"arith.muli (%\S+), (%\S+) .*?i(32|64)\b", code):
            if constants.isdisjoint(operands):
                widths.add(width)
    assert widths == {"64"}
