"""Turn a pytest-benchmark run into speed-ups over each group's baseline, and judge them.

Usage: python -m benchmarks.compare RUN.json [--store]

Times differ from day to day, so only ratios within one run are compared. Ratios differ from one
machine to the next, so a stored ratio counts only on the hardware that it came from.
"""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

STORED = Path(__file__).parent / "results" / "speed"
# A tracked case regresses below this share of its stored speed-up. The margin allows for the
# neighbours of a shared machine.
TOLERANCE = 0.7

# hardware -> group -> case -> figures
Summary = dict[str, dict[str, dict[str, dict[str, Any]]]]


def summarise(run: dict[str, Any]) -> Summary:
    summary: Summary = {}
    for benchmark in run["benchmarks"]:
        seconds = benchmark["stats"]["min"] / benchmark["extra_info"].get("calls", 1)
        case = dict(benchmark["extra_info"], ms=float(f"{seconds * 1e3:.4g}"))
        hardware = case.pop("hardware")
        if benchmark["group"].endswith("cpu"):
            hardware = f"{run['machine_info']['cpu'].get('brand_raw', 'CPU')}, {hardware}"
        summary.setdefault(hardware, {}).setdefault(benchmark["group"], {})[case.pop("name")] = case
    for groups in summary.values():
        for cases in groups.values():
            # A baseline that does not fit in memory is skipped, and leaves no ratio.
            baseline = next((case["ms"] for case in cases.values() if case["baseline"]), None)
            for case in cases.values():
                case["speedup"] = baseline and float(f"{baseline / case['ms']:.3g}")
    return summary


def judge(summary: Summary, folder: Path = STORED) -> list[str]:
    """Print a table for each kind of hardware, and return the failures."""
    failures = []
    for hardware, groups in summary.items():
        stored = _load(hardware, folder)
        print(f"\n{hardware}")
        if not stored:
            print("No ratios are stored for this hardware, so only the fixed minimums apply.")
        print(f"{'':44}{'ms':>10}{'peak MB':>10}{'speed-up':>10}{'stored':>10}{'minimum':>10}")
        for group, cases in groups.items():
            for name, case in cases.items():
                label, speedup, minimum = f"{group}: {name}", case["speedup"], case["at_least"]
                before = stored.get(group, {}).get(name, {}).get("speedup")
                figures = (case["ms"], case["peak_mb"], speedup, before, minimum)
                print(f"{label:44}" + "".join(f"{'-' if x is None else x:>10}" for x in figures))
                if minimum is None or speedup is None:
                    continue
                if speedup < minimum:
                    failures.append(f"{label} is at {speedup}x, below its minimum of {minimum}x")
                elif before and speedup < TOLERANCE * before:
                    failures.append(f"{label} fell from {before}x to {speedup}x")
    return failures


def store(summary: Summary, folder: Path = STORED) -> None:
    """Replace the stored figures of the groups that ran, and keep the others."""
    for hardware, groups in summary.items():
        content = {"hardware": hardware, "groups": _load(hardware, folder) | groups}
        _path(hardware, folder).write_text(json.dumps(content, indent=1) + "\n")


def _load(hardware: str, folder: Path) -> dict[str, Any]:
    path = _path(hardware, folder)
    return json.loads(path.read_text())["groups"] if path.exists() else {}


def _path(hardware: str, folder: Path) -> Path:
    return folder / f"{'-'.join(re.findall('[a-z0-9]+', hardware.lower()))}.json"


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare a run's speed-ups with the stored ones.")
    parser.add_argument("run", type=Path, help="a file from pytest's --benchmark-json")
    parser.add_argument("--store", action="store_true", help="make these the stored ratios")
    arguments = parser.parse_args()
    summary = summarise(json.loads(arguments.run.read_text()))
    if arguments.store:
        store(summary)
    if failures := judge(summary):
        sys.exit("\n".join(["", *failures]))


if __name__ == "__main__":
    main()
