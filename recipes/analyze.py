"""Shows what the representations of training runs have learned about segments and returns.

python recipes/analyze.py RUN_DIR... --out DIR
"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from rcrl_modules.analysis.factors import FactorProbe
from rcrl_modules.analysis.representation import fresh_episodes, linear_probe, untrained_network
from rcrl_modules.analysis.representation_plots import Metrics, cosine_figure, episode_figure
from rcrl_modules.analysis.ridge import r_squared
from rcrl_modules.checks import check_range, warn
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.envs.tasks import make_simulator
from rcrl_modules.imports import is_importable
from rcrl_modules.policy import Policy
from rcrl_modules.report.runs import read_metrics, read_run_folder
from rcrl_modules.training.logs import write_csv
from rcrl_modules.training.run_folder import read_config
from rcrl_modules.training.settings import RunSettings
from rcrl_recipes.cli import short_errors
from rcrl_recipes.stored_run import add_code_arguments, open_run


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_dirs", type=Path, nargs="+", metavar="RUN_DIR")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/analysis"), help="default: runs/analysis"
    )
    parser.add_argument("--episodes", type=int, default=6, help="to play per run; default: 6")
    parser.add_argument("--horizon", type=int, default=20, help="of the return; default: 20 steps")
    add_code_arguments(parser)
    args = parser.parse_args()
    check_range("--episodes", args.episodes, 3)
    check_range("--horizon", args.horizon, 1)

    configs = {run_dir: read_config(run_dir) for run_dir in args.run_dirs}
    opened = {run_dir: open_run(run_dir, args, "simulator") for run_dir in configs}
    curves: dict[str, dict[str, list[Metrics]]] = defaultdict(lambda: defaultdict(list))
    for (run_dir, config), label in zip(configs.items(), labels(list(configs)), strict=True):
        curves[config["task"]][label].append(read_metrics(run_dir))
    args.out.mkdir(parents=True, exist_ok=True)
    cosine_figure(curves).savefig(args.out / "cosine.png", dpi=120)

    rows = []
    for number, (run_dir, config) in enumerate(configs.items(), start=1):
        episodes = fresh_episodes(
            *opened[run_dir],
            args.episodes,
            threshold=config.get("segment_threshold", config["aux"]["threshold"]),
            segment_length=config["aux"]["segment_length"],
            horizon=args.horizon,
            discount=config["agent"]["discount"],
        )
        returns = [episode.returns for episode in episodes]
        probe = linear_probe([e.embeddings for e in episodes], returns)
        trained = r_squared(*probe)
        untrained = r_squared(*linear_probe([e.untrained_embeddings for e in episodes], returns))
        task, method, seed = config["task"], config["method"], config["seed"]
        steps = config["probe_steps"] or RunSettings.probe_steps
        factors = factor_columns(opened[run_dir][0], args.task, steps)
        figures = {"r2": trained, "r2_untrained": untrained} | factors
        names = {"run": f"run{number}", "task": task, "method": method, "seed": seed}
        rows.append(names | {name: f"{value:.4f}" for name, value in figures.items()})
        figure = episode_figure(f"{method} on {task}, seed {seed}", episodes, probe, args.horizon)
        figure.savefig(args.out / f"run{number}.png", dpi=120)
        print(f"run{number} ({run_dir}): probe R² {trained:.2f}; untrained network {untrained:.2f}")
        for name in ("state", "distractor"):
            if (r2 := factors.get(f"{name}_r2")) is not None:
                print(
                    f"  {name} R² {r2:.2f}; untrained network {factors[f'{name}_r2_untrained']:.2f}"
                )
    write_csv(args.out / "probe.csv", rows, ["run"])
    print(f"The figures and probe.csv are in {args.out}")


def factor_columns(policy: Policy, own_task: str | None, steps: int) -> dict[str, float]:
    """On the evaluation task, as in metrics.csv. `own_task` stands in for the training task."""
    task = policy.description["evaluation_simulator"]
    source = own_task if task["task"] == policy.description["simulator"]["task"] else None
    if source is None and task["suite"] == "gym" and not is_importable(task["task"]):
        warn(f"{task['task']} cannot be imported, so only metrics.csv has its state_r2")
        return {}
    env = SimulatorEnv(make_simulator(**task, source=source))
    probe = FactorProbe(policy.network, env, steps)
    before = probe(untrained_network(policy))
    return probe(policy.network) | {f"{name}_untrained": r2 for name, r2 in before.items()}


def labels(run_dirs: list[Path]) -> list[str]:
    """Each run's method. Where its runs differ in more than the seed, also the first one alike."""
    runs = [read_run_folder(run_dir) for run_dir in run_dirs]
    methods = [(run.task, run.method) for run in runs]
    variants = [(run.task, run.method, run.budget, run.settings) for run in runs]
    firsts = [variants.index(variant) for variant in variants]
    kinds = Counter(methods[first] for first in set(firsts))
    return [
        name if kinds[task, name] == 1 else f"{name} as in run{first + 1}"
        for (task, name), first in zip(methods, firsts, strict=True)
    ]


if __name__ == "__main__":
    main()
