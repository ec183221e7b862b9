"""Checks the theory behind RCRL on small MDPs, and writes tables and a figure.

python recipes/z_learning.py [--out DIR] [--mdp FILE.npz]
"""

import argparse
from pathlib import Path

from rcrl_modules.checks import check_range
from rcrl_modules.extras import require
from rcrl_modules.tabular import claims, gridworld, random_mdp
from rcrl_modules.tabular.examples import counterexample, read_problem
from rcrl_recipes.cli import short_errors

BIN_COUNTS = (2, 4, 8, 16, 64)


@short_errors()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--out", type=Path, default="runs/z_learning", help="default: runs/z_learning")
    add("--mdp", type=Path, help="an .npz of your transition, reward, policy, horizon[, discount]")
    add("--bins", type=int, default=4, help="K for Proposition 1 and Z-learning; default: 4")
    add("--max-pairs", type=int, default=10**9, help="the largest n; default: 1000000000")
    add("--seeds", type=int, default=5, help="data sets of each size; default: 5")
    args = parser.parse_args()
    check_range("--bins", args.bins, 1, 10_000)
    check_range("--max-pairs", args.max_pairs, 100, 10**12)
    check_range("--seeds", args.seeds, 1)
    require("plot", "matplotlib")
    from rcrl_modules.tabular.output import plot, write_table

    if args.mdp:
        problems = {args.mdp.stem: read_problem(args.mdp)}
        against, sparse = {}, {}
    else:
        mdps = {"gridworld": gridworld(), "random MDP": random_mdp()}
        problems = {name: (mdp, mdp.greedy_policy(epsilon=0.2)) for name, mdp in mdps.items()}
        against = {"counterexample": counterexample()}
        room = gridworld(8, horizon=20, discount=0.95)
        sparse = {"8x8 grid, random play": (room, room.greedy_policy(epsilon=1.0))}
    args.out.mkdir(parents=True, exist_ok=True)

    sizes = {name: claims.check_sizes(*p, args.bins) for name, p in (problems | against).items()}
    write_table("Proposition 1: N_K <= N_inf <= bound", sizes, args.out / "sizes.csv")

    q_errors = {name: claims.check_q_error(*p, BIN_COUNTS) for name, p in problems.items()}
    write_table("Proposition 2: Q error <= (R_max - R_min) / K", q_errors, args.out / "q_error.csv")

    pairs = [10**power for power in range(2, 13) if 10**power <= args.max_pairs]
    learning = {
        name: claims.check_learning(*p, args.bins, pairs, args.seeds)
        for name, p in problems.items()
    }
    write_table("Theorem 1 and Corollary 1", learning, args.out / "learning.csv")

    optimiser = {"small random MDPs": claims.check_optimiser(pairs[:3], cases=4 * args.seeds)}
    write_table("The optimiser against brute force", optimiser, args.out / "optimiser.csv")

    labels = {name: claims.check_labels(*p, BIN_COUNTS) for name, p in (problems | sparse).items()}
    write_table("Label imbalance: the share of pairs in one bin", labels, args.out / "labels.csv")

    plot(learning, labels, args.out / "z_learning.png")
    print(f"Tables and z_learning.png are in {args.out}")


if __name__ == "__main__":
    main()
