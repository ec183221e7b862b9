"""Scores a run's saved policy, and writes a video of its first episode.

python recipes/evaluate.py RUN_DIR
"""

import argparse
from pathlib import Path
from statistics import fmean, pstdev

from rcrl_modules import load_policy
from rcrl_modules.checks import SettingError, check_range
from rcrl_modules.envs.factory import make_simulator
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.extras import require
from rcrl_modules.models.policy import POLICY_FILE
from rcrl_modules.seeds import derive_seed
from rcrl_modules.training.evaluation import play_episode
from rcrl_modules.training.video import write_video
from rcrl_recipes.cli import find_device, short_errors


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run_dir", type=Path)
    parser.add_argument("--episodes", type=int, default=10, help="default: 10")
    parser.add_argument("--seed", type=int, default=0, help="of the episodes; default: 0")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N; default: auto")
    parser.add_argument("--no-video", action="store_true")
    args = parser.parse_args()
    check_range("--episodes", args.episodes, 1)
    check_range("--seed", args.seed, 0)
    if not (args.run_dir / POLICY_FILE).is_file():
        raise SettingError(
            f"no run with a saved policy is in {args.run_dir}: give the folder of {POLICY_FILE}"
        )
    if not args.no_video:
        require("recipes", "av")

    policy = load_policy(args.run_dir, find_device(args.device))
    env = SimulatorEnv(make_simulator(**policy.simulator_arguments))
    scores = []
    for episode in range(args.episodes):
        steps = play_episode(policy, env, derive_seed(args.seed, f"fresh episode {episode}"))
        rewards = []
        if episode == 0 and not args.no_video:
            video = args.run_dir / "videos" / f"seed{args.seed}.mp4"
            with write_video(video, env.simulator.steps_per_second) as add_frame:
                for step in steps:
                    rewards.append(step["next", "reward"].item())
                    add_frame(env.simulator.picture())
            print(f"Video: {video}")
        else:
            rewards = [step["next", "reward"].item() for step in steps]
        scores.append(sum(rewards))
        print(f"Episode {episode}: {scores[-1]:.1f}", flush=True)
    print(f"Mean return {fmean(scores):.1f}, standard deviation {pstdev(scores):.1f}")


if __name__ == "__main__":
    main()
