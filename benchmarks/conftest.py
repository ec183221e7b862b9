"""The `measure` fixture, through which every benchmark here reports to compare.py."""

import json
import math
import os
import time

import pytest
import torch

# Each case is timed for about this long. The fastest round is what compare.py reads.
SECONDS = {"cpu": 3, "cuda": 1}


def pytest_configure(config):
    # Inductor's workers start in the background. While they held one of two cores, a compiled
    # function took 100 times its usual time.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    config.addinivalue_line("markers", "cuda: needs a GPU; `make gpu-check` runs these")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    return request.param


@pytest.fixture
def measure(benchmark, tmp_path):
    """Time `function` as the case `name` of `group`, and record its peak tensor memory.

    Each group has one case with `baseline=True`. A case with `at_least` is tracked: it must be
    that many times as fast as the baseline, and not much slower than its stored ratio.
    Further keywords are kept with the figures, and `calls` also divides the time.
    """

    def run(function, group, name, *, device="cpu", baseline=False, at_least=None, **details):
        seconds = []

        def call():
            start = time.perf_counter()
            function()
            if device == "cuda":
                torch.cuda.synchronize()
            seconds.append(time.perf_counter() - start)

        call()  # Compiles.
        peak = _peak_bytes(call, device, tmp_path)
        benchmark.group = f"{group}, {device}"
        benchmark.extra_info.update(
            details,
            name=name,
            hardware=_hardware(device),
            torch=torch.__version__,
            baseline=baseline,
            at_least=at_least,
            peak_mb=round(peak / 1e6, 2),
        )
        benchmark.pedantic(call, rounds=math.ceil(SECONDS[device] / min(seconds)))

    return run


def _hardware(device):
    if device == "cuda":
        return torch.cuda.get_device_name()
    return f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"


def _peak_bytes(call, device, folder):
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        call()
    profile.export_chrome_trace(str(trace := folder / "trace.json"))
    events = [x for x in json.loads(trace.read_text())["traceEvents"] if x["name"] == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda x: x["ts"]):
        held += event["args"]["Bytes"]
        peak = max(peak, held)
    return peak
