"""Machines unlike this one, through stubs."""

import sys
from unittest import mock

import psutil
import pytest
import torch

from rcrl_modules import machine
from rcrl_modules.envs import dmc
from rcrl_modules.training import run_folder
from rcrl_recipes.compose import compose_plan

CPU = torch.device("cpu")


def test_auto_passes_over_a_gpu_that_cannot_be_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    for is_usable, device in ((False, "cpu"), (True, "cuda")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda is_usable=is_usable: is_usable)
        assert machine.find_device("auto").type == device


def test_a_checkout_runs_where_git_is_not_installed(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run_folder._provenance(CPU)["commit"] is None


def test_the_caller_gets_its_threads_back():
    with machine.running_on(CPU, 2, seed=0):
        assert torch.get_num_threads() == 2
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize(
    ("line", "limited", "unlimited"),
    [
        ("0::/job/step", "job/memory.max", "job/step/memory.max"),
        ("4:memory:/not/mounted", "memory/memory.limit_in_bytes", "memory.max"),
    ],
)
def test_the_memory_check_knows_a_jobs_limit(line, limited, unlimited, tmp_path, monkeypatch):
    limit = psutil.Process().memory_info().rss + 10**9
    for name, text in (("own", f"3:cpu:/a\n{line}"), (limited, limit), (unlimited, "max")):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    machine.check_memory(10**8, 1, CPU)
    with pytest.raises(ValueError, match=r"1\.0 GB is free within this job's limit"):
        machine.check_memory(12 * 10**8, 1, CPU)


@pytest.mark.parametrize(("visible", "gpu", "egl"), [("", 2, "2"), ("5,3", 1, "3"), ("", 0, None)])
def test_dm_control_is_imported_for_the_runs_own_gpu(visible, gpu, egl, monkeypatch):
    dmc._import_suite()
    asked = []
    monkeypatch.setattr(dmc, "import_module", lambda _: asked.append(dmc.os.getenv(dmc.EGL_DEVICE)))
    monkeypatch.setattr(torch, "cuda", mock.Mock(current_device=lambda: gpu))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.delitem(sys.modules, "dm_control.suite")
    dmc._import_suite()
    assert asked == [egl] * bool(egl)
    assert dmc.EGL_DEVICE not in dmc.os.environ


@pytest.mark.parametrize("name", ["2026_01_02", "007", "1.50", "1e3", "true"])
def test_a_folders_name_stays_as_typed(name):
    assert str(compose_plan("sac_dmc", f"run_dir={name}").folder()) == name
    assert compose_plan("sac_dmc", f"output_root={name}").folder().parts[0] == name
