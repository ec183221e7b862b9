"""How much of the true state, and of a distractor, a linear probe can read from features."""

from itertools import count, islice

import numpy as np
import torch

from rcrl_modules.analysis.ridge import held_out_predictions, r_squared
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.models.modes import evaluating
from rcrl_modules.models.network import Network
from rcrl_modules.seeds import derive_seed
from rcrl_modules.training.evaluation import play_episode

GROUPS = 3
EPISODES_PER_GROUP = 6  # At least: a slow distractor hardly changes within one.


class FactorProbe:
    """Holds `steps` steps of random play, which are the same for every run on a task.

    So two runs' figures differ by their features alone, and not by where their policies go.
    """

    def __init__(self, network: Network, env: SimulatorEnv, steps: int) -> None:
        size, seeds = steps // GROUPS, (derive_seed(number, "factors") for number in count())
        observations, factors = [], list[dict[str, np.ndarray]]()
        for group in range(1, GROUPS + 1):
            while len(factors) < group * size:
                length = min(-(-size // EPISODES_PER_GROUP), group * size - len(factors))
                for step in islice(play_episode(network, env, next(seeds), epsilon=1), length):
                    observations.append(step["next", "observation"])
                    factors.append(env.simulator.factors())
                    if not factors[0]:
                        self._targets = {}
                        return
        first = factors[0] if factors else {}
        names = [k for k, x in first.items() if all(len(f.get(k, ())) == len(x) for f in factors)]
        stacked = {name: np.stack([f[name] for f in factors]).astype(float) for name in names}
        # A constant has no R², and rounding would give it any.
        varying = {name: x[:, x.std(0) > 1e-6 * np.abs(x).max(0)] for name, x in stacked.items()}
        self._targets = {name: torch.from_numpy(x) for name, x in varying.items() if x.size}
        self._observations = torch.stack(observations) if observations else None

    @torch.no_grad()
    def __call__(self, network: Network) -> dict[str, float]:
        """Means over a factor's dimensions, in which an R² below 0 counts as 0."""
        if not self._targets or self._observations is None:
            return {}
        device = next(network.parameters()).device
        with evaluating(network):
            parts = [network.features(x.to(device)) for x in self._observations.split(256)]
        features, truth = torch.cat(parts).cpu().double(), torch.cat([*self._targets.values()], 1)
        if not features.isfinite().all():
            return {}  # The loop names the weight that has diverged.
        groups = [*zip(features.chunk(GROUPS), truth.chunk(GROUPS), strict=True)]
        each = torch.tensor([*map(r_squared, held_out_predictions(groups).T, truth.T)]).clamp_min(0)
        widths = [x.shape[1] for x in self._targets.values()]
        scores = dict(zip(self._targets, each.split(widths), strict=True))
        worst = {"state_r2_worst": scores["state"].min().item()} if "state" in scores else {}
        return {f"{name}_r2": x.mean().item() for name, x in scores.items()} | worst
