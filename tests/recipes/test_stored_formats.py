"""Runs stored by released versions must go on opening whole. The samples are never regenerated."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml

from commands import call_main, read_csv
from rcrl_modules import load_policy
from rcrl_modules.agents.base import Clock
from rcrl_modules.compat import DROPPED, earlier_defaults, tensor_name, upgrade_checkpoint
from rcrl_modules.settings import dotted
from rcrl_modules.storage import FORMAT_VERSION, load_tensors
from rcrl_modules.training.run_folder import read_config
from rcrl_recipes.compose import compose_experiment, compose_plan

STORED = Path(__file__).with_name("stored")
SAMPLES = [path.relative_to(STORED).as_posix() for path in sorted(STORED.glob("*/*"))]


def recipe_of(sample):
    name = Path(sample).name
    return next((r for r in ("sac_dmc", "rainbow_atari") if name.startswith(r)), "train")


def resume(recipe, run_dir, *overrides):
    command = (run_dir / "command.txt").read_text().split()
    script = recipe if recipe == "train" else f"rcrl_{recipe}"
    call_main(script, *command, f"run_dir={run_dir}", "resume=true", *overrides)


def checkpoint(path, run_dir):
    return upgrade_checkpoint(load_tensors(path), read_config(run_dir)["replay"]["n_step"])


def test_every_format_has_samples():
    assert {int(sample.split("/")[0]) for sample in SAMPLES} == {*range(1, FORMAT_VERSION + 1)}


@pytest.mark.parametrize("sample", [s for s in SAMPLES if (STORED / s / "embedding.txt").exists()])
def test_a_stored_policy_computes_what_it_did(sample):
    expected = [float(line) for line in (STORED / sample / "embedding.txt").read_text().split()]
    policy = load_policy(STORED / sample)
    blank = policy.network.spaces.spec.zero((1,))
    observation = (torch.arange(blank.numel()) % 251).to(blank).view_as(blank)
    found = policy.network.embed(observation, policy(observation))[0]
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.startswith("1/")])
def test_version_1_updates_to_the_weights_that_its_own_code_gave(sample):
    run_dir, recipe = STORED / sample, recipe_of(sample)
    old = earlier_defaults("dmc", read_config(run_dir)["preset"], read_config(run_dir))
    command = [
        *(run_dir / "command.txt").read_text().split(),
        *(f"{k}={json.dumps(v)}" for k, v in old.items()),
    ]
    experiment, is_sac = compose_experiment(recipe, *command), recipe == "sac_dmc"
    (path,) = run_dir.glob("checkpoints/*.pt")
    experiment.load_state_dict(checkpoint(path, run_dir)["experiment"])
    agent, recorded = experiment.agent, torch.load(run_dir / "updated.pt")
    agent.learn(experiment.replay, Clock(0, False, agent.updates + 1 + is_sac, total_updates=1))

    def thinned(tensors):
        return {k: v.flatten()[:: v.numel() // 64 | 1] for k, v in tensors.items()}

    state = agent.state_dict()
    moments = {name: each["exp_avg"] for name, each in state["optimizer"].items()}
    for kind, found in (("tensors", thinned(state["tensors"])), ("exp_avg", thinned(moments))):
        expected = {
            tensor_name(k, is_sac): v for k, v in recorded[kind].items() if not k.endswith(DROPPED)
        }
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            # A weight moves by about its learning rate, of 6e-5 or more. Moments have any scale.
            room = 5e-6 if kind == "tensors" else 1e-3 * value.abs().max().item()
            torch.testing.assert_close(found[name], value, rtol=0, atol=room, msg=name)


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_stored_run_resumes(sample, tmp_path, capsys):
    run_dir = Path(shutil.copytree(STORED / sample, tmp_path / "run"))
    before = {name: read_csv(run_dir / name) for name in ("eval.csv", "metrics.csv")}
    (path,) = run_dir.glob("checkpoints/*.pt")
    resume(recipe_of(sample), run_dir, "env_steps=80")
    assert f"resumed at {int(path.stem)} " in capsys.readouterr().out
    for name, rows in before.items():
        now = read_csv(run_dir / name)[: len(rows)]  # It may have further columns.
        assert [{column: row[column] for column in rows[0]} for row in now] == rows
        assert read_csv(run_dir / name)[-1]["env_steps"] == "80"
    old, new = (checkpoint(p, run_dir)["experiment"] for p in sorted(run_dir.glob("checkpoints/*")))
    # PPO's replay holds one rollout, so its frames have all been replaced.
    for name, frames in old["replay"]["frames"]["frames"].items() if "ppo" not in sample else ():
        used = min(old["replay"]["frames"]["counts"])
        assert torch.equal(new["replay"]["frames"]["frames"][name][:used], frames[:used])
    for name, moments in old["agent"]["optimizer"].items():
        assert new["agent"]["optimizer"][name]["step"] > moments["step"] > 0


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.startswith("1/") and "preset" not in s])
def test_version_1s_settings_are_todays_but_for_the_threshold(sample):
    command = (STORED / sample / "command.txt").read_text().split()
    now = dotted(compose_plan(recipe_of(sample), *command).stored)
    stored = {
        k: v for k, v in dotted(read_config(STORED / sample)).items() if k in now or "aux" in k
    }
    assert stored == now | {"aux.threshold": None, "probe_steps": 0, "run_dir": Path(sample).name}


def test_a_run_from_before_the_cpu_preset_was_tuned_keeps_its_settings(tmp_path, capsys):
    run_dir = Path(shutil.copytree(STORED / "1" / "sac_dmc_cpu_preset", tmp_path / "run"))
    for changed in ("agent.discount=0.98", "env.antialias=true", "aux.shuffle_labels=true"):
        with pytest.raises(SystemExit, match=f"changed settings: {changed.split('=')[0]} was"):
            resume("sac_dmc", run_dir, changed)
    for env_steps in (80, 120):  # The second time it reads what this release wrote.
        resume("sac_dmc", run_dir, f"env_steps={env_steps}")
        assert f"resumed at {env_steps - 40} " in capsys.readouterr().out
    config = yaml.safe_load((run_dir / "config.yaml").read_text())
    assert (config["agent"]["discount"], config["model"]["conv_channels"]) == (0.99, 32)
    assert (config["replay"]["n_step"], config["segment_threshold"]) == (1, 8)


def test_a_run_from_before_the_cpu_preset_had_strengths_keeps_its_distractor(tmp_path):
    run_dir = Path(shutil.copytree(STORED / "2" / "sac_dmc_cpu_preset_camera", tmp_path / "run"))
    with pytest.raises(SystemExit, match="changed settings: distractor_strength was"):
        resume("sac_dmc", run_dir, "distractor_strength=0.5")
    resume("sac_dmc", run_dir, "env_steps=80")
    assert load_tensors(run_dir / "policy.pt")["simulator"]["distractor"] == ["camera", None]


@pytest.mark.parametrize("changed", ["form=published", "aux.rcrl.pairing=triplet"])
def test_an_earlier_default_yields_to_a_setting_in_any_spelling(changed, tmp_path):
    run_dir = Path(shutil.copytree(STORED / "1" / "sac_dmc_cpu_preset", tmp_path / "run"))
    with pytest.raises(SystemExit, match=r"changed settings: .*aux\.pairing was"):
        resume("sac_dmc", run_dir, changed)


@pytest.mark.parametrize("name", ["config.yaml", "checkpoints/*.pt", "policy.pt"])
def test_a_newer_format_is_refused(name, tmp_path):
    run_dir = Path(shutil.copytree(STORED / "1" / "sac_dmc", tmp_path / "run"))
    (path,) = run_dir.glob(name)
    newer = {"format_version": FORMAT_VERSION + 1}
    if name == "config.yaml":
        path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | newer))
    else:
        torch.save(torch.load(path) | newer, path)
    with pytest.raises(SystemExit, match=f"{path.name} has format version .* Upgrade"):
        call_main("evaluate", run_dir) if name == "policy.pt" else resume("sac_dmc", run_dir)
