"""Many runs on each GPU, with a stand-in for the cards and for NVIDIA's control program."""

import os
import subprocess
import sys
from importlib import import_module

import joblib
import pytest
import torch

from commands import call_main
from rcrl_recipes import gpus, launch


@pytest.fixture
def two_cards(tmp_path, monkeypatch):
    """Returns the file in which the control program notes its calls."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(gpus, "USUAL_PIPES", tmp_path / "none")
    (control := tmp_path / gpus.CONTROL).write_text(
        '#!/bin/sh\n[ "$1" ] || read said\necho "$1$said:$CUDA_VISIBLE_DEVICES" >> calls\n'
    )
    control.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    monkeypatch.delenv(gpus.PIPES, raising=False)
    yield tmp_path / "calls"
    torch.set_num_threads(1)


def test_one_setting_makes_a_sweep_under_mps(two_cards, monkeypatch):
    asked, runs = [], []

    def in_this_process(**options):
        asked.append(options["n_jobs"])
        return joblib.Parallel()

    def train(run_dir, device, **_):
        runs.append((str(run_dir), device, gpus.PIPES in os.environ, two_cards.read_text()))
        return type("Run", (), {"trained": True})

    launcher = import_module("hydra_plugins.hydra_joblib_launcher._core")
    monkeypatch.setattr(launcher, "Parallel", in_this_process)
    monkeypatch.setattr(launch, "train", train)
    call_main("train", "task=gym:CartPole-v1", "seed=0,1", "runs_per_gpu=7")
    assert asked == [14]
    folder = "runs/gym_CartPole-v1/erainbow_sa-rcrl-cpu"
    assert runs == [(f"{folder}/seed{seed}", "cuda:0", True, "-d:\n") for seed in (0, 1)]
    assert two_cards.read_text() == "-d:\nquit:3,5\n"
    assert gpus.PIPES not in os.environ


def test_a_daemon_that_was_there_is_left_alone(two_cards, monkeypatch):
    monkeypatch.setenv(gpus.PIPES, str(two_cards.parent))
    two_cards.with_name("control").touch()
    with gpus.shared_gpus():
        assert not two_cards.exists()


def test_workers_take_the_cards_in_turn_and_a_dead_ones_place_is_free(tmp_path):
    def new_worker():
        held = gpus._own_place.__wrapped__(tmp_path)
        workers.append(held[1])
        return held[0]

    workers = []
    assert [new_worker() for _ in range(3)] == [0, 1, 2]
    workers[1].lock.release()
    assert [gpus.own_gpu(tmp_path, 2) for _ in range(2)] == ["cuda:1"] * 2
    assert new_worker() == 3


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("runs_per_gpu=0", "runs_per_gpu must be"),
        ("runs_per_gpu=2 device=cpu", "chooses the device"),
        ("runs_per_gpu=2 hydra/launcher=basic", "through hydra/launcher=joblib"),
    ],
)
def test_what_cannot_work_is_refused(override, message, two_cards):
    with pytest.raises(SystemExit, match=message):
        call_main("train", "task=gym:CartPole-v1", *override.split())
    assert not two_cards.exists()


def test_the_reports_help_loads_no_torch():
    code = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules))\n"
    code += "from rcrl_recipes.commands import report; report()"
    out = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    assert "--env-steps" in out.stdout
    assert out.stdout.endswith("False\n")
