import errno
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import filelock
import psutil
import pytest
import torch

from commands import ENVIRONMENT, call_main, read_csv
from rcrl_modules.envs.dmc import DMCSimulator
from rcrl_modules.objectives.rcrl import RCRLLoss
from rcrl_modules.storage import load_tensors
from rcrl_modules.training import lock
from rcrl_modules.training.run_folder import read_config
from rcrl_recipes.compose import compose_experiment
from rcrl_recipes.signals import HANG_UP

KILLS = int(os.environ.get("RCRL_KILLS", "4"))
# The replay wraps, episodes end between checkpoints, and every generator is in use.
SHARED = ("preset=smoke", "device=cpu", "aux=rcrl_curl", "replay.capacity=50", "eval.episodes=1")
SHARED += ("agent.batch_size=8", "learning_starts=25", "env.episode_env_steps=140", "log_every=24")
RUNS = {
    "rcrl_sac_dmc": (*SHARED, "task=reacher-hard", "replay.n_step=3", "aux.gradient_ratio=0.3"),
    "rcrl_rainbow_atari": (*SHARED, "task=breakout", "aux.pairing=in_batch", "model.hidden=16"),
}
QUICK = ("preset=smoke", "device=cpu", "task=cartpole-swingup", "obs=state", "aux=rcrl")
QUICK += ("learning_starts=10", "env_steps=400", "eval.every=200", "checkpoint_every=80")
QUICK += ("probe_steps=0",)  # Its play would count among the simulator's steps.


def train(run_dir, *overrides):
    call_main("rcrl_sac_dmc", *QUICK, f"run_dir={run_dir}", *overrides)


def checkpoints(run_dir):
    return sorted((run_dir / "checkpoints").iterdir())


def files(run_dir):
    return {path: path.read_bytes() for path in run_dir.rglob("[!.]*") if path.is_file()}


def assert_same_run(first, second):
    assert (first / "eval.csv").read_text() == (second / "eval.csv").read_text()
    metrics, weights = [], []
    for run_dir in (first, second):
        metrics.append(
            [row | {"env_steps_per_second": 0} for row in read_csv(run_dir / "metrics.csv")]
        )
        agent = load_tensors(sorted(run_dir.glob("checkpoints/*.pt"))[-1])["experiment"]["agent"]
        policy = load_tensors(run_dir / "policy.pt")["weights"]
        weights.append([agent["tensors"], agent["optimizer"], policy])
    assert metrics[0] == metrics[1]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("unbroken")
    train(run_dir)
    return run_dir


@pytest.mark.parametrize("recipe", RUNS)
def test_kill_9_at_any_moment_changes_nothing(recipe, tmp_path):
    schedule = (f"env_steps={160 + 70 * KILLS}", "checkpoint_every=52", "eval.every=200")
    killer = [sys.executable, Path(__file__).with_name("killer.py"), recipe, str(KILLS), tmp_path]
    result = subprocess.run(
        [*killer, *RUNS[recipe], *schedule], capture_output=True, text=True, env=ENVIRONMENT
    )
    assert result.returncode == 0, result.stderr
    print(result.stdout.splitlines()[-1])
    assert int(result.stdout.splitlines()[-1].split()[2]) > 0  # Kills during a write.
    assert "resumed at" in result.stdout
    assert_same_run(tmp_path / "unbroken", tmp_path / "killed")
    assert [path.suffix for path in checkpoints(tmp_path / "killed")] == [".pt", ".pt"]
    assert not list((tmp_path / "killed").rglob(".unfinished*"))


# The 73rd simulator step is in training, and the 190th is in the last evaluation.
@pytest.mark.parametrize(
    ("number", "at_step"), [(signal.SIGINT, 73), (signal.SIGTERM, 190), *((s, 73) for s in HANG_UP)]
)
def test_a_signal_leaves_a_checkpoint_that_resumes_exactly(number, at_step, unbroken, tmp_path):
    calls, step = iter(range(1, 1000)), DMCSimulator.step

    def interrupted(simulator, action):
        if next(calls) == at_step:
            signal.raise_signal(number)
        return step(simulator, action)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DMCSimulator, "step", interrupted)
        with pytest.raises(SystemExit) as exit_:
            train(tmp_path)
    assert exit_.value.code == 128 + number
    assert checkpoints(tmp_path)[-1].name == ("000000184.pt" if at_step == 73 else "000000400.pt")
    train(tmp_path, "resume=true")
    assert_same_run(unbroken, tmp_path)


def truncate(data):
    return data[: len(data) // 2]


def flip_a_bit(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


@pytest.mark.parametrize("damage", [truncate, flip_a_bit])
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(
    damage, unbroken, tmp_path, capsys
):
    train(tmp_path, "env_steps=200")
    newest = checkpoints(tmp_path)[-1]
    newest.write_bytes(damage(newest.read_bytes()))
    train(tmp_path, "resume=true")
    said = capsys.readouterr()
    assert f"{newest} is damaged" in said.err
    assert "resumed at 160" in said.out
    assert_same_run(unbroken, tmp_path)


def test_with_every_checkpoint_damaged_nothing_is_thrown_away(tmp_path):
    train(tmp_path, "env_steps=200")
    for path in checkpoints(tmp_path):
        path.write_bytes(b"")
    before = files(tmp_path)
    with pytest.raises(SystemExit, match=r"every checkpoint in .* is damaged"):
        train(tmp_path, "resume=true")
    assert files(tmp_path) == before


def test_a_run_that_lost_its_checkpoints_starts_again_and_keeps_its_results(unbroken, tmp_path):
    shutil.copytree(
        unbroken,
        tmp_path,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("checkpoints", "finished"),
    )
    train(tmp_path, "resume=true")
    assert_same_run(unbroken, tmp_path)
    (kept,) = tmp_path.glob("before-restart-*")
    assert (kept / "metrics.csv").read_text() == (unbroken / "metrics.csv").read_text()


def test_a_full_disk_leaves_the_last_good_checkpoint(unbroken, tmp_path):
    train(tmp_path, "env_steps=160", "checkpoint_every=80")
    before, limits = checkpoints(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (before[-1].stat().st_size // 2, limits[1]))
    try:
        with pytest.raises(SystemExit, match=r"cannot write .*000000240\.pt.*File too large"):
            train(tmp_path, "resume=true")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert checkpoints(tmp_path) == before
    train(tmp_path, "resume=true")
    assert read_csv(tmp_path / "eval.csv")[-2:] == read_csv(unbroken / "eval.csv")[-2:]


def test_a_non_finite_loss_is_named_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    calls, forward = iter(range(1000)), RCRLLoss.forward

    def spoilt(loss, batch):
        return forward(loss, batch) * (torch.nan if next(calls) == 19 else 1.0)

    monkeypatch.setattr(RCRLLoss, "forward", spoilt)
    with pytest.raises(SystemExit, match="diverged: loss_rcrl is nan"):
        train(tmp_path)  # The 20th update comes just before the checkpoint at 240.
    assert checkpoints(tmp_path)[-1].name == "000000160.pt"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("", "already exists"),
        ("resume=true seed=1 agent.lr=0.5", "seed was 0 and is now 1; agent.lr was 0.001 and is"),
        ("resume=true env_steps=80", "env_steps was 400 and is now 80"),
    ],
)
def test_a_stored_run_is_never_overwritten_or_changed(overrides, message, unbroken):
    before = files(unbroken)
    with pytest.raises(SystemExit, match=message):
        train(unbroken, *overrides.split())
    assert files(unbroken) == before


def test_two_processes_cannot_share_a_folder(unbroken):
    before = files(unbroken)
    with filelock.FileLock(unbroken / ".lock"), pytest.raises(SystemExit, match="another process"):
        train(unbroken, "resume=true")
    assert files(unbroken) == before


def test_a_finished_run_without_checkpoints_is_left_as_it_is(tmp_path, capsys):
    train(tmp_path, "env_steps=80", "keep_checkpoints=false", "resume=auto")
    assert checkpoints(tmp_path) == []
    before = files(tmp_path)
    train(tmp_path, "env_steps=80", "keep_checkpoints=false", "resume=true")
    assert "already finished" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="has kept no checkpoint"):
        train(tmp_path, "keep_checkpoints=false", "resume=true")
    assert files(tmp_path) == before


def test_a_resume_may_change_whatever_is_not_the_method_and_records_it(unbroken, tmp_path):
    train(tmp_path, "env_steps=200")
    moved = ("threads=1", "device=CPU", "checkpoint_every=120", "keep_checkpoints=false")
    train(tmp_path, "resume=true", *moved)
    assert (tmp_path / "eval.csv").read_text() == (unbroken / "eval.csv").read_text()
    config = read_config(tmp_path)
    assert (config["threads"], config["checkpoint_every"], checkpoints(tmp_path)) == (1, 120, [])
    assert config["resumed_with"][-1]["settings_before"] == {
        "threads": None,
        "device": "cpu",
        "checkpoint_every": 80,
        "keep_checkpoints": True,
    }


def test_a_loaded_run_lets_go_of_its_checkpoints_file(unbroken, tmp_path):
    path = Path(shutil.copy(checkpoints(unbroken)[-1], tmp_path))
    experiment, state = compose_experiment("sac_dmc", *QUICK), load_tensors(path)

    def is_mapped():
        return str(path) in {region.path for region in psutil.Process().memory_maps()}

    experiment.load_state_dict(state["experiment"])
    assert is_mapped()
    del state
    assert not is_mapped()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace("env_steps: 400", "env_steps: 4e2"), None),
        (lambda text: text.replace("env_steps: 400", "env_steps: lots"), "Value 'lots' is not"),
        (lambda text: text.replace("format_version: 2", "format_version: two"), "is damaged"),
        *((lambda text, n=n: text[: len(text) * n // 9], "is damaged") for n in range(9)),
    ],
)
def test_an_edited_or_truncated_config_works_or_is_named(edit, message, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path, dirs_exist_ok=True)
    (tmp_path / "config.yaml").write_text(edit((unbroken / "config.yaml").read_text()))
    if message is None:
        train(tmp_path, "resume=true")
        assert read_config(tmp_path)["env_steps"] == 400
        return
    before = files(tmp_path)
    with pytest.raises(SystemExit, match=f"config.yaml.*{message}"):
        train(tmp_path, "resume=true")
    assert files(tmp_path) == before


def test_without_flock_a_live_holder_keeps_a_folder_and_a_dead_one_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr("fcntl.flock", mock.Mock(side_effect=OSError(errno.ENOSYS, "no flock")))
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.0)
    with lock.hold(tmp_path):
        left_behind = (tmp_path / ".lease").read_text().replace(os.uname().nodename, "elsewhere")
        with pytest.raises(ValueError, match="another process is running"), lock.hold(tmp_path):
            pass
    (tmp_path / ".lease").write_text(left_behind)
    with lock.hold(tmp_path) as check:
        check()
        (tmp_path / ".lease").unlink()
        (tmp_path / ".lease").write_text(left_behind)
        with pytest.raises(ValueError, match="another process took"):
            [(time.sleep(0.05), check()) for _ in range(200)]
