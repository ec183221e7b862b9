"""A user's own losses and encoders, under each agent."""

from dataclasses import dataclass, field
from functools import partial

import pytest
import torch
import yaml
from torch import nn

import rcrl_modules as rcrl
from commands import read_csv
from own import BOX, CHOICE, IMAGE, TINY, Noise, Normed, Shrink, make_dict
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import make_plan

AGENTS = pytest.mark.parametrize("actions", [BOX, CHOICE], ids=["sac", "rainbow"])


def warmed_up(task, **settings):
    experiment = Experiment(make_plan({"task": task, **TINY, **settings}))
    for _ in range(12):
        experiment.step()
    return experiment


@dataclass
class Spy(rcrl.Auxiliary):
    wants: dict = field(default_factory=dict)
    batches = []  # noqa: RUF012

    def needs(self):
        return rcrl.Needs(**self.wants)

    def loss(self, module, batch):
        self.batches.append(batch)
        return batch["features"].mean()


@AGENTS
def test_a_loss_gets_its_own_name_weight_ratio_and_columns(actions):
    settings = {"aux.gradient_ratio": 0.2, "aux.weight": 0.5, "aux.shrink.scale": 3}
    mine = Shrink(weight=4, gradient_ratio=0.25)
    run = rcrl.train(partial(Noise, actions=actions), aux=[mine, "rcrl"], **TINY | settings)
    last, config = read_csv(run.run_dir / "metrics.csv")[-1], run.run_dir / "config.yaml"
    assert float(last["gradient_share_shrink"]) == pytest.approx(0.5 * 4 * 0.25)
    assert float(last["gradient_share_rcrl"]) == pytest.approx(0.5 * 0.2)
    assert (float(last["shrink_scale"]), float(last["shrink_rows"])) == (3, 128)
    assert float(last["loss_shrink"]) > 0
    config = yaml.safe_load(config.read_text())
    assert config["method"].endswith("RCRL+Shrink")
    assert config["aux"]["shrink"] == {"weight": 4, "gradient_ratio": 0.25, "scale": 3}
    assert mine.scale == 1


@AGENTS
def test_a_loss_gets_online_and_target_features_of_whatever_it_asks_for(actions):
    rows = ["next", "future", "positive", "negative", "blank", "shifted"]
    views = {"blank": lambda x, generator: x.zero_(), "shifted": None}
    wants = {"partners": ["positive", "negative"], "views": views, "future_steps": 2}
    spy = Spy(wants | {"online": rows, "target": ["", *rows]})
    further = type(
        "Further",
        (rcrl.Auxiliary,),
        {
            "needs": lambda _: rcrl.Needs(future_steps=4),
            "loss": lambda _, __, batch: (
                batch["features"].mean() * batch["future", "reward"][:, 3].sum()
            ),
        },
    )
    settings = {"augment": "shift", "aux.gradient_ratio": None}
    experiment = warmed_up(partial(Noise, IMAGE, actions), aux=[spy, further], **settings)
    agent = experiment.agent
    for parameter in agent.target.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    agent.loss(agent.sample(experiment.replay))
    batch = Spy.batches.pop()
    assert batch["future"].shape == (4, 2)
    assert batch["observation"].any()
    assert not batch["blank", "observation"].any()
    assert not torch.equal(batch["shifted", "observation"], batch["observation"])
    assert torch.equal(batch["positive", "segment_id"], batch["segment_id"])
    for each in (batch, *(batch[name].reshape(-1) for name in rows)):
        for key, network in (
            ("features", agent.network.features),
            ("target_features", agent.target),
        ):
            torch.testing.assert_close(each[key], network(each["observation"]))
        (gradient, *_) = torch.autograd.grad(
            each["features"].sum(), [*agent.network.encoder.parameters()], retain_graph=True
        )
        assert not each["target_features"].requires_grad
        assert gradient.any() or not each["observation"].any()


@AGENTS
def test_batch_norm_learns_only_in_updates_and_the_target_follows_it(actions):
    rate = {"agent.encoder_tau": 1} if actions is BOX else {"agent.target_every": 1}
    experiment = warmed_up(partial(Noise, actions=actions), encoder=Normed, aux="none", **rate)
    agent = experiment.agent
    online, target = agent.network.encoder.module[1], agent.target.encoder.module[1]
    experiment.step()  # It acts on one row, which batch norm in training mode would refuse.
    assert online.num_batches_tracked == 2  # The rows, and their next observations.
    torch.testing.assert_close(target.state_dict(), online.state_dict())
    assert (online.training, target.training) == (True, False)
    agent.probe(experiment.replay.sample_probe(8, torch.Generator()))
    assert online.num_batches_tracked == 2


def test_an_encoder_of_dicts_gets_a_tensordict_and_its_policy_needs_it_to_load():
    class Encoder(nn.Module):
        def __init__(self, spec, width=3):
            super().__init__()
            self.conv = nn.Conv2d(spec["camera"].shape[0], width, 5)

        def forward(self, parts):
            return self.conv(parts["camera"] / 255) + parts["arm.angles"][:, :1, None, None]

    run = rcrl.train(make_dict, encoder=Encoder, aux="rcrl_curl", **TINY)
    with pytest.raises(ValueError, match="trained with your own encoder"):
        rcrl.load_policy(run.run_dir)
    with pytest.raises(ValueError, match="are another network's"):
        rcrl.load_policy(run.run_dir, encoder=partial(Encoder, width=2))
    observation = make_dict().reset(seed=0)[0]
    assert (
        rcrl.load_policy(run.run_dir, encoder=Encoder)(observation) == run.policy(observation)
    ).all()


def test_a_resume_names_a_tensor_that_changed_code_has_reshaped(monkeypatch):
    run = rcrl.train(Noise, aux=Shrink, **TINY)
    monkeypatch.setattr(Shrink, "build", lambda _, host: nn.Linear(host.features, 2))
    with pytest.raises(ValueError, match=r"aux\.shrink\.weight was \[1, 50\] in the checkpoint"):
        rcrl.train(Noise, aux=Shrink, resume=True, **TINY | {"env_steps": 30})
    assert (run.run_dir / "finished").exists()


def loss_with(**members):
    return type("Mine", (rcrl.Auxiliary,), members)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aux": nn.MSELoss()}, "must subclass rcrl.Auxiliary"),
        ({"aux": [Shrink, Shrink]}, "two losses are called 'shrink'"),
        ({"aux": "own:Shrunk"}, "own defines no 'Shrunk'"),
        ({"aux": Shrink, "aux.shrink.scael": 1}, "The nearest is aux.shrink.scale"),
        ({"aux": Shrink(weight=-1)}, "aux.shrink.weight must be finite and at least 0"),
        ({"aux": loss_with(weight=0.5)}, "needs a type"),
        ({"aux": loss_with(__annotations__={"weight": float}, weight=0.5)}, "needs @dataclass"),
        ({"aux": Spy({"online": ["future"]})}, "no features of 'future'"),
        ({"aux": loss_with(build=lambda *_: [])}, "must return an nn.Module"),
        ({"aux": loss_with(loss=lambda _, m, b: b["features"])}, r"scalar tensor.*\[4, 50\]"),
        ({"aux": loss_with(loss=lambda _, m, b: {"mse": b["features"].sum()})}, 'with "loss"'),
        (
            {
                "aux": loss_with(
                    build=lambda _, h: h.encoder, loss=lambda _, m, b: m(b["observation"])
                )
            },
            r"only under torch\.no_grad",
        ),
        ({"encoder": nn.Linear(4, 4)}, "a class or function that builds a module"),
        ({"encoder": lambda _: nn.Linear(5, 4)}, r"fails on a batch .*float32 \[2, 4\]"),
        ({"encoder": lambda _: nn.LSTM(4, 4)}, "must return one float tensor"),
    ],
)
def test_a_plug_ins_mistake_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        rcrl.train(Noise, **TINY | settings)
