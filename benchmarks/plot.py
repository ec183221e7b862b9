"""Draw the pairwise loss's time and memory against its size.

Usage: python -m benchmarks.plot RUN.json OUT.png
"""

import json
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.compare import summarise

COLOURS = {"eager": "0.6", "torch.compile": "tab:blue", "rcrl": "tab:red"}


def draw(row: Any, hardware: str, groups: list[dict[str, Any]]) -> None:
    time, memory = row.subplots(1, 2)
    row.suptitle(f"Pairwise loss, forward + backward, H = 256 ({hardware})")
    sizes = [group["rcrl"]["size"] for group in groups]
    for axes, key, label in [(time, "ms", "time (ms)"), (memory, "peak_mb", "peak memory (MB)")]:
        for method, colour in COLOURS.items():
            points = [(x[method]["size"], x[method][key]) for x in groups if method in x]
            axes.loglog(*zip(*points, strict=True), "o-", color=colour, label=method)
        axes.set_xticks(sizes, map(str, sizes))
        axes.set(xlabel="N = M", ylabel=label)
        axes.minorticks_off()
        axes.margins(0.1)
        axes.grid(alpha=0.3)
    for ours in (group["rcrl"] for group in groups if group["rcrl"]["speedup"]):
        text, point = f"{ours['speedup']:.1f}x", (ours["size"], ours["ms"])
        time.annotate(text, point, (5, -12), textcoords="offset points", color=COLOURS["rcrl"])
    time.set_title("labels: speed-up over torch.compile", fontsize="small")
    memory.set_title("a missing point does not fit in memory", fontsize="small")
    time.legend()


def main(run: str, out: str) -> None:
    rows = {
        hardware: [cases for name, cases in groups.items() if name.startswith("pairwise loss")]
        for hardware, groups in summarise(json.loads(Path(run).read_text())).items()
    }
    rows = {hardware: groups for hardware, groups in rows.items() if groups}
    if not rows:
        return
    figure = Figure(figsize=(9, 3.6 * len(rows)), layout="constrained")
    for row, item in zip(
        figure.subfigures(len(rows), squeeze=False).flat, rows.items(), strict=True
    ):
        draw(row, *item)
    figure.savefig(out, dpi=110)
    print(f"Wrote {out}")


if __name__ == "__main__":
    main(*sys.argv[1:])
