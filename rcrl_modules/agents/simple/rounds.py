"""SimPLe's rounds: play, fit the model to the real play, and improve the policy in the model."""

from __future__ import annotations

import time
from collections.abc import Callable
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from rcrl_modules.agents.base import Clock
from rcrl_modules.agents.ppo import PPOAgent
from rcrl_modules.agents.simple.imagined import imagine
from rcrl_modules.agents.simple.network import SimPLeNetwork
from rcrl_modules.checks import SettingError
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.precision import lowered

if TYPE_CHECKING:
    from rcrl_modules.agents.simple import SimPLe
    from rcrl_modules.training.plan import Plan

LONGER_ROUNDS = (8, 12)


class SimPLeAgent(PPOAgent):
    """`due` and `done` count the model's updates and PPO's iterations in the round."""

    network: SimPLeNetwork
    settings: SimPLe

    def __init__(self, network: SimPLeNetwork, plan: Plan) -> None:
        super().__init__(network, plan)
        self.world = network.world
        self.world_optimizer = torch.optim.Adam(
            self.world.parameters(), self.settings.model_lr, fused=True
        )
        self.rounds, self.model_updates = 0, 0  # So far.
        self.due, self.done = {"model": 0, "policy": 0}, {"model": 0, "policy": 0}

    @property
    def busy(self) -> bool:
        return self.done != self.due

    def first_update(self) -> int:
        return self.plan.settings.learning_starts

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        assert isinstance(observations, Tensor)
        return super().explore(self.world.rounded(observations), clock)

    def learn(self, replay: FrameReplay, clock: Clock) -> list[dict[str, Tensor]]:
        if self.done["model"] < self.due["model"]:
            self.done["model"] += 1
            return [self._fit(replay)]
        if self.busy:
            self.done["policy"] += 1
            imagined = imagine(self.network, replay, self.plan, self.segment_threshold)
            reward = imagined.buffer.storage[:]["rewards"][:, 0].mean()
            return [*self.improve(imagined), {"imagined_reward": reward}]
        if self._closes_a_round(clock.agent_steps, clock.total_steps):
            replay.flush()
            self.world.admit(replay.buffer.storage[:]["rewards"][:, 0])
            spread = torch.arange(0, len(replay), 1 + len(replay) // 256, device=self.device)
            self.world.check_levels(replay.read(spread, plain=True))
            self.rounds += 1
            self.due = self._work(self.rounds, is_last=clock.agent_steps == clock.total_steps)
            self.done = dict.fromkeys(self.due, 0)
        return []

    def phase(self, clock: Clock) -> str:
        total = self.rounds + self._rounds_left(clock)
        for name, due in self.due.items():
            if self.done[name] < due:
                return f"round {self.rounds} of {total}: {name} {self.done[name]:,}/{due:,}"
        return f"round {self.rounds + 1} of {total}: real play" if total > self.rounds else ""

    def outlook(self, clock: Clock) -> str:
        """Times each kind of pass on blank frames, and changes no weight or random stream."""
        settings, network, left = self.settings, self.network, self._rounds_left(clock)
        work = [self._work(self.rounds + n + 1, is_last=n + 1 == left) for n in range(left)]
        model, policy = (sum(w[k] for w in work) + self.due[k] - self.done[k] for k in self.due)
        few = settings.model_batch_size
        stack = network.spaces.spec.zero((few, 1)).to(self.device)
        flag = torch.zeros(few, 1, 1, dtype=torch.bool, device=self.device)
        after = {"observation": stack, "reward": flag.float(), "terminated": flag}
        row: Any = {"observation": stack, "action": flag[..., 0].long(), "next": after}
        row, stack = TensorDict(row, batch_size=(few, 1)), stack[:, 0]
        with torch.random.fork_rng([self.device] * (self.device.type == "cuda")):
            fit = self._seconds(lambda: self._backward(row, ~flag[..., 0], 1))
            step = self._seconds(
                lambda: self.world.step(self.world.start(stack), row["action"][:, 0])
            )
            see = self._seconds(lambda: network.encoder(stack))
        # An epoch takes about three forward passes, and acting and the advantages three more.
        iteration = (step + (3 * settings.epochs + 3) * see) * settings.rollout / few
        seconds = model * settings.model_frames * fit + policy * iteration
        sizes = {"days": 86_400, "hours": 3600, "minutes": 60}
        unit = next((unit for unit, size in sizes.items() if seconds > 2 * size), "minutes")
        return (
            f"{model:,} model updates and {policy:,} PPO iterations to go: "
            f"roughly {seconds / sizes[unit]:,.1f} {unit} on this device"
        )

    def state_dict(self) -> dict[str, Any]:
        counts = {k: deepcopy(getattr(self, k)) for k in ("rounds", "model_updates", "due", "done")}
        own = {"counts": counts, "world_optimizer": self.world_optimizer.state_dict()}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.world_optimizer.load_state_dict(deepcopy(state["world_optimizer"]))
        vars(self).update(deepcopy(state["counts"]))

    def _fit(self, replay: FrameReplay) -> dict[str, Tensor]:
        settings, (order, ends) = self.settings, replay.in_order()
        first = torch.randint(len(order), (settings.model_batch_size, 1))
        places = (first + torch.arange(settings.model_frames)).to(self.device) % len(order)
        valid = ends[places].cumsum(1) - ends[places].long() == 0  # No episode has ended before.
        steps = replay.read(order[places].flatten(), plain=True).reshape(places.shape)
        losses = self._backward(steps, valid, min(1, self.model_updates / settings.model_warm_up))
        nn.utils.clip_grad_norm_(self.world.parameters(), 1, foreach=True)
        left = 1 - (self.done["model"] - 1) / self.due["model"]
        share = left / max(left, settings.model_cool_down)
        self.world_optimizer.param_groups[0]["lr"] = share * settings.model_lr
        self.world_optimizer.step()
        self.model_updates += 1
        return {name: loss.detach() for name, loss in losses.items()}

    def _backward(self, steps: TensorDictBase, valid: Tensor, warmth: float) -> dict[str, Tensor]:
        self.world_optimizer.zero_grad()
        with lowered(self.plan.settings.precision, self.device):
            losses = self.world.losses(steps, valid, warmth)
        torch.stack([*losses.values()]).sum().backward()
        return losses

    def _closes_a_round(self, steps: int, total: int) -> bool:
        """The last round takes in what is left over, so that no real play is wasted."""
        run, size = self.plan.settings, self.settings.round_steps
        is_due = steps == total or (steps % size < run.num_envs and total - steps >= size)
        return is_due and steps >= run.learning_starts

    def _rounds_left(self, clock: Clock) -> int:
        size, total = self.settings.round_steps, clock.total_steps
        each = self.plan.settings.num_envs
        ends = {total, *(-(-steps // each) * each for steps in range(size, total, size))}
        return sum(self._closes_a_round(end, total) for end in ends if end > clock.agent_steps)

    def _work(self, number: int, *, is_last: bool) -> dict[str, int]:
        return {
            "model": self.settings.model_updates * (3 if number == 1 else 1),
            "policy": self.settings.iterations * (3 if is_last else 1 + (number in LONGER_ROUNDS)),
        }

    def _seconds(self, work: Callable[[], object]) -> float:
        times: list[float] = []  # The first call is slow to start.
        while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < 0.2):
            started = time.perf_counter()
            work()
            self.world.rewards.cpu()  # Waits for a GPU.
            times.append(time.perf_counter() - started)
        return min(times)

    def _check_schedule(self) -> None:
        run, settings = self.plan.settings, self.settings
        if settings.rollout % settings.horizon or settings.rollout % settings.batch_size:
            raise SettingError(
                f"agent.rollout={settings.rollout} must be a multiple of agent.horizon="
                f"{settings.horizon} and of agent.batch_size={settings.batch_size}"
            )
        if (run.replay.n_step, run.updates_per_step) != (1, 1):
            raise SettingError(
                "SimPLe learns from single steps, in rounds. In place of replay.n_step and "
                "updates_per_step, set agent.gae_lambda, model_updates and iterations"
            )
