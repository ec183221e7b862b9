"""SimPLe (Kaiser et al., 2020): PPO inside a learned video model. The defaults are the paper's."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rcrl_modules.agents.ppo import PPO
from rcrl_modules.agents.simple.network import SimPLeArchitecture, SimPLeNetwork
from rcrl_modules.agents.simple.rounds import SimPLeAgent
from rcrl_modules.settings import setting

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan


@dataclass(kw_only=True)
class SimPLe(PPO):
    """For images and Discrete actions."""

    discrete = True
    Agent = SimPLeAgent
    Network = SimPLeNetwork
    Model = SimPLeArchitecture
    round_steps: int = setting(6400, 1)  # Agent steps of real play in a round.
    model_updates: int = setting(15_000, 1)  # A round. The first has three times as many.
    model_batch_size: int = setting(4, 2)
    model_frames: int = setting(6, 1)  # Predicted in turn for each row of a batch.
    model_lr: float = setting(2e-4, 0)
    model_cool_down: float = setting(0.0, 0, 1)  # The last share of a round: its rate falls to 0.
    # Updates over which the model comes to read its own frames, and its latent turns into bits.
    model_warm_up: int = setting(40_000, 1)
    # Of PPO, a round. Rounds 8 and 12 have twice as many, and the last three times.
    iterations: int = setting(1000, 1)
    rollout: int = setting(800, 2)  # The imagined steps of an iteration.
    horizon: int = setting(50, 2)  # Those from one real start. It must divide the rollout.
    batch_size: int = setting(400, 2)
    epochs: int = setting(3, 1)
    lr: float = setting(1e-4, 0)
    clip: float = setting(0.1, 0)
    value_weight: float = setting(1.0, 0)
    entropy_weight: float = setting(0.01, 0)

    def title(self, losses: str, network: Any, plan: Plan) -> str:
        """Only the published size shares the name of the published column."""
        name, preset = super().title(losses, network, plan), plan.settings.preset
        return name if preset == "paper" else f"{name}-{preset}"
