"""A preset derives some settings from the task, and that must not split a method."""

import pytest
import yaml

import rcrl_modules as rcrl
from rcrl_modules.report.methods import read_methods
from rcrl_modules.training.plan import make_plan
from rcrl_modules.training.run_folder import read_config


def methods_of(tmp_path, *runs):
    for seed, given in enumerate(runs):
        plan = make_plan({"preset": "cpu", "aux": "none", "seed": seed} | given)
        config = plan.stored | {"format_version": 2, "method": "SAC", "by_task": plan.by_task}
        (folder := tmp_path / str(seed)).mkdir()
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "eval.csv").write_text(f"env_steps,episode,score\n100000,0,{seed}\n")
    return {
        method.name: sorted(int(x) for task in method.runs for x in method.scores(task))
        for method in read_methods([tmp_path])[0]
    }


@pytest.mark.parametrize("obs", ["pixels", "state"])
def test_one_command_on_several_tasks_is_one_method(obs, tmp_path):
    tasks = ("cartpole-swingup", "cheetah-run", "walker-walk")
    assert methods_of(tmp_path, *({"task": t, "obs": obs} for t in tasks)) == {"SAC": [0, 1, 2]}


def test_a_given_value_makes_another_method_unless_it_is_the_tasks_own(tmp_path):
    tasks = [{"task": "cartpole-swingup"}, {"task": "cheetah-run"}]
    given = [task | {"agent.discount": 0.98} for task in tasks]
    assert methods_of(tmp_path, *tasks, *given) == {
        "SAC (agent.discount=by task)": [0, 1, 3],
        "SAC (agent.discount=0.98)": [2],
    }


def test_a_run_stores_which_settings_followed_its_task(tmp_path):
    short = {"env_steps": 16, "probe_steps": 0, "eval.episodes": 1, "env.episode_env_steps": 16}
    for resumed in ({}, {"resume": True, "model.features": 16}):  # The value that it has.
        rcrl.train("cartpole-swingup", obs="state", run_dir=tmp_path, **short | resumed)
        assert read_config(tmp_path)["by_task"] == ["model.features", "agent.initial_temperature"]
