"""Which loss reaches which parameter, how often the encoder runs, and what the targets do."""

from copy import deepcopy

import pytest
import torch

from rcrl_modules.agents.base import Clock
from rcrl_modules.objectives.rainbow import project
from rcrl_recipes.compose import compose_experiment

SAC = ("sac_dmc", "preset=smoke", "task=cartpole-swingup", "device=cpu", "learning_starts=25")
RAINBOW = ("rainbow_atari", "preset=smoke", "device=cpu", "learning_starts=25")


def warmed_up(*arguments):
    """An experiment whose next step makes the first update."""
    experiment = compose_experiment(*arguments)
    for _ in range(25):
        assert experiment.step() == []
    return experiment


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])


def reached(loss, parts):
    return {
        name
        for name, parameters in parts.items()
        if any(
            gradient is not None and gradient.any()
            for gradient in torch.autograd.grad(
                loss, parameters, retain_graph=True, allow_unused=True
            )
        )
    }


def test_sacs_encoder_learns_from_the_critic_and_auxiliary_losses_never_the_actor():
    experiment = warmed_up(*SAC, "aux=rcrl_curl")
    agent, sac = experiment.agent, experiment.agent.loss.rl_loss
    parts = {
        "convs": list(agent.network.encoder.parameters()),
        "trunk": list(agent.network.trunk.parameters()),
        "actor": list(agent.network.actor.parameters()),
        "critics": list(sac.critics.parameters()),
        "temperature": [sac.log_alpha],
        "discriminator": list(agent.plugs["rcrl"].module.discriminator.parameters()),
        "bilinear": [agent.plugs["curl"].module.bilinear],
    }
    optimised = [p for group in agent.optimizer.param_groups for p in group["params"]]
    assert sorted(map(id, optimised)) == sorted(id(p) for part in parts.values() for p in part)
    out = agent.loss(agent.views(experiment.replay.sample(16)))
    assert {key: reached(loss, parts) for key, loss in out.items() if loss.requires_grad} == {
        "loss_qvalue": {"convs", "trunk", "critics"},
        "loss_actor": {"actor"},
        "loss_alpha": {"temperature"},
        "loss_rcrl": {"convs", "trunk", "discriminator"},
        "loss_curl": {"convs", "trunk", "bilinear"},
    }


def test_sacs_critic_loss_is_the_squared_error_to_a_plain_target():
    experiment = warmed_up(*SAC, "aux=none", "replay.n_step=3", "agent.lr=0.01")
    for _ in range(4):  # So that the targets differ from the online networks.
        experiment.step()
    agent, sac, batch = (
        experiment.agent,
        experiment.agent.loss.rl_loss,
        experiment.replay.sample(16),
    )
    batch["next", "terminated"][:4] = True
    network, after = agent.network, batch["next", "observation"]

    def q_values(critics, features, action):
        values = []
        for which in (0, 1):
            x = torch.cat([features, action], -1)
            for layer in range(3):
                x = (x.relu() if layer else x) @ getattr(critics, f"weight{layer}")[which].T
                x = x + getattr(critics, f"bias{layer}")[which]
            values.append(x[:, 0])
        return torch.stack(values)

    torch.manual_seed(1)
    loc, scale = network.actor(network.encoder(after))
    raw = (loc + scale * torch.randn_like(loc)).double()
    log_prob = (torch.distributions.Normal(loc, scale).log_prob(raw) + 2 * raw.cosh().log()).sum(-1)
    value = q_values(sac.target_critics, agent.target(after), raw.tanh().float())
    value = value.min(0).values - sac.log_alpha.exp() * log_prob
    discount = 0.99 ** batch["steps_to_next_obs"][:, 0] * ~batch["next", "terminated"][:, 0]
    target = batch["next", "reward"][:, 0] + discount * value
    features = network.trunk(network.encoder(batch["observation"]))
    errors = q_values(sac.critics, features, batch["action"]) - target
    torch.manual_seed(1)
    out = agent.loss(batch)
    assert out["loss_qvalue"].item() == pytest.approx(
        errors.square().sum(0).mean().item(), rel=1e-4
    )
    assert sac.log_alpha.exp().item() == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize("recipe", [SAC, RAINBOW], ids=["sac", "rainbow"])
@pytest.mark.parametrize(
    ("overrides", "passes_with_gradient"),
    [("aux=none", 1), ("aux.pairing=in_batch", 1), ("aux=rcrl", 2), ("aux.pairing=triplet", 3)],
)
def test_the_encoder_runs_once_per_image(recipe, overrides, passes_with_gradient):
    experiment, calls = warmed_up(*recipe, overrides), []
    experiment.agent.network.encoder.register_forward_hook(
        lambda _, __, out: calls.append((len(out), out.requires_grad))
    )
    experiment.agent.update(experiment.replay, 0.0)
    assert calls == [(16, True)] * passes_with_gradient + [(16, False)]  # The last is "next".


def test_sacs_actor_and_targets_move_every_second_update():
    experiment = warmed_up(*SAC, "agent.lr=0.01")
    agent, sac = experiment.agent, experiment.agent.loss.rl_loss

    old_encoder, old_critics = weights(agent.target), weights(sac.target_critics)
    experiment.step()
    encoder, actor = weights(agent.target), weights(agent.network.actor)
    online = weights(agent.network.backbone())
    torch.testing.assert_close(encoder, 0.95 * old_encoder + 0.05 * online)
    expected = 0.99 * old_critics + 0.01 * weights(sac.critics)
    torch.testing.assert_close(weights(sac.target_critics), expected)
    experiment.step()
    assert not torch.equal(weights(agent.network.backbone()), online)
    assert torch.equal(weights(agent.target), encoder)
    assert torch.equal(weights(agent.network.actor), actor)


@pytest.mark.parametrize("recipe", [SAC, RAINBOW], ids=["sac", "rainbow"])
def test_the_gradient_ratio_sets_each_logged_share(recipe):
    experiment = warmed_up(*recipe, "aux=rcrl_curl", "aux.gradient_ratio=0.3", "aux.weight=0.5")
    (out,) = experiment.step()
    assert out["gradient_share_rcrl"].item() == pytest.approx(0.15)
    assert out["gradient_share_curl"].item() == pytest.approx(0.15)


@pytest.mark.parametrize("recipe", [SAC, RAINBOW], ids=["sac", "rainbow"])
def test_a_zero_weight_trains_the_very_same_network_as_the_baseline(recipe):
    def trained(*overrides):
        experiment = warmed_up(*recipe, "augment=shift", *overrides)
        for _ in range(6):
            experiment.step()
        return weights(experiment.agent.network)

    baseline = trained("aux=none")
    assert torch.equal(trained("aux=rcrl_curl", "aux.weight=0"), baseline)
    assert not torch.equal(trained("aux=rcrl"), baseline)


def test_rainbow_picks_the_next_action_online_and_values_it_with_the_target():
    experiment = warmed_up(*RAINBOW, "aux=none")
    agent, batch = experiment.agent, experiment.replay.sample(16)
    online, target = agent.network, deepcopy(agent.network)
    target.encoder, target.head = agent.target.encoder, agent.loss.rl_loss.target_head
    for parameter in (*online.parameters(), *target.parameters()):
        parameter.data += 0.05 * torch.randn_like(parameter)
    rows, after = torch.arange(16), batch["next", "observation"]
    future = target.head(target.features(after))[rows, online(after)].softmax(-1)
    assert not torch.equal(online(after), target(after))
    discount = 0.99 ** batch["steps_to_next_obs"][:, 0] * ~batch["next", "terminated"][:, 0]
    wanted = project(future, batch["next", "reward"][:, 0], discount, online.head.support)
    logits = online.head(online.features(batch["observation"]))[rows, batch["action"]]
    agent.loss(batch)
    torch.testing.assert_close(batch["td_error"], -(wanted * logits.log_softmax(-1)).sum(-1))


@pytest.mark.parametrize(("game", "weight"), [("ms_pacman", 1.0), ("pong", 0.01)])
def test_atari_curl_is_a_plain_cross_entropy_between_two_views(game, weight):
    experiment = warmed_up(*RAINBOW, "aux=rcrl_curl", f"task={game}")
    agent, curl = experiment.agent, experiment.agent.plugs["curl"].module
    batch = agent.views(experiment.replay.sample(16))
    images = [batch[view]["observation"] for view in ("query_view", "key_view")]
    assert not torch.equal(*images)
    assert not any(torch.equal(view, batch["observation"]) for view in images)
    for layer in (curl.head[0], curl.head[3]):
        assert layer.weight.mean().item() == pytest.approx(0.5, abs=0.01)
        layer.weight.data -= 0.5  # As it starts, the head gives all images nearly the same output.
    curl.key_head.load_state_dict(curl.head.state_dict())
    query, key = (curl.head(agent.network.features(view)).double() for view in images)
    logits = 0.1 * query @ curl.bilinear.double() @ key.T
    expected = (logits.logsumexp(1) - logits.diagonal()).mean().item()
    assert agent.loss(batch)["loss_curl"].item() == pytest.approx(weight * expected, rel=1e-4)


def test_rainbow_redraws_both_noises_and_copies_its_target_on_time():
    experiment = warmed_up(*RAINBOW, "agent.target_every=3")
    loss, network = experiment.agent.loss, experiment.agent.network
    online = torch.nn.Sequential(network.encoder, network.head)
    target = torch.nn.Sequential(experiment.agent.target, loss.rl_loss.target_head)
    noises, copied = set(), []
    for _ in range(4):
        experiment.step()
        for head in (online[1], target[1]):
            noises |= {b.sum().item() for name, b in head.named_buffers() if "noise" in name}
        copied.append(torch.equal(weights(online), weights(target)))
    assert len(noises) == (4 * 2 - 1) * 8  # A copy brings the noise, until the next update.
    assert copied == [False, False, True, False]


@pytest.mark.parametrize("pairing", ["triplet", "in_batch"])
def test_only_rows_of_the_rl_loss_get_new_priorities(pairing, monkeypatch):
    experiment = compose_experiment(*RAINBOW, f"aux.pairing={pairing}", "learning_starts=120")
    batches, sample = [], experiment.replay.sample
    monkeypatch.setattr(
        experiment.replay, "sample", lambda n: batches.append(sample(n)) or batches[0]
    )
    for _ in range(121):
        experiment.step()
    (batch,) = batches
    expected = torch.ones(len(experiment.replay)).double()
    expected[batch["index"]] = batch["td_error"].double().sqrt()
    assert len(batch) == 16
    torch.testing.assert_close(
        experiment.replay.buffer.sampler.mass(torch.arange(len(expected))), expected
    )


@pytest.mark.parametrize(("ratio", "updates"), [(0.25, [0, 0, 0, 1]), (2, [2, 2, 2, 2])])
def test_the_replay_ratio_and_the_rise_of_beta(ratio, updates):
    experiment = warmed_up(*RAINBOW, f"updates_per_step={ratio}", "env_steps=132", "aux=none")
    assert [len(experiment.step()) for _ in range(4)] == updates
    done = sum(updates) - 1  # Before the last update, of the 8 * ratio in the budget.
    assert experiment.replay.buffer.sampler.beta == pytest.approx(0.4 + 0.6 * done / (8 * ratio))


def test_dead_units_leave_no_subnormal_moments_and_the_weights_do_not_notice(monkeypatch):
    def learn():
        agent = (experiment := warmed_up(*RAINBOW)).agent
        experiment.step()
        moments = [
            state[name]
            for state in agent.optimizer.state.values()
            for name in ("exp_avg", "exp_avg_sq")
        ]
        for moment in moments:
            moment[moment == 0] = 1e-40  # As after thousands of updates without a gradient.
        agent.updates = 99
        agent.learn(experiment.replay, Clock(26, False, 102, 200))
        sizes = torch.cat([moment.flatten() for moment in moments]).abs()
        return weights(agent.loss), ((sizes > 0) & (sizes < 2**-126)).sum()

    swept, subnormals = learn()
    assert subnormals == 0
    monkeypatch.setattr("rcrl_modules.agents.base.Agent._zero_negligible_moments", lambda _: None)
    plain, subnormals = learn()
    assert subnormals > 1000
    assert torch.equal(swept, plain)


def test_each_of_rainbows_updates_has_its_own_online_noise():
    experiment, noises = warmed_up(*RAINBOW, "updates_per_step=3"), []
    head = experiment.agent.network.head
    head.register_forward_hook(lambda *_: noises.append(head.value_hidden.noise_in.sum().item()))
    assert len(experiment.step()) == 3
    # The action shares the first update's noise, and an update runs the head twice.
    assert [noises.index(noise) for noise in noises] == [0, 0, 0, 3, 3, 5, 5]


@pytest.mark.parametrize("pairing", ["all_pairs", "triplet"])
def test_at_a_gradient_ratio_of_zero_rcrl_trains_nothing_of_rainbows(pairing):
    def trained(*overrides):
        # The clip would pass the size of the discriminator's own gradient on.
        experiment = warmed_up(*RAINBOW, "agent.max_gradient_norm=1e9", "task=alien", *overrides)
        for _ in range(3):
            experiment.step()
        return weights(experiment.agent.network)

    rcrl = (f"aux.pairing={pairing}", "aux.segment_length=3")
    assert torch.equal(trained(*rcrl, "aux.gradient_ratio=0"), baseline := trained("aux=none"))
    assert not torch.equal(trained(*rcrl, "aux.gradient_ratio=0.3"), baseline)
