"""Add runs to the tables in benchmarks/results/.

Usage: python -m benchmarks.record_runs [--variant TEXT] RUN_DIR...

Seeds from 100 up are reported, and lower ones are tuning. A reported run must be finished, and
is never replaced. A tuning run may have been given up, and is replaced if it has gone further.
"""

import argparse
import json
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from rcrl_modules.checks import SettingError
from rcrl_modules.compat import upgrade_settings
from rcrl_modules.report.runs import Run, name_key, read_metrics, read_run_folder
from rcrl_modules.report.spreadsheet import read_sheet
from rcrl_modules.report.suites import suite_of
from rcrl_modules.settings import dotted
from rcrl_modules.training.logs import write_csv
from rcrl_modules.training.run_folder import read_config
from rcrl_recipes.cli import short_errors

RESULTS = Path(__file__).with_name("results")
FIRST_REPORTED_SEED = 100
RUN_KEY = ("method", "task", "seed")
HOW_IT_RAN = ("eval", "compile", "cudagraphs")  # Recorded, and no part of the method.
PAIR_METRICS = ("cosine_positive", "cosine_negative", "segment_length", "discriminator_auc")

Row = dict[str, Any]


def read_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    sheet = read_sheet(path)
    header = [heading.lower() for heading in sheet.header]
    if missing := [name for name in (*RUN_KEY, "env_steps") if name not in header]:
        raise sheet.error(sheet.header_line, f"there is no column {missing[0]}")

    def cell(text: str) -> str:
        has_decimal_comma = sheet.separator == ";" and re.fullmatch(r"-?\d+,\d+(E-?\d+)?", text)
        return text.replace(",", ".") if has_decimal_comma else text

    return [dict(zip(header, map(cell, cells), strict=True)) for _, cells in sheet.rows]


def check_agreement(results: Path) -> None:
    """A row lost from one file, in a merge say, would drop a seed from a mean without a word."""

    def finals(name: str) -> dict[str, tuple[int, float]]:
        rows = sorted(read_rows(results / name), key=lambda row: int(row["env_steps"]))
        return {run_name(row): (int(row["env_steps"]), float(row["score"])) for row in rows}

    runs, scores = finals("runs.csv"), finals("scores.csv")
    if differing := sorted({name for name, _ in runs.items() ^ scores.items()}):
        raise SettingError(
            f"runs.csv and scores.csv in {results} disagree on the final score of "
            f"{'; '.join(differing)}. Restore them from git, and record any new run again"
        )


def run_name(row: Row) -> str:
    return "{method}, {task}, seed {seed}".format_map(row)


def variant_of(method: str) -> str:
    """`1-step`, from `RCRL (1-step)` or `RCRL (1-step, published form)`."""
    return re.split("[,)]", method.partition(" (")[2])[0]


def record(run_dirs: Iterable[Path], results: Path = RESULTS, variant: str | None = None) -> None:
    """Writes nothing unless every run can be added."""
    if variant is not None:
        variant = ", ".join(" ".join(part.split()) for part in variant.split(","))
        if not re.fullmatch(r"\w[^()]*", variant):
            raise SettingError(
                f"--variant must start with a word and have no parentheses; got {variant!r}"
            )
    check_agreement(results)
    names = ("runs", "scores", "pairs", "tuning")
    tables = {name: read_rows(results / f"{name}.csv") for name in names}
    for run_dir in run_dirs:
        _add(run_dir, tables, variant)
    for name, rows in tables.items():
        if rows:
            rows.sort(key=lambda row: (row["task"], row["method"], int(row["seed"])))
            write_csv(results / f"{name}.csv", rows, list(RUN_KEY))


def _add(run_dir: Path, tables: dict[str, list[Row]], variant: str | None) -> None:
    run, metrics = read_run_folder(run_dir), read_metrics(run_dir)
    if variant:
        run.method += f" ({variant})"
    if not (run.curve and metrics):
        raise SettingError(f"{run_dir} has no evaluation or no metrics yet")
    if not all(row.get("env_steps_per_second") for row in metrics):
        raise SettingError(f"{run_dir / 'metrics.csv'} is damaged: a row has no speed")
    key = {name: getattr(run, name) for name in RUN_KEY}
    description = key | _describe(run, read_config(run_dir), metrics)
    if int(run.seed) < FIRST_REPORTED_SEED:
        curve = " ".join(f"{env_steps}:{score:.0f}" for env_steps, score in run.curve.items())
        by_id = {row["run_id"]: row for row in tables["tuning"]}
        if run.end >= int(by_id.get(description["run_id"], description)["env_steps"]):
            by_id[description["run_id"]] = description | {"curve": curve}
        tables["tuning"] = [*by_id.values()]
        return
    if problem := _why_not_reportable(run, description, tables["runs"]):
        raise SettingError(f"{run_dir} cannot be reported: {problem}")
    if any(row["run_id"] == description["run_id"] for row in tables["runs"]):
        return
    tables["runs"].append(description)
    tables["scores"] += [
        key | {"env_steps": env_steps, "score": _score_text(run, score)}
        for env_steps, score in run.curve.items()
    ]
    tables["pairs"] += [
        key
        | {"env_steps": row["env_steps"]}
        | {name: f"{float(row[name]):.4g}" if row.get(name) else "" for name in PAIR_METRICS}
        for row in metrics
    ]


def _why_not_reportable(run: Run, description: Row, reported: list[Row]) -> str | None:
    """scores.csv has no settings, so whatever shares a name there must be comparable."""
    if not run.is_finished:
        return f"it is unfinished, at {run.end:,} of {run.budget:,} env_steps"
    ours = settings_of(description)
    for other in (row for row in reported if row["task"] == run.task):
        if int(other["env_steps"]) != run.end:
            return f"it has {run.end:,} env_steps, and {run.task} has {int(other['env_steps']):,}"
        same_method = name_key(other["method"]) == name_key(run.method)
        if other["run_id"] == description["run_id"]:
            if not same_method:
                return f"it is already reported, as {other['method']}"
            continue
        if same_method and other["seed"] == run.seed:
            return f"seed {run.seed} is already reported, from another run. Use a new seed"
        theirs = settings_of(other)
        for name in theirs | ours:
            # A task's methods share one table, so all meet the same task and are evaluated alike.
            is_shared = name in ("preset", "distractor_strength") or name.startswith("eval.")
            must_match = is_shared or (same_method and name not in HOW_IT_RAN)
            if must_match and ours.get(name) != theirs.get(name):
                whose = f"{other['method']}'s seed {other['seed']}"
                return f"it has {name}={ours.get(name)}, and {whose} has {theirs.get(name)}"
    return None


def settings_of(row: Row) -> dict[str, str]:
    """With the values in effect for settings that were added after the row was."""
    settings = dict(setting.split("=", 1) for setting in row["settings"].split())
    upgraded = upgrade_settings(settings).items()
    return {name: as_override(value) for name, value in upgraded if name != "probe_steps"}


def _describe(run: Run, config: dict[str, Any], metrics: list[Row]) -> Row:
    origins = [config, *config.get("resumed_with", [])]
    settings = {"preset": run.preset, **(run.settings or {})}
    settings |= dotted({name: config[name] for name in HOW_IT_RAN})

    def each(values: Iterable[str]) -> str:
        return " then ".join(dict.fromkeys(values))

    return {
        "env_steps": run.end,
        "score": _score_text(run, run.score),
        "training_hours": f"{_training_seconds(metrics, run.end) / 3600:.3f}",
        "hardware": each(
            "{device}; {cpu}; threads: {threads}".format_map(o["hardware"]) for o in origins
        ),
        "torch": each(origin["versions"]["torch"] for origin in origins),
        "commit": each(str(origin["commit"]) for origin in origins),
        "run_id": config["run_id"],
        "settings": " ".join(f"{name}={as_override(value)}" for name, value in settings.items()),
    }


def _score_text(run: Run, score: float) -> str:
    """A task with no known scale may have all its scores below 1."""
    return f"{score:.6g}" if suite_of(run.task).is_raw else f"{score:.1f}"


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
    parser.add_argument(
        "--variant",
        metavar="TEXT",
        help='record the runs as "METHOD (TEXT)". Methods whose TEXT agrees up to its first comma '
        "are compared with each other",
    )
    args = parser.parse_args()
    record(args.run_dirs, variant=args.variant)
    print(f"The runs are in {RESULTS}. `make results` redraws the docs.")


if __name__ == "__main__":
    main()
