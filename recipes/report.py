"""Turns run folders and score tables into tables, intervals and figures.

python recipes/report.py runs --out report
"""

import argparse
from pathlib import Path

from rcrl_recipes.cli import short_errors


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a run folder, a folder with runs anywhere below it, a CSV file with "
        "method,task,seed,score and optionally env_steps, or one with a row per task and a "
        "column per method",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="folder to write to")
    parser.add_argument(
        "--task", action="append", default=[], help="report only this task; may be repeated"
    )
    parser.add_argument(
        "--env-steps", type=int, metavar="N", help="take the scores here, not at each run's end"
    )
    parser.add_argument("--seed", type=int, default=0, help="no effect: no figure is random")
    args = parser.parse_args()
    # Only now, so that --help need not wait for torch.
    from rcrl_modules.checks import SettingError, check_range
    from rcrl_modules.extras import require

    check_range("--seed", args.seed, 0)
    if args.env_steps is not None:
        check_range("--env-steps", args.env_steps, 1)
    if args.out.exists() and not args.out.is_dir():
        raise SettingError(f"--out must be a folder, and {args.out} is a file")
    require("plot", "matplotlib", "scipy", "yaml")  # Before the imports that need them.
    from rcrl_modules.report.methods import read_methods
    from rcrl_modules.report.output import TEXT_FILES, write_report
    from rcrl_modules.report.tables import format_estimate

    outputs = {(args.out / name).resolve() for name in TEXT_FILES}
    for path in args.paths:
        if path.resolve() in outputs:
            raise SettingError(f"the report would overwrite {path}. Choose another --out")

    methods, notes = read_methods(args.paths, args.task, args.env_steps)
    for note in notes:
        print(f"Note: {note}")
    for name, metrics in write_report(methods, notes, args.out).items():
        iqm, median = format_estimate(metrics["iqm"]), format_estimate(metrics["median"])
        print(f"{name}: IQM {iqm}, median {median}")
    print(f"The report is {args.out / 'report.md'}")


if __name__ == "__main__":
    main()
