"""Add runs to the tables in benchmarks/results/.

Usage: python -m benchmarks.record_runs RUN_DIR...

Seeds from 100 up are reported, and lower ones are tuning. A reported run must be finished, and
is never replaced. A tuning run may have been given up, and is replaced if it has gone further.
"""

import argparse
import csv
import json
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from rcrl_modules.analysis.runs import Run, read_run_folder
from rcrl_modules.checks import SettingError
from rcrl_modules.storage import replacing
from rcrl_modules.training.run_folder import dotted, read_config
from rcrl_recipes.cli import short_errors

RESULTS = Path(__file__).with_name("results")
FIRST_REPORTED_SEED = 100
RUN_KEY = ("method", "task", "seed")
PAIR_METRICS = ("cosine_positive", "cosine_negative", "segment_length", "discriminator_auc")

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def record(run_dirs: Iterable[Path], results: Path = RESULTS) -> None:
    """Writes nothing unless every run can be added."""
    names = ("runs", "scores", "pairs", "tuning")
    tables = {name: read_rows(results / f"{name}.csv") for name in names}
    for run_dir in run_dirs:
        _add(run_dir, tables)
    for name, rows in tables.items():
        if rows:
            rows.sort(key=lambda row: (row["task"], row["method"], int(row["seed"])))
            with replacing(results / f"{name}.csv") as path, path.open("w", newline="") as file:
                writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
                writer.writeheader()
                writer.writerows(rows)


def _add(run_dir: Path, tables: dict[str, list[Row]]) -> None:
    run, metrics = read_run_folder(run_dir), read_rows(run_dir / "metrics.csv")
    if not (run.curve and metrics):
        raise SettingError(f"{run_dir} has no evaluation or no metrics yet")
    key = {name: getattr(run, name) for name in RUN_KEY}
    description = key | _describe(run, read_config(run_dir), metrics)
    run_id = description["run_id"]
    if int(run.seed) < FIRST_REPORTED_SEED:
        curve = " ".join(f"{env_steps}:{score:.0f}" for env_steps, score in run.curve.items())
        others = [row for row in tables["tuning"] if row["run_id"] != run_id]
        tables["tuning"] = [*others, description | {"curve": curve}]
        return
    if not run.is_finished:
        raise SettingError(f"{run_dir} is unfinished, at {run.end:,} of {run.budget:,} env_steps")
    if any(row["run_id"] == run_id for row in tables["runs"]):
        return
    if any(key.items() <= row.items() for row in tables["runs"]):
        raise SettingError(
            f"{run_dir}: another run of {run.method} on {run.task} with seed {run.seed} is "
            "already reported. Use a new seed"
        )
    tables["runs"].append(description)
    tables["scores"] += [
        key | {"env_steps": env_steps, "score": f"{score:.1f}"}
        for env_steps, score in run.curve.items()
    ]
    tables["pairs"] += [
        key
        | {"env_steps": row["env_steps"]}
        | {name: f"{float(row[name]):.4g}" if row.get(name) else "" for name in PAIR_METRICS}
        for row in metrics
    ]


def _describe(run: Run, config: dict[str, Any], metrics: list[Row]) -> Row:
    origins = [config, *config.get("resumed_with", [])]
    settings = {"preset": run.preset, **(run.settings or {})}
    settings |= dotted({name: config[name] for name in ("eval", "compile", "cudagraphs")})

    def each(values: Iterable[str]) -> str:
        return " then ".join(dict.fromkeys(values))

    return {
        "env_steps": run.end,
        "score": f"{run.score:.1f}",
        "training_hours": f"{_training_seconds(metrics, run.end) / 3600:.3f}",
        "hardware": each(
            "{device}; {cpu}; threads: {threads}".format_map(o["hardware"]) for o in origins
        ),
        "torch": each(origin["versions"]["torch"] for origin in origins),
        "commit": each(str(origin["commit"]) for origin in origins),
        "run_id": config["run_id"],
        "settings": " ".join(f"{name}={as_override(value)}" for name, value in settings.items()),
    }


def _training_seconds(metrics: list[Row], end: int) -> float:
    """From the logged speeds, which leave out evaluation and the time between two resumes."""
    return sum(
        (int(row["env_steps"]) - int(before["env_steps"])) / float(row["env_steps_per_second"])
        for before, row in pairwise([{"env_steps": 0}, *metrics])
        if int(row["env_steps"]) <= end
    )


def as_override(value: Any) -> str:
    return (value if isinstance(value, str) else json.dumps(value)).replace(" ", "")


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_dirs", type=Path, nargs="+", metavar="RUN_DIR")
    record(parser.parse_args().run_dirs)
    print(f"The runs are in {RESULTS}. `make results` redraws the docs.")


if __name__ == "__main__":
    main()
