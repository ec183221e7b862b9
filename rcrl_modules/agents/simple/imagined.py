"""Plays inside the model, from real start states, into a replay that PPO can read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from rcrl_modules.agents.simple.network import SimPLeNetwork
from rcrl_modules.agents.simple.world import State
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.data.segments import segment_ids
from rcrl_modules.models.modes import evaluating
from rcrl_modules.models.precision import lowered

if TYPE_CHECKING:
    from rcrl_modules.training.plan import Plan


@torch.no_grad()
def imagine(
    network: SimPLeNetwork, real: FrameReplay, plan: Plan, threshold: float | None
) -> FrameReplay:
    run, world, device = plan.settings, network.world, plan.device
    horizon, count = run.agent.horizon, run.agent.rollout // run.agent.horizon

    def start(rows: Tensor) -> State:
        stack = real.read(rows.to(device), plain=True)["observation"]
        return world.start(stack)

    rows, (order, ends) = torch.randint(len(real), (count,)), real.in_order()
    if count > 1:  # One begins where an episode did, since so does every evaluation.
        firsts = order[ends.roll(1)]
        rows[0] = firsts[torch.randint(len(firsts), ())]
    state, steps = start(rows), []
    with evaluating(network):
        for _ in range(horizon):
            action = network.distribution(network.encoder(state.stack)).sample()
            with lowered(run.precision, device):
                after, reward, end = world.step(state, action)
            steps.append((state.stack, action, after.stack, reward, end))
            if end.any():
                fresh, where = start(torch.randint(len(real), (count,))), end.view(-1, 1, 1, 1)
                after = State(
                    *(torch.where(where, *pair) for pair in zip(fresh, after, strict=True))
                )
            state = after
    before, actions, later, rewards, ended = (torch.stack(x, 1) for x in zip(*steps, strict=True))

    if (length := run.aux.segment_length) is None:
        ids = segment_ids(rewards, ended, threshold=threshold or 0)
    else:
        ids = segment_ids(torch.ones_like(rewards), ended, threshold=length - 1)
    replay = FrameReplay(
        run.agent.rollout,
        network.spaces,
        n_step=horizon + 1,  # So it stores an episode's rows together, in a fraction of the time.
        discount=run.agent.discount,
        device=device,
        num_envs=count,
        needs=plan.needs,
        generator=torch.Generator().manual_seed(int(torch.randint(2**62, ()))),
        shuffle_labels=run.aux.shuffle_labels,
    )
    action_at, reward_at, end_at, id_at = (x.cpu().numpy() for x in (actions, rewards, ended, ids))
    for env, t in ((env, t) for env in range(count) for t in range(horizon)):
        flags = dict.fromkeys(("done", "terminated", "life_lost"), end_at[env, t])
        step: Any = {"observation": before[env, t], "action": action_at[env, t]}
        step["next"] = {"observation": later[env, t], "reward": reward_at[env, t], **flags}
        replay.add(step | {"segment_id": id_at[env, t]}, env)
    replay.flush()
    replay.n_step = 1
    return replay
