"""Run every test and benchmark that is marked `cuda`, and write one file of results.

Usage: python -m benchmarks.gpu_check OUT.json
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import torch

from benchmarks.compare import judge, summarise

# The floor counts a maximum and a multiply-add forward, and a comparison and two additions back.
INSTRUCTIONS_PER_TRIPLE = 5
LANES_PER_MULTIPROCESSOR = 128  # Four schedulers, each issuing to 32 threads a clock.


def run_marked(folder: str, scratch: Path, *options: str) -> tuple[dict[str, str], list[str]]:
    """Return each test's outcome, and the failures."""
    report = scratch / f"{folder}.xml"
    command = [sys.executable, "-m", "pytest", folder, "-m", "cuda", f"--junitxml={report}"]
    status = subprocess.run([*command, *options], check=False).returncode
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        problem = next((x for x in case if x.tag in ("failure", "error", "skipped")), None)
        outcome = "passed" if problem is None else f"{problem.tag}: {problem.get('message')}"
        outcomes[f"{case.get('classname')}.{case.get('name')}"] = outcome
    return outcomes, [f"pytest {folder} ended with status {status}"] if status else []


def peak_instruction_rate() -> float | None:
    """Instructions a second at the boost clock, on an NVIDIA card whose clock torch reports."""
    card = torch.cuda.get_device_properties()
    kilohertz = getattr(card, "clock_rate", None)
    if torch.version.hip or not kilohertz:
        return None
    return card.multi_processor_count * LANES_PER_MULTIPROCESSOR * kilohertz * 1e3


def share_of_peak(groups: dict[str, Any], peak: float | None) -> float | None:
    ours = groups.get("pairwise loss 4096, cuda", {}).get("rcrl")
    if not (ours and peak):
        return None
    return round(INSTRUCTIONS_PER_TRIPLE * 4096**2 * 256 / (ours["ms"] / 1e3) / peak, 3)


def main(out: str) -> None:
    if not torch.cuda.is_available():
        sys.exit("gpu-check needs a GPU, and torch.cuda.is_available() is False")
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        run = scratch / "run.json"
        tests, failures = run_marked("tests", scratch, "-n", "auto", "--maxprocesses", "12")
        benchmarks, more = run_marked("benchmarks", scratch, f"--benchmark-json={run}")
        text = run.read_text() if run.exists() else ""
    summary = summarise(json.loads(text)) if text else {}
    failures += more + judge(summary)

    card = torch.cuda.get_device_name()
    share = share_of_peak(summary.get(card, {}), peak_instruction_rate())
    if "H100" in card and share is not None and share < 0.5:
        failures.append(f"the kernels reach {share:.0%} of the instruction rate, below half")
    results = {
        "card": card,
        "torch": torch.__version__,
        "seconds": round(time.monotonic() - start),
        "failures": failures,
        "share_of_instruction_rate_at_4096": share,
        "speed": summary,
        "tests": tests | benchmarks,
    }
    Path(out).write_text(json.dumps(results, indent=1) + "\n")
    print(f"\nWrote {out}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
