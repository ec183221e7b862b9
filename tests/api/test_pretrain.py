import shutil
import warnings
from functools import partial
from pathlib import Path

import minari
import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from tensordict import TensorDict

import rcrl_modules as rcrl
from commands import ROOT, call_main, read_csv
from own import BOX, CHOICE, IMAGE, TINY, VECTOR, Noise
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.models.sac import SACNetwork
from rcrl_modules.report.methods import read_methods
from rcrl_modules.storage import load_tensors
from rcrl_modules.training.run_folder import read_config

SMALL = {"preset": "smoke", "updates": 4, "agent.batch_size": 4, "aux.hidden": 4, "device": "cpu"}


@pytest.fixture
def added(monkeypatch):
    """The steps that enter any replay, as (observation, action, reward, next, terminal)."""
    steps, add = [], FrameReplay.add

    def noting(replay, step, env=0):
        after = step["next"]
        values = step["observation"], step["action"], after["reward"], after["observation"]
        flat = (x["camera"] if isinstance(x, TensorDict) else x for x in values)
        steps.append((*(tuple(x.flatten().tolist()) for x in flat), bool(after["terminated"])))
        add(replay, step, env)

    monkeypatch.setattr(FrameReplay, "add", noting)
    return steps


def counting(envs=2, length=6):
    """Environment e observes 100e + t, earns t, and ends an episode for good at t = 2."""
    t = torch.arange(length).expand(envs, length)[..., None]
    now, ended = (t + 100 * torch.arange(envs)[:, None, None]).float(), t == 2
    after = {"observation": now + 1 - 0.5 * ended, "reward": t.float(), "done": ended}
    steps = {"observation": now, "action": (t / 2).expand(envs, length, 2), "next": after}
    return TensorDict(steps, batch_size=(envs, length)).contiguous()


def test_a_mapped_tensordict_passes_once_through_a_smaller_replay(added):
    counting().memmap("data")
    task = partial(Noise, spaces.Box(-999, 999, (1,)))  # Its actions span [-2, 3].
    settings = {"replay": {"capacity": 5}, "env": {"frame_stack": 2}}
    folder = rcrl.pretrain("data", "rcrl_spr_z_learning", task=task, **SMALL, **settings)
    expected = [
        (
            (first + t - (t not in (0, 3)), first + t),
            pytest.approx([t / 5 - 0.2] * 2),
            (t,),
            (first + t, first + t + 1 - 0.5 * (t == 2)),
            t == 2,
        )
        for first in (0, 100)
        for t in range(6)
    ]
    assert sorted(added) == expected
    assert [row["env_steps"] for row in read_csv(folder / "metrics.csv")] == ["6", "8", "10", "12"]


def test_one_step_episodes_may_have_a_time_dimension_of_one(added):
    rcrl.pretrain(counting(envs=3)[:, 2:3], **SMALL)
    assert sorted(added) == [((x,), (1, 1), (2,), (x + 0.5,), True) for x in (2, 102, 202)]


def test_a_runs_replay_gives_the_steps_that_it_played(added):
    task = partial(Noise, spaces.Dict(camera=IMAGE, angles=VECTOR), CHOICE)
    run = rcrl.train(task, num_envs=2, env={"frame_stack": 2}, **TINY | {"env_steps": 30})
    played = sorted(added)
    added.clear()
    call_main("pretrain", run.run_dir, "aux=spr", "updates=2", "run_dir=2026_01_02")
    assert (sorted(added), len(played)) == (played, 30)
    settings = {"env": {"frame_stack": 2}, "pretrained": "2026_01_02", "run_dir": "again"}
    again = rcrl.train(task, **TINY, **settings)
    assert "method: RCRL, pre-trained" in (again.run_dir / "config.yaml").read_text()


def test_each_part_comes_from_its_own_key(monkeypatch):
    data, seen = counting(), []
    for rows in (data, data["next"]):
        rows["goal"], rows["pixels"] = -rows["observation"], torch.ones(2, 6, 9, 14, 3).byte()
    monkeypatch.setattr(FrameReplay, "_store", lambda _, x, *__: seen.append(x) or 1 / 0)
    number = spaces.Box(-999, 999, (1,))
    for task in (
        partial(Noise, spaces.Dict(goal=number, observation=number)),
        partial(Noise, IMAGE),
    ):
        with pytest.raises(ZeroDivisionError):
            rcrl.pretrain(data[1], task=task, **SMALL)
    assert seen[0]["goal"] == -seen[0]["observation"] != 0
    assert seen[1].shape == (3, 9, 14)


def filming(frames):
    """One episode of these frames."""
    zeros = torch.zeros(len(frames) - 1, 1)
    after = {"pixels": frames[1:], "reward": zeros + 7, "done": zeros.bool()}
    steps = {"pixels": frames[:-1], "action": zeros.expand(-1, 2), "next": after}
    return TensorDict(steps, batch_size=len(zeros))


@pytest.mark.parametrize("task", [None, partial(Noise, IMAGE)])
@pytest.mark.parametrize("top", [1, 255])
@pytest.mark.parametrize("channels", [1, 3])
def test_float_images_give_their_bytes(added, task, top, channels):
    frames = torch.randint(256, (40, 3, 9, 14), generator=torch.Generator().manual_seed(0))
    rcrl.pretrain(filming(frames.movedim(1, channels) * top / 255), task=task, **SMALL)
    assert [step[0] for step in added] == [tuple(x.flatten().tolist()) for x in frames[:-1]]


def test_without_a_task_the_env_settings_read_the_data(added, capsys):
    frames = torch.arange(5 * 8**3).remainder(251).view(5, 8, 8, 8).byte()
    rcrl.pretrain(filming(frames), env={"channels": "last"}, **SMALL)
    assert added[0][0] == tuple(frames[0].permute(2, 0, 1).flatten().tolist())
    data = counting().set("action", torch.zeros(2, 6, 2))
    for rows in (data, data["next"]):
        rows["observation"] = {"a": rows["observation"], "camera": -rows["observation"]}
    rcrl.pretrain(data, env={"observation_keys": ["camera"]}, run_dir="b", **SMALL)
    assert "(vector 1 (camera); 2 continuous" in capsys.readouterr().out


def test_a_truncation_is_no_termination_without_that_flag(added):
    data = counting().set("action", torch.zeros(2, 6, 2))
    data["next", "truncated"] = data["next", "done"] & (data["observation"] > 50)
    rcrl.pretrain(data, **SMALL)
    assert [step[0] for step in added if step[-1]] == [(2,)]


def test_rewards_are_clipped_as_the_task_clips_them(added):
    data = filming(torch.zeros(4, 1, 84, 84).byte()).set("action", torch.zeros(3).long())
    rcrl.pretrain(data, task="pong", **SMALL)
    assert [step[2] for step in added] == [(1,)] * 3


def test_encoders_that_were_trained_alike_pool_in_a_report(capsys):
    task = partial(Noise, spaces.Box(-999, 999, (1,)))
    for seed, lr in enumerate((0.001, 0.001, 0.002)):
        folder = rcrl.pretrain(counting(), task=task, seed=seed, lr=lr, run_dir=f"{seed}", **SMALL)
        rcrl.train(task, pretrained=folder, seed=seed, **TINY)
    call_main("report", "runs", "--out", "report")
    assert capsys.readouterr().out.count(": IQM") == 2


def test_a_minari_dataset_that_we_record(added, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env, episodes = Noise(VECTOR, CHOICE), []
    for seed in range(3):
        actions, observations = [-1, 1, 0, 1, -1], [env.reset(seed=seed)[0]]
        seen, rewards, *ends, _ = zip(*map(env.step, actions), strict=True)
        columns = np.array([*observations, *seen]), np.array(actions), *map(list, (rewards, *ends))
        names = "observations", "actions", "rewards", "terminations", "truncations"
        episodes.append(EpisodeBuffer(**dict(zip(names, columns, strict=True))))
    with warnings.catch_warnings(action="ignore"):  # It asks for an author and the like.
        minari.create_dataset_from_buffers(
            "noise/ours-v0", episodes, action_space=CHOICE, observation_space=VECTOR
        )
    rcrl.pretrain("noise/ours-v0", "rcrl_spr", **SMALL)
    expected = [
        (*(tuple(np.float32(x).flatten().tolist()) for x in values), False)
        for e in episodes
        for values in zip(
            e.observations, e.actions + 1, e.rewards, e.observations[1:], strict=False
        )
    ]
    assert sorted(added) == sorted(expected)


@pytest.mark.parametrize("agent", ["sac", "drqv2", "ppo"])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_run_starts_from_the_encoder_and_moves_it_unless_frozen(agent, frozen):
    task = partial(Noise, spaces.Box(-999, 999, (1,)), BOX)
    folder = rcrl.pretrain(counting(), "spr", task=task, agent=agent, **SMALL)
    stored = load_tensors(folder / "encoder.pt")["weights"]
    settings = TINY | {"pretrained": folder, "freeze_encoder": frozen, "seed": 1, "env_steps": 48}
    run = rcrl.train(task, agent, "none", **settings | {"agent.lr": 1e-4})
    network = run.policy.network
    found = [network.backbone().state_dict()]
    if agent != "ppo":  # The policy reads no other weights of the encoder.
        found.append(network.actor.trunk.state_dict(prefix="trunk."))
    for weights in found:
        gap = max((weights[name] - value).abs().max() for name, value in stored.items())
        assert gap == 0 if frozen else 0 < gap < 0.01


def test_a_resume_names_a_weight_that_stops_learning(monkeypatch, capsys):
    task = partial(Noise, spaces.Box(-999, 999, (1,)))
    folder = rcrl.pretrain(counting(), task=task, **SMALL)
    settings = TINY | {"pretrained": folder, "freeze_encoder": True, "resume": "auto"}
    with monkeypatch.context() as patch:
        patch.delattr(SACNetwork, "_backbones")
        rcrl.train(task, aux="none", run_dir="a", **settings)
    assert rcrl.train(task, aux="none", run_dir="a", **settings | {"env_steps": 36}).trained
    assert "actor.trunk.0.weight has learned up to this checkpoint" in capsys.readouterr().err


NARROW = {"model": {"image_size": 24, "conv_channels": 2, "features": 4}, "agent.batch_size": 4}


def train_on_cartpole(task="cartpole-swingup", **settings):
    short = {"env_steps": 64, "learning_starts": 4, "env.episode_env_steps": 32, "probe_steps": 0}
    short |= {"eval.episodes": 1, "log_every": 32, "device": "cpu"}
    return rcrl.train(task, aux="none", **NARROW | short | settings)


def assert_same_encoder(run, folder):
    stored = load_tensors(folder / "encoder.pt")["weights"]
    torch.testing.assert_close(dict(run.policy.network.backbone().state_dict()), stored)


def test_an_encoder_from_before_the_preset_pooled_still_starts_a_run():
    old = ROOT / "tests" / "api" / "stored_encoder"
    run = train_on_cartpole(pretrained=old, freeze_encoder=True, run_dir="a")
    assert_same_encoder(run, old)
    further = rcrl.pretrain("a", "spr", pretrained=str(old), preset="cpu", updates=1, **NARROW)
    assert load_tensors(further / "encoder.pt")["meaning"]["model.pooling"] is None
    with pytest.raises(ValueError, match=r"model\.pooling was absent, and is 3"):
        train_on_cartpole(pretrained=old, run_dir="b", **{"model.pooling": 3})


def test_a_run_without_pooling_gives_an_encoder_without_it():
    train_on_cartpole(run_dir="a", **{"model.pooling": None})
    folder = rcrl.pretrain("a", "spr", updates=1, **{"agent.batch_size": 4})
    settings = {"pretrained": folder, "freeze_encoder": True, "model.pooling": None}
    assert_same_encoder(train_on_cartpole(run_dir="b", **settings), folder)


def test_an_encoder_that_saw_other_frames_is_named_with_its_settings(capsys):
    train_on_cartpole(run_dir="a")
    folder = rcrl.pretrain("a", "spr", updates=1, env={"frame_stack": 3}, **NARROW)
    assert "env.frame_stack cannot change the steps that a has stored" in capsys.readouterr().err
    assert "env.frame_stack: 2" in (folder / "pretraining.yaml").read_text()
    with pytest.raises(ValueError, match=r"It was trained with env\.frame_stack=2, unlike this"):
        train_on_cartpole(pretrained=folder, run_dir="b", **{"env.frame_stack": 3})
    train_on_cartpole(pretrained=folder, run_dir="c")
    assert "unlike this run" not in capsys.readouterr().err
    train_on_cartpole(pretrained=folder, run_dir="d", **{"env.antialias": False})
    assert "was trained with env.antialias=True, unlike this run" in capsys.readouterr().err


def test_the_action_repeat_is_compared_as_it_is_in_effect(capsys):
    folder = rcrl.pretrain(train_on_cartpole().run_dir, "spr", updates=1, **NARROW)
    train_on_cartpole(pretrained=folder, **{"env.action_repeat": 8})
    assert "unlike this run" not in capsys.readouterr().err
    train_on_cartpole("pendulum-swingup", pretrained=folder)
    assert "was trained with env.action_repeat=8, unlike this run" in capsys.readouterr().err


def test_encoders_share_a_name_only_if_their_data_was_collected_alike():
    task, names = partial(Noise, VECTOR), []
    for seed, strength in enumerate((1, 1, 2)):
        run = rcrl.train(task, distractor="noise", distractor_strength=strength, seed=seed, **TINY)
        folder = rcrl.pretrain(run.run_dir, seed=seed, run_dir=f"{seed}", **SMALL)
        names.append(load_tensors(folder / "encoder.pt")["method"])
        record = yaml.safe_load((folder / "pretraining.yaml").read_text())
        assert record["segment_threshold"] == read_config(run.run_dir)["segment_threshold"]
    assert names[0] == names[1] != names[2]


def test_each_tasks_own_encoder_pools_across_tasks():
    tasks = "cartpole-swingup", "reacher-easy"
    for name, task, lr in zip("abc", (*tasks, tasks[1]), (1e-3, 1e-3, 2e-3), strict=True):
        data = train_on_cartpole(task, obs="state", run_dir=f"data_{name}").run_dir
        rcrl.pretrain(data, "spr", updates=1, lr=lr, run_dir=name, **NARROW)
        train_on_cartpole(task, obs="state", pretrained=name, run_dir=f"pre/{name}")
    found = read_methods([Path("pre")])[0]
    assert sorted([*method.runs] for method in found) == [[*tasks], [tasks[1]]]


def test_a_restart_from_zero_names_a_replaced_encoder(capsys):
    task = partial(Noise, spaces.Box(-999, 999, (1,)))
    for aux, warned in (("spr", False), ("spr", False), ("rcrl", True)):
        rcrl.pretrain(counting(), aux, task=task, run_dir="encoder", **SMALL)
        run = rcrl.train(task, run_dir="a", resume="auto", pretrained="encoder", **TINY)
        assert ("the encoder in encoder was spr-" in capsys.readouterr().err) == warned
        (run.run_dir / "finished").unlink()
        shutil.rmtree(run.run_dir / "checkpoints")
        shutil.rmtree("encoder")


def test_a_run_keeps_its_encoders_name_when_the_file_is_replaced_or_gone():
    task = partial(Noise, spaces.Box(-999, 999, (1,)))
    train = partial(rcrl.train, task, run_dir="a", resume="auto", pretrained="encoder", **TINY)
    for aux, env_steps in (("spr", 24), ("rcrl", 36)):
        rcrl.pretrain(counting(), aux, task=task, run_dir="encoder", **SMALL)
        run = train(env_steps=env_steps)
        assert "pretraining: spr-" in (run.run_dir / "config.yaml").read_text()
        shutil.rmtree("encoder")
    assert not train(env_steps=36).trained


def test_what_does_not_fit_is_refused(tmp_path):
    def refused(message, data, **settings):
        with pytest.raises(ValueError, match=message):
            rcrl.pretrain(data, **SMALL | settings)

    fitting = counting().apply(lambda x: x / 10 if x.is_floating_point() else x)
    refused("not in time order", fitting.transpose(0, 1))
    refused(r"last dimension, and its batch size is \[6, 1\]", fitting[0, :, None])
    refused("obs=pixels needs images", counting().set("action", torch.zeros(2, 6)), obs="pixels")
    holed = fitting.clone()
    holed["observation"][0, 1] = torch.nan
    refused("'observation' must be finite", holed)
    refused("2 wide and from .*, do not fit", counting())
    refused("with .*'reward'", fitting.exclude(("next", "reward")))
    refused(r"must have shape \[4\]", fitting, task=Noise)
    refused("needs an auxiliary loss", fitting, aux="none")
    refused("no use for agent.lr", fitting, **{"agent.lr": 0.5})
    refused("there is no nowhere", fitting, pretrained="nowhere")
    refused("not one-hot", fitting.clone().set("action", torch.ones(2, 6, 3).long()))
    refused("not a run folder", "nowhere")
    old = ROOT / "tests" / "recipes" / "stored" / "1" / "rainbow_atari"
    shutil.copytree(old, "old", ignore=shutil.ignore_patterns("0*.pt"))
    refused("kept no checkpoint", "old")
    folder = rcrl.pretrain(fitting, **SMALL)
    refused("never overwritten", fitting)
    with pytest.raises(ValueError, match=r"another encoder: the observation was .*\[1\]"):
        rcrl.train(Noise, pretrained=folder, **TINY)
    with pytest.raises(ValueError, match="no loss can train a frozen encoder"):
        rcrl.train(Noise, pretrained=folder, freeze_encoder=True, **TINY)
