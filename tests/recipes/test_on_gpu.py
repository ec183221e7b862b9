"""Whole runs on a GPU: they resume there and on the CPU, and their policies load on both."""

import pytest
import torch

import rcrl_modules as rcrl
from commands import call_main, read_csv
from rcrl_modules.storage import load_tensors
from rcrl_modules.training.run_folder import read_config

pytestmark = pytest.mark.cuda
CONTROL, GAME = "task=cartpole-swingup", "task=boxing"
QUICK = ("preset=smoke", "eval.episodes=1", "env.episode_env_steps=100", "probe_steps=0")
QUICK += ("learning_starts=16", "replay.capacity=48", "env.action_repeat=4")
RUNS = {
    "sac": (CONTROL, "aux=rcrl_spr", "aux.pairing=in_batch"),
    "drqv2": (CONTROL, "aux=curl"),
    "ppo": ("task=cartpole-swingup+noise", "aux=z_learning", "num_envs=2", "agent.rollout=48"),
    "rainbow": (GAME, "aux=rcrl", "form=published", "replay.n_step=3"),
    "drq_eps": (GAME, "aux=rcrl", "replay.n_step=3"),
    "spr": (GAME, "aux=none"),
    "simple": (GAME, "aux=none", "agent.round_steps=48"),
}


def train(run_dir, agent, env_steps, device):
    """The last checkpoint's agent."""
    how = (f"device={device}", f"cudagraphs={device == 'cuda'}", f"run_dir={run_dir}")
    budget = f"env_steps={env_steps}", "resume=auto"
    call_main("train", f"agent={agent}", *RUNS[agent], *QUICK, *how, *budget)
    return load_tensors(max(run_dir.glob("checkpoints/*.pt")))["experiment"]["agent"]


@pytest.mark.parametrize("agent", RUNS)
def test_a_captured_run_resumes_on_the_gpu_and_then_on_the_cpu(agent, tmp_path):
    updates, weights, logged = 0, {}, []
    for env_steps, device in ((192, "cuda"), (384, "cuda"), (576, "cpu")):
        state = train(tmp_path, agent, env_steps, device)
        # Adam counts on the device, and so also counts what a graph replays.
        assert max(each["step"] for each in state["optimizer"].values()) == state["updates"]
        assert state["updates"] > updates
        name = next(name for name in state["optimizer"] if name.startswith("network"))
        assert not torch.equal(state["tensors"][name].cpu(), weights.get(name, torch.zeros(0)))
        rows = read_csv(tmp_path / "eval.csv")
        assert rows[: len(logged)] == logged
        updates, weights, logged = state["updates"], {name: state["tensors"][name].cpu()}, rows
    assert read_config(tmp_path)["hardware"]["device"] == torch.cuda.get_device_name()


def test_a_policy_moves_between_cpu_and_gpu(tmp_path):
    call_main("rcrl_sac_dmc", "preset=smoke", "obs=state", "device=cuda", f"run_dir={tmp_path}")
    states = torch.randn(5, 24)
    on_cpu, on_gpu = (rcrl.load_policy(tmp_path, device)(states) for device in ("cpu", "cuda"))
    torch.testing.assert_close(on_cpu, on_gpu, atol=1e-3, rtol=1e-3)


@pytest.mark.usefixtures("rows_drawn_on_the_host")
def test_pretraining_on_a_gpu_has_the_cpus_losses(tmp_path):
    train(tmp_path / "data", "sac", 192, "cuda")
    losses = {}
    for device in ("cpu", "cuda"):
        settings = {"preset": "smoke", "updates": 8, "device": device, "run_dir": tmp_path / device}
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            folder = rcrl.pretrain(tmp_path / "data", "rcrl_spr", **settings)
        rows = read_csv(folder / "metrics.csv")
        losses[device] = [float(row[name]) for row in rows for name in ("loss_rcrl", "loss_spr")]
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=0.02)
