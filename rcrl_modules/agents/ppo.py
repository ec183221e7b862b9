"""PPO (Schulman et al., 2017), on TorchRL's loss and GAE. The replay holds one rollout."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor
from torchrl.modules import ProbabilisticActor
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from rcrl_modules.agents.base import Agent, AgentSettings, Clock
from rcrl_modules.checks import SettingError
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Observation
from rcrl_modules.models.ppo import PPOArchitecture, PPONetwork, ValueHead, policy_distribution
from rcrl_modules.settings import setting

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan

LOGGED = ("entropy", "clip_fraction", "kl_approx")  # Beside the losses.


class _Loss(ClipPPOLoss):
    def _get_entropy(self, dist: Any, adv_shape: torch.Size) -> Tensor:
        """The stock one reads its result on the host, which a CUDA graph cannot hold."""
        return dist.entropy().unsqueeze(-1)


class PPOAgent(Agent):
    network: PPONetwork
    settings: PPO

    def __init__(self, network: PPONetwork, plan: Plan) -> None:
        super().__init__(network, plan)
        settings, discrete = self.settings, network.spaces.actions.discrete
        # Dropout, or a batch's statistics, would pass for a change of policy.
        network.encoder.eval()
        self._rows = settings.rollout
        self._check_schedule()
        if plan.needs.in_batch:
            raise SettingError(
                "in_batch pairs would repeat rows in PPO's epoch. Use aux.pairing=all_pairs"
            )
        self.value = ValueHead(network.width, network.architecture.hidden)
        actor = ProbabilisticActor(
            TensorDictModule(network.head, ["features"], ["parameters"]),
            in_keys=["parameters"],
            distribution_class=partial(policy_distribution, discrete=discrete),
            return_log_prob=True,
        )
        loss = _Loss(
            actor,
            TensorDictModule(self.value, ["features"], ["state_value"]),
            clip_epsilon=settings.clip,
            entropy_coeff=settings.entropy_weight,
            critic_coeff=settings.value_weight,
            loss_critic_type="l2",
            normalize_advantage=True,
            log_explained_variance=False,
            functional=False,
        )
        # Its keys would ask for the features of "next", which only the advantages need.
        loss.in_keys = ["features", "action", "action_log_prob", "advantage", "value_target"]
        self.join(loss, lr=settings.lr, eps=1e-5)
        self._gae = GAE(gamma=settings.discount, lmbda=settings.gae_lambda, value_network=None)
        self._step = self._captured(
            partial(self.descend, max_gradient_norm=settings.max_gradient_norm)
        )

    def first_update(self) -> int:
        return -(-self.plan.settings.learning_starts // self._rows) * self._rows

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        return self.network.distribution(self.network.encoder(observations)).sample()

    def learn(self, replay: FrameReplay, clock: Clock) -> list[dict[str, Tensor]]:
        if clock.agent_steps % self._rows:
            return []
        replay.flush()
        return [] if clock.warming_up else self.improve(replay)

    def improve(self, replay: FrameReplay) -> list[dict[str, Tensor]]:
        """The epochs over one rollout."""
        self.target.load_state_dict(self.network.backbone().state_dict())
        self._known, outputs = self.estimate(replay), []
        for _ in range(self.settings.epochs):
            order = torch.randperm(self._rows).to(self.device)
            for index in order.split(self.settings.batch_size):
                self._index = index
                outputs.append(self.update(replay, 0))
                self.updates += 1
        return outputs

    def update(self, replay: FrameReplay, progress: float) -> dict[str, Tensor]:
        batch = self.views(replay.read(self._index)).update(self._known[self._index])
        own = set(self.loss.rl_loss.out_keys).difference(LOGGED)
        out = self._step(batch).items()
        return {key: value for key, value in out if key.startswith("loss") or key not in own}

    @torch.no_grad()
    def estimate(self, replay: FrameReplay) -> TensorDictBase:
        """By replay row, what the loss needs of the policy that made the rollout.

        That policy has not changed since, so acting stores nothing, and a resume loses nothing.
        """
        order, ends = replay.in_order()
        steps: Any = torch.cat([self._judge(replay.read(x, plain=True)) for x in order.split(512)])
        steps["next", "done"] = ends[:, None] | steps["next", "terminated"]
        self._gae(steps)
        self.value.rescale(steps["value_target"])
        mean, spread = self.value.mean_and_spread()
        steps["value_target"] = (steps["value_target"] - mean) / spread.where(spread > 0, 1)
        return steps.select("action_log_prob", "advantage", "value_target")[order.argsort()]

    def _judge(self, rows: TensorDictBase) -> TensorDictBase:
        now, later = (self.network.encoder(x["observation"]) for x in (rows, rows["next"]))
        mean, spread = self.value.mean_and_spread()
        after = {key: rows["next", key] for key in ("reward", "terminated")}
        found: dict[str, Any] = {
            "action_log_prob": self.network.distribution(now).log_prob(rows["action"]),
            "state_value": mean + spread * self.value(now),
            "next": after | {"state_value": mean + spread * self.value(later)},
        }
        return TensorDict(found, batch_size=rows.shape)

    def _check_schedule(self) -> None:
        run, rows = self.plan.settings, self._rows
        if rows % run.num_envs or rows % run.agent.batch_size:
            raise SettingError(
                f"agent.rollout={rows} must be a multiple of num_envs={run.num_envs} and of "
                f"agent.batch_size={run.agent.batch_size}"
            )
        if (run.replay.capacity, run.replay.n_step, run.updates_per_step) != (rows, 1, 1):
            raise SettingError(
                "PPO learns from single steps of its last rollout. In place of replay.capacity, "
                "replay.n_step and updates_per_step, set agent.rollout, gae_lambda and epochs"
            )


@dataclass(kw_only=True)
class PPO(AgentSettings):
    """For both kinds of action."""

    Agent: ClassVar[type] = PPOAgent
    Network: ClassVar[type] = PPONetwork
    Model = PPOArchitecture
    # Agent steps between updates, over all environments. num_envs and batch_size must divide it,
    # so the presets round it up.
    rollout: int = setting(1024, 2)
    batch_size: int = setting(128, 2)
    epochs: int = setting(10, 1)
    lr: float = setting(3e-4, 0)
    gae_lambda: float = setting(0.95, 0, 1)
    clip: float = setting(0.2, 0)
    value_weight: float = setting(0.5, 0)
    entropy_weight: float = setting(0.0, 0)
    max_gradient_norm: float = setting(0.5, 0)
