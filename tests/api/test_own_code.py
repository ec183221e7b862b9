"""How a run names, seeds and checks the user's own code."""

import random
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from torch import nn

import rcrl_modules as rcrl
from commands import ROOT, call_main, read_csv, run_script
from own import BOX, CHOICE, TINY, VECTOR, Noise
from rcrl_modules.training.plan import make_plan


@pytest.mark.parametrize(("base", "actions"), [(rcrl.SAC, BOX), (rcrl.Rainbow, CHOICE)])
def test_a_shipped_agents_subclass_keeps_its_preset_under_its_own_name(base, actions):
    task, mine = partial(Noise, actions=actions), type("Mine", (base,), {})
    ours, theirs = (make_plan({"task": task, "agent": kind}).stored for kind in (base, mine))
    assert theirs == ours | {"agent": ours["agent"] | {"name": "mine"}}
    run = rcrl.train(task, agent=mine, **TINY)
    assert "method: RCRL on Mine" in (run.run_dir / "config.yaml").read_text()


def test_lambdas_and_closures_are_told_apart_by_what_they_hold():
    def closure(g):
        def make():
            return gym.make("Pendulum-v1", g=g)

        return make

    def spread(**options):
        return lambda: Noise(**options)

    tasks = [
        lambda: gym.make("Pendulum-v1"),
        lambda: gym.make("Pendulum-v1", g=2.0),
        lambda: gym.make("Pendulum-v1", g=20.0),
        lambda: gym.wrappers.ClipAction(gym.make("Pendulum-v1")),
        *(lambda n=n: Noise(length=n) for n in (3, 4)),
        *(maker for n in (3, 4) for maker in (closure(n), spread(length=n))),
    ]
    names = [make_plan({"task": task}).task.name for task in tasks]
    assert names[:2] == ["Pendulum-v1", "Pendulum-v1(2.0,g)"]
    assert len(set(names)) == len(tasks)
    assert make_plan({"task": closure(3)}).task.name == names[-4]


def test_code_given_by_its_file_is_found_again_from_another_folder(tmp_path):
    (tmp_path / "code").mkdir()
    shutil.copy(ROOT / "examples" / "own_agent.py", tmp_path / "code" / "far_agent.py")
    text = "import gymnasium\ndef make(): return gymnasium.make('CartPole-v1')"
    (tmp_path / "code" / "far_task.py").write_text(text)
    run = rcrl.train("code/far_task.py:make", agent="code/far_agent.py:DQN", **TINY)
    assert make_plan({"task": "far_task:make"}).task.name == run._plan.task.name
    arguments = run.run_dir.absolute(), "--episodes", 1, "--no-video"
    assert "Mean return" in run_script("evaluate", *arguments, cwd=run.run_dir).stdout


@pytest.mark.parametrize("task", ["gym:MountainCar-v0", lambda: gym.make("MountainCar-v0")])
def test_a_time_limit_may_exceed_the_registered_one(task):
    assert rcrl.train(task, env={"episode_env_steps": 230}, **TINY).score == -230


def test_a_preset_never_lengthens_an_episode():
    run = rcrl.train(lambda: gym.make("MountainCar-v0", max_episode_steps=30), **TINY)
    assert run.score == -30


@dataclass
class Drawing(rcrl.Auxiliary):
    def loss(self, module, batch):
        return batch["features"].mean() * (np.random.rand() + random.random())


def test_numpys_and_pythons_generators_are_the_runs_own_and_resume():
    def losses(run_dir, **settings):
        run = rcrl.train(Noise, aux=Drawing(), run_dir=run_dir, resume="auto", **TINY | settings)
        return read_csv(run.run_dir / "metrics.csv")[-1]["loss_drawing"]

    np.random.seed(1), random.seed(1)
    whole = losses("whole", env_steps=36)
    assert (np.random.rand(), random.random()) == (0.417022004702574, 0.13436424411240122)
    losses("parts")
    assert losses("parts", env_steps=36) == whole


class WithInit(rcrl.Auxiliary):
    def __init__(self, k=1):
        self.k = k


class LeftOut(Drawing):
    def build(self, host):
        self.head = nn.Linear(host.features, 1)
        return nn.Module()


class OldStep(Noise):
    def step(self, action):
        return super().step(action)[:4]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"aux": WithInit(2)}, "needs @dataclass"),
        ({"aux": LeftOut()}, "LeftOut.head would never be trained"),
        ({"task": OldStep}, r"step must return \(observation, reward, terminated, truncated, info"),
        ({"eval_task": partial(Noise, VECTOR, gym.spaces.Box(-1, 1, (2,)))}, "same bounds"),
    ],
)
def test_a_slip_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        rcrl.train(**{"task": Noise} | TINY | settings)


@pytest.mark.parametrize(("threshold", "methods"), [(0.0, 1), (2.0, 2)])
def test_a_version_1_run_pools_with_todays_if_the_thresholds_agree(threshold, methods, capsys):
    old = ROOT / "tests" / "recipes" / "stored" / "1" / "rainbow_atari"
    shutil.copytree(old, "runs/old")
    command = [word for word in (old / "command.txt").read_text().split() if "seed" not in word]
    call_main("rcrl_rainbow_atari", *command, "seed=77", "run_dir=runs/new")
    with Path("runs/new/config.yaml").open("a") as file:
        file.write(f"segment_threshold: {threshold}\n")
    call_main("report", "runs", "--out", "report")
    assert capsys.readouterr().out.count(": IQM") == methods
