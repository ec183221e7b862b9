import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchrl.envs import check_env_specs

from commands import ENVIRONMENT
from rcrl_modules.envs.dmc import DMCSettings, DMCSimulator, _import_suite, find_dmc_task
from rcrl_modules.envs.simulator import SimulatorEnv

SETTINGS = DMCSettings(frame_stack=3, action_repeat=None, episode_env_steps=1000, fast_render=True)


def make_env(task, render_size=None, seed=0, **changes):
    return SimulatorEnv(DMCSimulator(task, replace(SETTINGS, **changes), render_size), seed)


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=ENVIRONMENT | environment
    )


@pytest.mark.parametrize(
    ("task", "repeat"),
    [("cartpole-swingup", 8), ("finger-spin", 2), ("walker-walk", 2), ("ball_in_cup-catch", 4)],
)
def test_a_step_is_the_suites_own_steps_at_the_usual_repeat(task, repeat):
    simulator = DMCSimulator(task, SETTINGS, None)
    plain = _import_suite().load(*task.split("-"), task_kwargs={"random": 5})
    plain.reset(), simulator.reset(5)
    for _ in range(5):
        action = simulator.spaces.actions.spec.rand().numpy()
        steps = [plain.step(action) for _ in range(repeat)]
        assert simulator.step(action).reward == pytest.approx(sum(step.reward for step in steps))
    state = np.hstack([np.ravel(part) for part in steps[-1].observation.values()])
    assert simulator.observe() == pytest.approx(state, abs=1e-5)


def test_pixels_are_uint8_stacks_rendered_once_per_agent_step(monkeypatch):
    env = make_env("cartpole-swingup", 84)
    check_env_specs(env)
    renders, render = [], env.simulator._render
    monkeypatch.setattr(env.simulator, "_render", lambda size: renders.append(size) or render(size))
    data = env.rollout(4)
    assert renders == [84] * 5
    assert (data["observation"].shape, data["observation"].dtype) == ((4, 9, 84, 84), torch.uint8)
    assert torch.equal(data["next", "observation"][:, :6], data["observation"][:, 3:])
    assert not torch.equal(data["observation"][0], data["observation"][3])
    assert data["action"].dtype == data["next", "reward"].dtype == torch.float32


@pytest.mark.parametrize("fast", [False, True])
def test_kept_frames_are_the_suites_own_across_resets_and_sizes(fast):
    simulator = DMCSimulator("reacher-easy", replace(SETTINGS, fast_render=fast), 32)
    flags = {"shadow": False, "reflection": False} if fast else None
    ours, theirs = [], []
    for seed in range(2):  # A reset moves the target in the model.
        simulator.reset(seed)
        simulator.step(np.ones(2, np.float32))
        ours += [simulator.observe().transpose(1, 2, 0), simulator.picture()]
        theirs += [
            simulator._env.physics.render(size, size, 0, render_flag_overrides=flags)
            for size in (32, 256)
        ]
    assert all(map(np.array_equal, ours, theirs))
    assert not np.array_equal(ours[0], ours[2])


@pytest.mark.parametrize(("task", "steps"), [("cartpole-swingup", 125), ("lqr-lqr_2_1", 250)])
def test_the_time_limit_is_a_truncation(task, steps):
    data = make_env(task).rollout(2000)["next"]
    assert len(data) == steps
    assert data["truncated"][-1]
    assert not data["terminated"].any()


def test_actions_span_the_tasks_own_bounds():
    simulator = DMCSimulator("quadruped-walk", SETTINGS, None)
    spec = simulator._env.action_spec()
    simulator.reset(0)
    for end, bound in ((-1, spec.minimum), (1, spec.maximum)):
        simulator.step(np.full(spec.shape, end, np.float32))
        assert simulator._env.physics.data.ctrl == pytest.approx(bound)


# Each of these changes its model at a reset.
@pytest.mark.parametrize("task", ["reacher-easy", "finger-turn_hard", "point_mass-hard"])
def test_a_snapshot_restores_the_episode_and_those_after_it(task):
    original, restored = (make_env(task, seed=seed, episode_env_steps=20) for seed in (1, 2))
    current = original.rollout(8, break_when_any_done=False)[-1]["next"].exclude("reward")
    restored.restore(original.snapshot())
    futures = []
    for env in (original, restored):
        torch.manual_seed(0)
        futures.append(
            env.rollout(9, auto_reset=False, tensordict=current.clone(), break_when_any_done=False)
        )
    assert (futures[0] == futures[1]).all()


def test_a_non_finite_action_never_reaches_the_physics():
    env = make_env("cartpole-swingup")
    with pytest.raises(RuntimeError, match=r"the action is \[nan\]"):
        env.step(env.reset().set("action", torch.tensor([torch.nan])))


def test_task_names():
    assert find_dmc_task("Ball_in_cup_catch") == "ball_in_cup-catch"
    assert find_dmc_task("humanoid_cmu-run") == "humanoid_CMU-run"
    with pytest.raises(
        ValueError, match=r"unknown task 'waker-walk'\. The nearest is 'walker-walk'"
    ):
        find_dmc_task("waker-walk")


PROGRAM = """
import sys
import rcrl_modules
assert not {"dm_control", "mujoco", "ale_py", "hydra", "matplotlib", "torchvision"} & {*sys.modules}
from rcrl_modules.envs.dmc import DMCSettings, DMCSimulator
settings = DMCSettings(frame_stack=1, action_repeat=1, episode_env_steps=9, fast_render=True)
for size in (None, 16):
    simulator = DMCSimulator("cartpole-swingup", settings, size)
    simulator.reset(0)
    print(simulator.observe().shape)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="EGL")
def test_without_egl_states_work_and_pixels_name_the_package():
    result = python(PROGRAM, __EGL_VENDOR_LIBRARY_FILENAMES="/nonexistent.json")
    assert result.stdout == "(5,)\n"
    assert "apt-get install libegl1" in result.stderr.splitlines()[-1]


def test_an_episode_may_outlast_the_suites_own_limit():
    settings = replace(SETTINGS, episode_env_steps=2000, action_repeat=500)
    simulator = DMCSimulator("cartpole-balance", settings, None)
    assert [simulator.step(np.zeros(1)).truncated for _ in range(4)] == [False] * 3 + [True]


def test_the_states_of_escape_need_no_renderer(monkeypatch):
    _import_suite()
    monkeypatch.setattr("dm_control.mujoco.engine.Physics._make_rendering_contexts", None)
    assert DMCSimulator("quadruped-escape", SETTINGS, None).observe().shape == (101,)
