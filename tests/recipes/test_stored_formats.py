"""Runs stored by released versions must go on opening whole. The samples are never regenerated."""

import shutil
from pathlib import Path

import pytest
import torch
import yaml

from commands import call_main, read_csv
from rcrl_modules import load_policy
from rcrl_modules.storage import FORMAT_VERSION, load_tensors

STORED = Path(__file__).with_name("stored")
SAMPLES = [(v, r) for v in range(1, FORMAT_VERSION + 1) for r in ("sac_dmc", "rainbow_atari")]


def resume(recipe, run_dir, *overrides):
    command = (run_dir / "command.txt").read_text().split()
    call_main(f"rcrl_{recipe}", *command, f"run_dir={run_dir}", "resume=true", *overrides)


def embedding_of_a_fixed_image(policy):
    shape = torch.Size(policy.network.observation_shape)
    image = (torch.arange(shape.numel()) % 251).byte().view(1, *shape)
    return policy.network.embed(image, policy(image))[0]


@pytest.mark.parametrize(("version", "recipe"), SAMPLES)
def test_a_stored_policy_computes_what_it_did(version, recipe):
    run_dir = STORED / str(version) / recipe
    expected = [float(line) for line in (run_dir / "embedding.txt").read_text().split()]
    found = embedding_of_a_fixed_image(load_policy(run_dir))
    assert found.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("version", "recipe"), SAMPLES)
def test_a_stored_run_resumes(version, recipe, tmp_path, capsys):
    run_dir = Path(shutil.copytree(STORED / str(version) / recipe, tmp_path / "run"))
    before = {name: read_csv(run_dir / name) for name in ("eval.csv", "metrics.csv")}
    (checkpoint,) = run_dir.glob("checkpoints/*.pt")
    resume(recipe, run_dir, "env_steps=80")
    assert f"resumed at {int(checkpoint.stem)} " in capsys.readouterr().out
    for name, rows in before.items():
        assert read_csv(run_dir / name)[: len(rows)] == rows
        assert read_csv(run_dir / name)[-1]["env_steps"] == "80"
    old, new = (load_tensors(path)["experiment"] for path in sorted(run_dir.glob("checkpoints/*")))
    frames = old["replay"]["frames"]["frames"]
    assert torch.equal(new["replay"]["frames"]["frames"][: len(frames)], frames)
    assert new["learner"]["optimizer"][0]["step"] > old["learner"]["optimizer"][0]["step"] > 0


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
    assert config["replay"]["n_step"] == 1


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
