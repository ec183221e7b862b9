"""DrQ(eps), SPR and DrQ-v2: each update against plain arithmetic, and what all agents share."""

from functools import partial

import pytest
import torch
from torch.nn.functional import conv2d, normalize, one_hot

import rcrl_modules as rcrl
from commands import read_csv
from own import BOX, CHOICE, IMAGE, TINY, Noise, make_dict
from rcrl_modules.agents.base import Clock
from rcrl_modules.auxiliary.views import Views
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import make_plan

TASKS = {
    "drq_eps": partial(Noise, IMAGE, CHOICE),
    "spr": partial(Noise, IMAGE, CHOICE),
    "drqv2": make_dict,
    "ppo": partial(Noise, IMAGE, BOX),
}
SHORT = {"spr": {"updates_per_step": 1}, "ppo": {"agent.rollout": 12}}


def trained(agent, task=None, steps=16, **settings):
    """After a few large updates, so that the targets differ from the online networks."""
    given = {"task": task or TASKS[agent], "agent": agent, "aux": "none", "agent.lr": 0.01}
    experiment = Experiment(make_plan(TINY | given | SHORT.get(agent, {}) | settings))
    for _ in range(steps):
        experiment.step()
    batch = experiment.replay.sample(8)
    batch["next", "terminated"][:2] = True
    return experiment.agent, batch


@pytest.mark.parametrize(
    ("agent", "name"),
    [("drq_eps", "DrQ(eps)"), ("spr", "SPR"), ("drqv2", "DrQ-v2"), ("ppo", "PPO")],
)
def test_it_takes_every_loss_and_resumes_exactly(agent, name):
    def run(run_dir, env_steps):
        own = {"aux": "rcrl_curl_spr_z_learning", "run_dir": run_dir, "env_steps": env_steps}
        fixed = {"agent.initial_beta": 1} if agent == "spr" else {}  # It follows the budget.
        settings = TINY | SHORT.get(agent, {}) | own | fixed
        return rcrl.train(TASKS[agent], agent, num_envs=2, resume="auto", **settings)

    whole, _, parts = run("whole", 36), run("parts", 20), run("parts", 36)
    weights = (each.policy.state_dict() for each in (whole, parts))
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    last = read_csv(whole.run_dir / "metrics.csv")[-1]
    for loss in ("rcrl", "curl", "spr", "z_learning"):
        assert 0 < float(last[f"gradient_share_{loss}"]) < 0.301
    losses = "RCRL+CURL+" + "SPR+" * (agent != "spr") + "Z-learning"
    assert f"method: {losses} on {name}\n" in (whole.run_dir / "config.yaml").read_text()


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("target_every", [1, 100])
def test_drq_eps_loss_is_the_huber_error_to_a_double_q_target(target_every):
    agent, batch = trained("drq_eps", **{"agent.target_every": target_every})

    def values(encoder, head, observation):
        value, *advantages = head.out(head.hidden(encoder(observation[None])).relu())[0].tolist()
        return [value + a - sum(advantages) / 3 for a in advantages]

    online, target = (
        (agent.network.encoder, agent.network.head),
        (agent.target, agent._q.target_head),
    )
    errors = []
    for row in batch:
        after = row["next"]
        later = values(*online, after["observation"])
        future = values(*target, after["observation"])[later.index(max(later))]
        future *= 0 if after["terminated"] else 0.99 ** row["steps_to_next_obs"].item()
        error = abs(values(*online, row["observation"])[row["action"]] - after["reward"] - future)
        errors.append(float(error**2 / 2 if error < 1 else error - 0.5))
    assert agent.loss(batch)["loss_qvalue"].item() == pytest.approx(sum(errors) / 8, rel=1e-4)


def test_drq_eps_explores_as_its_schedule_says():
    agent, batch = trained("drq_eps", **{"agent.epsilon_steps": 100, "agent.epsilon": 0.2})
    assert [agent.epsilon(n) for n in (0, 12, 62, 112, 999)] == pytest.approx([1, 1, 0.6, 0.2, 0.2])
    images = batch["observation"][[0] * 3000]
    actions = agent.act(images, Clock(62, False, 0, 1))
    assert (actions != agent.network(images[:1])).float().mean() == pytest.approx(0.4, abs=0.03)


def test_sprs_loss_is_the_references_on_the_map():
    agent, batch = trained("spr")
    loss, head = agent.plugs["spr"].module, agent.network.head
    first, _, norm, second, _ = loss.transition.layers

    def stretched(x):
        return torch.stack([(row - row.min()) / (row.max() - row.min()) for row in x])

    def projected(x):
        layers, flat = (head.value_hidden, head.advantage_hidden), x.permute(0, 2, 3, 1).flatten(1)
        return torch.cat([flat @ layer.weight.T + layer.bias for layer in layers], 1)

    def map_of(images):  # The target is a copy of the online encoder.
        return stretched(agent.network.encoder(images).view(8, 5, 7, -1).permute(0, 3, 1, 2))

    latent, future, total = map_of(batch["observation"]), batch["future"], 0
    for k in range(5):
        action = one_hot(future["action"][:, k], 3) * future["valid"][:, k, None]
        x = torch.cat([latent, action[..., None, None].expand(8, 3, 5, 7)], 1)
        x = norm(conv2d(x, first.weight, first.bias, padding=1).relu())
        latent = stretched(conv2d(x, second.weight, second.bias, padding=1).relu())
        ours = normalize(loss.predictor(projected(latent)))
        theirs = normalize(projected(map_of(future["observation"][:, k])))
        total += (ours - theirs).square().sum(1) * future["valid"][:, k] / future["valid"].sum(1)
    assert agent.loss(batch)["loss_spr"].item() == pytest.approx(total.mean().item() / 2, rel=1e-4)


@pytest.mark.parametrize(("aux", "losses"), [("none", ["spr"]), ("rcrl", ["rcrl", "spr"])])
def test_sprs_published_settings_and_its_loss_stay_on(aux, losses):
    plan = make_plan({"task": "boxing", "agent": "spr", "aux": aux, "preset": "paper"})
    run = plan.settings
    assert ([*plan.losses], plan.weights["spr"], plan.needs.future_steps) == (losses, 10, 5)
    assert (run.replay.n_step, run.updates_per_step, run.learning_starts) == (10, 2, 2000)
    assert (run.model.convs, run.model.hidden, run.model.noise_scale) == ("canonical", 256, 0.5)


def test_the_shared_weight_and_ratio_leave_sprs_own_loss_alone():
    plan = make_plan({"task": "boxing", "agent": "spr", "aux.weight": 0, "aux.gradient_ratio": 0.3})
    assert (plan.weights, plan.gradient_ratios) == (
        {"rcrl": 0, "spr": 10},
        {"rcrl": 0.3, "spr": None},
    )


def test_intensity_scales_each_image_by_its_own_factor():
    images = torch.full((2000, 2, 8, 8), 100, dtype=torch.uint8)
    found = Views(rcrl.Needs(), 0, None, 0.05, seed=0)._augment(images, None).flatten(1).float()
    assert (found.std(1).max(), found.min(), found.max()) == (0, 90, 110)
    assert (found.mean(), found.std()) == pytest.approx((100, 4.8), abs=0.3)


@pytest.mark.parametrize("trunk", [True, False])
def test_drqv2s_losses_and_where_their_gradients_go(trunk):
    own = {"model.actor_trunk": trunk, "agent.noise_steps": 160}
    agent, batch = trained("drqv2", partial(Noise, IMAGE), **own)
    network, ddpg, after = agent.network, agent._ddpg, batch["next"]
    assert ddpg.noise == pytest.approx(0.91)

    def action(x):
        mean = network.actor(x)[0].tanh()
        return (mean + (0.91 * torch.randn(8, 2)).clamp(-0.3, 0.3)).clamp(-1, 1)

    torch.manual_seed(0)
    encoded, later = network.encoder(batch["observation"]), network.encoder(after["observation"])
    features, targets = network.trunk(encoded), agent.target.trunk(later)
    value = torch.minimum(*ddpg.target_critics(targets, action(later if trunk else targets)))
    value = value * 0.99 ** batch["steps_to_next_obs"][:, 0] * ~after["terminated"][:, 0]
    errors = ddpg.critics(features, batch["action"]) - after["reward"][:, 0] - value
    best = torch.minimum(*ddpg.critics(features, action(encoded if trunk else features)))
    torch.manual_seed(0)
    out = agent.loss(batch)
    assert out["loss_qvalue"].item() == pytest.approx(2 * errors.square().mean().item(), rel=1e-4)
    assert out["loss_actor"].item() == pytest.approx(-best.mean().item(), rel=1e-4)
    agent.optimizer.zero_grad()
    out["loss_actor"].backward()
    moved = {
        k.split(".")[1] for k, v in agent.tensors().items() if v.grad is not None and v.grad.any()
    }
    assert moved == {"actor"}
    torch.testing.assert_close(agent.target(after["observation"]), targets)
