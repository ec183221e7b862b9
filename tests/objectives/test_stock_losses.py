"""JointLoss around each of TorchRL's losses gives what that loss gives alone, or says why not."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import NormalParamExtractor
from tensordict.nn import TensorDictModule as Mod
from tensordict.nn import TensorDictSequential as Seq
from torch import nn
from torchrl import modules, objectives
from torchrl.data import Bounded, OneHot

from rcrl_modules import JointLoss, PairDiscriminator, RCRLLoss

ROWS, WIDTH = 6, 4
BOX, ONE_HOT = Bounded(-1, 1, (2,)), OneHot(2, dtype=torch.int64)

pytestmark = pytest.mark.filterwarnings("ignore:No target network updater")


def linear(*out_keys, key="features", size=2):
    return Mod(nn.Linear(WIDTH, size), [key], list(out_keys))


def gaussian(key="features"):
    net = Mod(nn.Sequential(nn.Linear(WIDTH, 4), NormalParamExtractor()), [key], ["loc", "scale"])
    return actor(net, BOX, modules.TanhNormal)


def categorical():
    return actor(linear("logits"), ONE_HOT, modules.OneHotCategorical)


def actor(net, spec, distribution):
    return modules.ProbabilisticActor(
        net, net.out_keys, spec=spec, distribution_class=distribution, return_log_prob=True
    )


def critic(size=1, key="state_action_value"):
    return Mod(modules.MLP(WIDTH + 2, size, num_cells=[]), ["features", "action"], [key])


def value():
    return linear("state_value", size=1)


def greedy():
    return modules.QValueActor(nn.Linear(WIDTH, 2), in_keys=["features"], spec=ONE_HOT)


def atoms():
    net, support = modules.MLP(WIDTH, (5, 2), num_cells=[]), torch.linspace(-2, 2, 5)
    return modules.DistributionalQValueActor(net, support, in_keys=["features"], spec=ONE_HOT)


def flow_policies():
    flow = modules.FlowMatchingPolicy(nn.Linear(WIDTH + 3, 2), 2, in_keys=["features"])
    return flow, modules.OneStepPolicy(nn.Linear(WIDTH + 2, 2), 2, in_keys=["features"])


def keyed(loss, **keys):
    loss.set_keys(**keys)
    return loss


o = objectives
DISCRETE = {
    "DQN": lambda: o.DQNLoss(greedy(), action_space="one-hot", double_dqn=True),
    "DistributionalDQN": lambda: o.DistributionalDQNLoss(atoms(), gamma=0.9),
    "DiscreteCQL": lambda: o.DiscreteCQLLoss(greedy(), action_space="one-hot"),
    "DiscreteSAC": lambda: o.DiscreteSACLoss(
        categorical(), linear("action_value"), action_space="one-hot", num_actions=2
    ),
    "DiscreteIQL": lambda: o.DiscreteIQLLoss(
        categorical(), linear("state_action_value"), value(), action_space="one-hot"
    ),
}
LOSSES = DISCRETE | {
    "A2C": lambda: o.A2CLoss(gaussian(), value()),
    "BC": lambda: o.BCLoss(linear("action")),
    "ClipPPO": lambda: o.ClipPPOLoss(gaussian(), value()),
    "CQL": lambda: o.CQLLoss(gaussian(), critic(), num_random=2),
    "CrossQ": lambda: o.CrossQLoss(gaussian(), critic()),
    "DDPG": lambda: o.DDPGLoss(linear("action"), critic()),
    "DiffusionBC": lambda: keyed(
        o.DiffusionBCLoss(modules.DiffusionActor(action_dim=2, obs_dim=WIDTH, num_steps=2)),
        observation="features",
    ),
    "DT": lambda: keyed(o.DTLoss(linear("guess")), action_pred="guess"),
    "FQL": lambda: o.FQLLoss(*flow_policies(), critic()),
    "GAIL": lambda: keyed(
        o.GAILLoss(Seq(critic(key="logit"), Mod(torch.sigmoid, ["logit"], ["d_logits"]))),
        expert_observation="features",
        collector_observation=("next", "features"),
        collector_action="action",
    ),
    "IQL": lambda: o.IQLLoss(gaussian(), critic(), value()),
    "KLPENPPO": lambda: o.KLPENPPOLoss(gaussian(), value(), increment=1, decrement=1),
    "OnlineDT": lambda: o.OnlineDTLoss(gaussian()),
    "PPO": lambda: o.PPOLoss(gaussian(), value()),
    "REDQ": lambda: o.REDQLoss(gaussian(), critic(), num_qvalue_nets=3),
    "Reinforce": lambda: o.ReinforceLoss(gaussian(), value()),
    "RND": lambda: keyed(
        o.RNDLoss(nn.Linear(WIDTH, 2), nn.Linear(WIDTH, 2), update_fraction=1.0),
        observation="features",
    ),
    "SAC": lambda: o.SACLoss(gaussian(), critic()),
    "SAC, only the critic on features": lambda: o.SACLoss(gaussian("observation"), critic()),
    "PPO, only the critic on features": lambda: o.PPOLoss(gaussian("observation"), value()),
    "SAC, unreduced": lambda: o.SACLoss(
        gaussian(), critic(), reduction="none", scalar_output_mode="exclude"
    ),
    "TD3": lambda: o.TD3Loss(linear("action"), critic(), action_spec=BOX),
    "TD3BC": lambda: o.TD3BCLoss(linear("action"), critic(), action_spec=BOX),
    "TQC": lambda: o.TQCLoss(gaussian(), critic(5), num_qvalue_nets=2),
    "WorldModel": lambda: o.WorldModelLoss(linear(("next", "reward"), size=1), losses=["reward"]),
}


def make_batch(discrete=False):
    """With the stale features that a collector would have stored."""

    def step():
        return {"observation": torch.randn(ROWS, WIDTH), "features": torch.zeros(ROWS, WIDTH)}

    done = torch.arange(ROWS)[:, None] == 2
    rows = TensorDict(
        **step(),
        action=(ONE_HOT if discrete else BOX).rand((ROWS,)),
        action_log_prob=-torch.rand(ROWS),
        loc=torch.zeros(ROWS, 2),
        scale=torch.ones(ROWS, 2),
        segment_id=torch.arange(ROWS) // 2,
        next=step() | {"reward": torch.randn(ROWS, 1), "done": done, "terminated": done},
        batch_size=ROWS,
    )
    return rows.set("positive", rows[torch.arange(ROWS) ^ 1])


def make_rcrl():
    join = Mod(lambda s, a: torch.cat([s, a], -1), ["features", "action"], ["embedding"])
    return RCRLLoss(PairDiscriminator(WIDTH + 2, 8), join)


def run(loss, batch):
    torch.manual_seed(1)
    return loss(batch)


def total(out):
    return sum(value.sum() for key, value in out.items() if key.startswith("loss"))


@pytest.mark.parametrize("name", LOSSES)
def test_losses_gradients_priorities_and_state(name, recwarn):
    def build():
        encoder = linear("features", key="observation", size=WIDTH)
        return JointLoss(LOSSES[name](), {"rcrl": make_rcrl()}, encoder)

    joint, batch = build(), make_batch(name in DISCRETE)
    given = batch.clone()
    out = run(joint, given)

    twin = build()  # Inside another module, as in a trainer.
    nn.ModuleList([twin]).load_state_dict(nn.ModuleList([joint]).state_dict())
    net = twin.encoder.module
    for rows in (batch, batch["positive"], batch["next"]):
        rows["features"] = net(rows["observation"])
    batch["next", "features"] = batch["next", "features"].detach()
    expected = dict(twin.aux_losses["rcrl"](batch).items())
    unshared = run(JointLoss(twin.rl_loss, dict(twin.aux_losses)), batch.copy())
    expected |= dict(run(twin.rl_loss, batch).items())

    torch.testing.assert_close(dict(out.items()), expected)
    torch.testing.assert_close(dict(unshared.items()), expected)
    torch.testing.assert_close(given.get("td_error", None), batch.get("td_error", None))
    torch.testing.assert_close(
        torch.autograd.grad(total(out), joint.encoder.module.weight),
        torch.autograd.grad(total(expected), net.weight),
    )
    assert any("passes no gradient" in str(w.message) for w in recwarn) == (name == "DDPG")


def test_an_encoder_inside_both_losses_is_still_shared_after_loading():
    def build():
        encoder = linear("features", key="observation", size=WIDTH)
        dqn = o.DQNLoss(Seq(encoder, greedy()), action_space="one-hot")
        aux = RCRLLoss(PairDiscriminator(WIDTH, 8), Seq(encoder, linear("embedding", size=WIDTH)))
        return JointLoss(dqn, {"rcrl": aux}), encoder.module.weight

    (saved, _), (loaded, weight), batch = build(), build(), make_batch(discrete=True)
    expected = saved(batch)
    loaded.load_state_dict(saved.state_dict())
    out = loaded(batch)
    assert (out == expected).all()
    assert all(torch.autograd.grad(term, weight)[0].any() for term in out.values())


def test_ddpg_does_not_train_a_shared_encoder_and_that_is_said():
    encoder = linear("features", key="observation", size=WIDTH)
    with pytest.raises(ValueError, match=r"DDPGLoss passes no gradient.*gradient_ratio"):
        JointLoss(LOSSES["DDPG"](), {"rcrl": make_rcrl()}, encoder, gradient_ratio=0.3)
    with pytest.warns(UserWarning, match="DDPGLoss passes no gradient"):
        JointLoss(LOSSES["DDPG"](), {}, encoder)


def test_a_loss_that_returns_a_tuple_is_refused():
    batch = make_batch().view(2, 3).set("lambda_target", torch.zeros(2, 3, 1))
    with pytest.raises(TypeError, match="DreamerValueLoss returns a tuple"):
        JointLoss(o.DreamerValueLoss(value()), {})(batch)


def test_the_inputs_of_c51_are_worked_out_and_plain_tensors_refused():
    joint = JointLoss(LOSSES["DistributionalDQN"](), {})
    after = [("next", key) for key in ("features", "reward", "done", "terminated")]
    assert set(joint.in_keys) == {"features", "action", "steps_to_next_obs", *after}
    joint.rl_loss.set_keys(reward="clipped")
    assert ("next", "clipped") in joint.in_keys
    with pytest.raises(TypeError, match="DistributionalDQNLoss has no out_keys"):
        joint(features=torch.zeros(ROWS, WIDTH))


def test_a_stock_auxiliary_loss_leaves_the_priority_alone():
    dqn, batch = LOSSES["DQN"](), make_batch(discrete=True).set("td_error", torch.zeros(ROWS, 1))
    dqn(expected := batch.clone())
    JointLoss(dqn, {"cql": o.DiscreteCQLLoss(greedy(), action_space="one-hot")})(batch)
    assert torch.equal(batch["td_error"], expected["td_error"])
