"""Scores a run's saved policy, and writes a video of its first episode.

python recipes/evaluate.py RUN_DIR
"""

import argparse
from pathlib import Path
from statistics import fmean, pstdev

from rcrl_modules.checks import check_range
from rcrl_modules.training.evaluation import fresh_scores
from rcrl_recipes.cli import short_errors
from rcrl_recipes.stored_run import add_code_arguments, open_run


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--episodes", type=int, default=10, help="default: 10")
    parser.add_argument("--seed", type=int, default=0, help="of the episodes; default: 0")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N; default: auto")
    parser.add_argument("--no-video", action="store_true")
    add_code_arguments(parser)
    args = parser.parse_args()
    check_range("--episodes", args.episodes, 1)
    check_range("--seed", args.seed, 0)

    policy, env = open_run(args.run_dir, args, "evaluation_simulator", args.device)
    video = None if args.no_video else args.run_dir / "videos" / f"seed{args.seed}.mp4"
    scores: list[float] = []
    for score in fresh_scores(policy.network, env, args.episodes, args.seed, video):
        print(f"Episode {len(scores)}: {score:.1f}", flush=True)
        scores.append(score)
    print(f"Mean return {fmean(scores):.1f}, standard deviation {pstdev(scores):.1f}")


if __name__ == "__main__":
    main()
