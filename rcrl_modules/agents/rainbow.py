"""Rainbow: sample by priority, encode once, one backward pass, new priorities."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from tensordict import TensorDictBase
from torch import Tensor

from rcrl_modules.agents.base import Agent, AgentSettings, Clock
from rcrl_modules.data.priorities import ProportionalSampler
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.rainbow import DEFAULT_LIMIT, RainbowArchitecture, RainbowNetwork
from rcrl_modules.objectives.rainbow import RainbowLoss
from rcrl_modules.objectives.targets import move_towards
from rcrl_modules.settings import setting

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan

__all__ = ["Rainbow"]

BASELINES = {"erainbow_sa": "ERainbow-sa", "erainbow": "ERainbow", "rainbow": "Rainbow"}
PUBLISHED_ON = {"RCRL": "erainbow_sa", "RCRL+CURL": "erainbow_sa", "CURL": "erainbow"}
PUBLISHED_ON |= {"SPR": "agent=spr"}  # So the loss alone never takes that agent's name.
ROOM_TO_IMPROVE = 4  # How many times the warm-up's largest return the atoms reach.
MOSTLY_CLIPPED = 0.2


class RainbowAgent(Agent):
    network: RainbowNetwork
    settings: Rainbow

    def __init__(self, network: RainbowNetwork, plan: Plan) -> None:
        super().__init__(network, plan)
        self._has_own_limit = network.architecture.value_limit is None
        next_encoder = self._online_and_target(are_equal=self.settings.target_every == 1)
        self._rainbow = RainbowLoss(
            network.head, self.settings.discount, counts_clipping=self._has_own_limit
        )
        self.join(
            self._rainbow, None, next_encoder, lr=self.settings.lr, eps=self.settings.adam_eps
        )
        self._gradient_step = self._captured(self._step)
        self._noise_is_used = False

    def make_sampler(self) -> ProportionalSampler:
        return ProportionalSampler(
            self.plan.settings.replay.capacity,
            alpha=self.settings.priority_exponent,
            beta=self.settings.initial_beta,
            device=self.device,
        )

    def end_warm_up(self, replay: FrameReplay) -> str | None:
        if not self._has_own_limit:
            return None
        limit = value_limit(replay, self.settings.discount)
        for support in (self.network.head.support, self._rainbow.target_head.support):
            support.copy_(torch.linspace(-limit, limit, len(support)))
        return f"value limit: {limit:g}, from the warm-up's rewards"

    def advice(self, metrics: list[dict[str, float]]) -> dict[str, str]:
        if (share := metrics[-1].get("clipped_target_share", 0)) <= MOSTLY_CLIPPED:
            return {}
        limit = self.network.head.support[-1].item()
        message = f"{share:.0%} of the target returns lie beyond ±{limit:g}, where the atoms end."
        return {"clipped": f"{message} Set a larger model.value_limit."}

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        if clock.warming_up and self.settings.random_warm_up:
            return torch.randint(self.network.actions, (len(observations),))
        self.network.head.redraw_noise()
        self._noise_is_used = False
        return self.network(observations)

    def update(self, replay: FrameReplay, progress: float) -> dict[str, Tensor]:
        if self._noise_is_used:  # The first update after an action shares that action's noise.
            self.network.head.redraw_noise()
        self._noise_is_used = True
        beta = self.settings.initial_beta
        replay.buffer.sampler.beta = beta + (1 - beta) * progress
        batch = self.sample(replay)
        out = dict(self._gradient_step(batch).items())
        # The sampler would refuse a non-finite loss before the loop could name the term.
        priority = out.pop("td_error")
        replay.buffer.update_priority(batch["index"], priority.nan_to_num(1.0, 1.0))
        if (self.updates + 1) % self.settings.target_every == 0:
            move_towards(self.target, self.network.backbone(), 1.0)
            move_towards(self._rainbow.target_head, self.network.head, 1.0)
        return out

    def _step(self, batch: TensorDictBase) -> TensorDictBase:
        self._rainbow.target_head.redraw_noise()
        out = self.descend(batch, self.settings.max_gradient_norm)
        return out.set("td_error", batch["td_error"])


@dataclass(kw_only=True)
class Rainbow(AgentSettings):
    """For Discrete actions. The defaults are ERainbow's; fields left out follow the preset."""

    discrete = True
    Agent = RainbowAgent
    Network = RainbowNetwork
    Model = RainbowArchitecture
    batch_size: int = setting(32, 2)
    lr: float = setting(1e-4, 0)
    adam_eps: float = setting(1.5e-4, 1e-12)
    max_gradient_norm: float = setting(10.0, 0)
    target_every: int = setting(2000, 1)  # Updates between copies to the target network.
    priority_exponent: float = setting(0.5, 0, 1)
    # The importance weights' exponent, which rises to 1 over the budget.
    initial_beta: float = setting(0.4, 0, 1)
    random_warm_up: bool = False  # Otherwise the noisy network acts from the start.

    def title(self, losses: str, network: RainbowNetwork, plan: Plan) -> str:
        if type(self) is not Rainbow:
            return super().title(losses, network, plan)
        name = str(plan.settings.network)
        is_usual = PUBLISHED_ON.get(losses, "erainbow_sa") == name
        return (
            (losses if is_usual else f"{losses} on {BASELINES[name]}")
            if losses
            else BASELINES[name]
        )


def value_limit(replay: FrameReplay, discount: float) -> float:
    """Several times the largest return so far, but little more than such rewards can sum to."""
    largest_return = largest_reward = 0.0
    for steps in replay.history():
        total, later = 0.0, None
        for step in reversed(steps):
            # Frames are numbered with a gap between episodes.
            total = step.reward + discount * total * (later == step.frame + 1)
            later = step.frame
            largest_return = max(largest_return, abs(total))
            largest_reward = max(largest_reward, abs(step.reward))
    bound = 1.1 * largest_reward / max(1 - discount, 1e-9)
    return float(f"{min(ROOM_TO_IMPROVE * largest_return, bound):.3g}") or DEFAULT_LIMIT
