import os
import signal
import subprocess
import sys
import threading
import time
from itertools import product
from unittest import mock

import hydra
import psutil
import pytest
import torch
import yaml
from hydra.errors import MissingConfigException
from hydra.plugins.sweeper import Sweeper
from joblib.externals.loky.process_executor import TerminatedWorkerError
from submitit.core.utils import FailedJobError, UncompletedJobError

from commands import ENVIRONMENT, ROOT, call_main, command
from rcrl_recipes import launch, slurm, threads
from rcrl_recipes.compose import compose_plan
from rcrl_recipes.config import prepare
from rcrl_recipes.folders import read_overrides
from rcrl_recipes.signals import stop_when

TINY = (
    *("task=cartpole-balance", "preset=smoke", "obs=state", "env_steps=320"),
    *("learning_starts=10", "env.episode_env_steps=80", "eval.every=160", "eval.episodes=1"),
)
FOLDERS = "runs/cartpole-balance/state-none-smoke/*"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def trained(monkeypatch):
    """Replaces training by a record of each run's folder and threads. Seed 13 meets a bug."""
    runs = []

    def train(run_dir, seed=0, threads=None, **_):
        if seed == 13:
            raise ZeroDivisionError("a bug")
        runs.append((str(run_dir), threads or torch.get_num_threads()))
        return mock.Mock(trained=True)

    monkeypatch.setattr(launch, "train", train)
    return runs


def compose_settings(*arguments):
    return compose_plan(*arguments).settings


def sweep(*overrides):
    call_main("rcrl_sac_dmc", "-m", *overrides)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def named_sweep(recipe, name):
    with hydra.initialize_config_dir(str(ROOT / "recipes" / "configs"), version_base="1.3"):
        config = hydra.compose(recipe, prepare(recipe, [f"sweep={name}"]), return_hydra_config=True)
    assert config.keep_checkpoints is False
    return read_overrides(f"{key}={values}" for key, values in config.hydra.sweeper.params.items())


def test_atari100k_is_26_games_by_7_methods_by_5_seeds():
    from rcrl_modules.envs.atari import find_game

    axes = named_sweep("rainbow_atari", "atari100k")
    assert len({find_game(game) for game in axes["task"]}) == len(axes["task"]) == 26
    assert axes["seed"] == ["0", "1", "2", "3", "4"]
    runs = {name: compose_settings("rainbow_atari", f"method={name}") for name in axes["method"]}
    assert {name: (run.network, run.aux.name) for name, run in runs.items()} == {
        "rainbow": ("rainbow", "none"),
        "erainbow": ("erainbow", "none"),
        "erainbow_sa": ("erainbow_sa", "none"),
        "curl": ("erainbow", "curl"),
        "rcrl": ("erainbow_sa", "rcrl"),
        "rcrl_curl": ("erainbow_sa", "rcrl_curl"),
        "simple": (None, "none"),
    }
    assert runs["simple"] == compose_settings("rainbow_atari", "agent=simple", "aux=none")
    assert runs["curl"] == compose_settings("rainbow_atari", "network=erainbow", "aux=curl")


def test_control_is_6_tasks_by_4_methods_by_5_seeds():
    from rcrl_modules.envs.dmc import find_dmc_task

    axes = named_sweep("sac_dmc", "control")
    assert len({find_dmc_task(task) for task in axes["task"]}) == len(axes["task"]) == 6
    assert len(axes["seed"]) == 5
    runs = {name: compose_settings("sac_dmc", f"method={name}") for name in axes["method"]}
    assert {name: (run.obs, run.aux.name) for name, run in runs.items()} == {
        "pixel_sac": ("pixels", "none"),
        "curl": ("pixels", "curl"),
        "rcrl": ("pixels", "rcrl"),
        "state_sac": ("state", "none"),
    }


def test_the_command_line_narrows_a_named_sweep(trained, tmp_path):
    call_main("rcrl_rainbow_atari", "sweep=atari100k", "task=pong", "method=curl,rcrl", "seed=3,4")
    assert [path for path, _ in trained] == [
        f"runs/pong/{variant}-paper/seed{seed}"
        for seed, variant in product((3, 4), ("erainbow-curl", "erainbow_sa-rcrl"))
    ]
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]


def test_a_job_and_its_single_command_share_a_folder(trained):
    spelt = ("model.conv_strides=[2, 2]", "env.fast_render=true", "hydra.verbose=false")
    sweep("method=state_sac", "agent.lr=1e-3,3e-4", *spelt)
    call_main("rcrl_sac_dmc", *spelt[::-1], "agent.lr=3e-4", "obs=state", "aux=none")
    first, second, single = (path for path, _ in trained)
    others = "agent.lr=0.0003,env.fast_render=True,model.conv_strides=[2,2]"
    assert first != second == single == f"runs/walker-walk/state-none-paper/{others}/seed0"


def test_a_method_that_picks_an_agent_has_that_agents_folder(trained):
    call_main("rcrl_rainbow_atari", "task=pong", "method=simple")
    call_main("rcrl_rainbow_atari", "task=pong", "agent=simple", "aux=none")
    assert [path for path, _ in trained] == ["runs/pong/none-paper/agent=simple/seed0"] * 2


def test_a_run_dir_pattern_may_tell_the_runs_apart(trained):
    sweep("keep_checkpoints=true,false", "run_dir='keep-${keep_checkpoints}'")
    assert [path for path, _ in trained] == ["keep-True", "keep-False"]


def test_many_overrides_still_give_distinct_legal_names():
    plan, many = compose_plan("sac_dmc"), {f"setting{n}": "1" for n in range(40)}
    paths = [plan.folder(many | {"z": value}) for value in "12"]
    assert paths[0] != paths[1]
    paths[0].mkdir(parents=True)


def test_failed_runs_leave_the_rest_running(trained, capsys):
    with pytest.raises(SystemExit, match=r"^1$"):
        sweep("task=walker-wlak,walker-walk", "seed=13,0")
    assert trained == [("runs/walker-walk/pixels-rcrl-paper/seed0", 1)]
    out, err = capsys.readouterr()
    assert "Sweep of 4 runs: 3 failed, 1 finished." in out
    assert "Error in #1 task=walker-wlak seed=0: " in err
    assert "Error in #2 task=walker-walk seed=13: ZeroDivisionError: a bug" in err
    assert [line[:4] for line in err.splitlines() if "Traceback" in line] == ["[#2]"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("seed=0,1,2 run_dir=here", "run_dir names one folder, and this sweep has 3 runs"),
        ("compile=true,false", "differ only in compile"),
        ("seed=1,1", "seed has a repeated value"),
        ("seed=range(0)", "seed has no values"),
        ("agent.lr=interval(0,1)", "cannot sweep"),
        ("sweep=control aux=rcrl", "method sets aux"),
        ("hydra/launcher=joblib hydra.launcher.n_jobs=0", "n_jobs must be"),
        ("hydra/launcher=submitit_slurm", "srun is not on this machine"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_writes(overrides, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SystemExit, match=message):
        sweep(*overrides.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (MissingConfigException("Could not find 'aux/nope'"), "Could not find 'aux/nope'"),
        (TerminatedWorkerError(), "a job's process was killed"),
        (FailedJobError("invalid partition"), "Slurm could not start the sweep: invalid partition"),
        (UncompletedJobError(), "a job was cancelled or killed"),
    ],
)
def test_a_launchers_error_is_one_line(error, message, capsys, monkeypatch):
    monkeypatch.delenv("HYDRA_FULL_ERROR", raising=False)
    hook, handler = sys.excepthook, signal.getsignal(signal.SIGINT)
    monkeypatch.setattr(Sweeper, "validate_batch_is_legal", mock.Mock(side_effect=error))
    with pytest.raises(type(error)):
        sweep()
    sys.excepthook(type(error), error, None)  # As the interpreter does on its way out.
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: {message}")
    assert (sys.excepthook, signal.getsignal(signal.SIGINT)) == (hook, handler)


@pytest.mark.parametrize(
    ("cores", "allocated", "at_once", "expected"),
    [(16, None, 1, 16), (16, None, 3, 5), (2, None, 4, 1), (16, 4, 1, 4), (16, 4, 2, 2)],
)
def test_threads_are_divided(cores, allocated, at_once, expected, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: cores)
    if allocated:
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(allocated))
    assert threads.share_of_threads(at_once) == expected


def test_a_job_takes_its_share_unless_threads_is_set(trained, monkeypatch):
    monkeypatch.setattr(threads, "usable_threads", lambda: 6)
    sweep("hydra/launcher=joblib", "hydra.launcher.n_jobs=1")
    sweep("threads=2")
    assert [count for _, count in trained] == [6, 2]


def test_only_this_sweeps_pending_jobs_are_cancelled(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(subprocess, "run", lambda arguments, **_: calls.append(arguments))
    slurm.cancel_pending(tmp_path)
    assert not calls
    for name in ("41", "41_0", "41_1"):
        (tmp_path / name).mkdir()
    slurm.cancel_pending(tmp_path)
    assert calls == [["scancel", "--quiet", "--state=PENDING", "41"]]


def test_a_repeated_sigterm_is_one_request_but_a_second_ctrl_c_aborts():
    with stop_when() as stop:
        assert stop() is None
        signal.raise_signal(signal.SIGTERM), signal.raise_signal(signal.SIGTERM)
        assert stop() == signal.SIGTERM
        signal.raise_signal(signal.SIGINT)
        assert stop() == signal.SIGINT
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_stop_asked_before_the_loop_begins_reaches_it():
    with stop_when(lambda: True) as stop:
        assert stop() == signal.SIGTERM


def test_ctrl_c_checkpoints_joblibs_jobs_and_ends_the_sweep(tmp_path):
    endless = (*TINY, "env_steps=1000000", "checkpoint_every=1000000", "seed=0,1,2")
    process = subprocess.Popen(
        command("rcrl_sac_dmc", "-m", "hydra/launcher=joblib", *endless),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=ENVIRONMENT | {"OMP_NUM_THREADS": "2"},
        start_new_session=True,
    )
    try:
        training = f"{FOLDERS}/*/eval.csv"
        wait_until(lambda: process.poll() is not None or len(list(tmp_path.glob(training))) == 2)
        assert process.poll() is None, process.stdout.read()
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does: the workers get it too.
        output = process.communicate(timeout=240)[0]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == 130
    assert "Sweep of 3 runs: 2 stopped, 1 not started." in output
    assert "Traceback" not in output
    folders = sorted(tmp_path.glob(f"{FOLDERS}/*"))
    assert [folder.name for folder in folders] == ["seed0", "seed1"]
    for folder in folders:
        assert len(list(folder.glob("checkpoints/*.pt"))) == 1
        assert yaml.safe_load((folder / "config.yaml").read_text())["hardware"]["threads"] == 1


def test_a_requeued_job_ends_as_an_unbroken_run(tmp_path):
    # Only the warning can make a checkpoint before the end.
    run = (*TINY, "env_steps=1200", "eval.every=600", "checkpoint_every=1000000")

    def warn():
        wait_until(lambda: list(tmp_path.glob(f"{FOLDERS}/*/eval.csv")))
        (logs,) = tmp_path.glob("runs/.sweeps/*/logs/[0-9]*")
        (job,) = psutil.Process(int(logs.name)).children()
        job.send_signal(signal.SIGUSR2)

    threading.Thread(target=warn, daemon=True).start()
    sweep("hydra/launcher=submitit_local", *run)
    (log,) = tmp_path.glob("runs/.sweeps/*/logs/*/*.out")
    assert "Requeued job" in log.read_text()
    assert "resumed at" in log.read_text()
    (requeued,) = tmp_path.glob(f"{FOLDERS}/seed0")

    call_main("rcrl_sac_dmc", *run, "run_dir=unbroken")
    assert (requeued / "eval.csv").read_text() == (tmp_path / "unbroken/eval.csv").read_text()


def test_a_second_sweep_skips_finished_runs_and_resumes_the_others(tmp_path, capsys, monkeypatch):
    from rcrl_modules.training.experiment import Experiment

    step = Experiment.step

    def step_then_interrupt(experiment):
        if experiment.env_steps == 80 and list(tmp_path.glob(f"{FOLDERS}/seed1")):
            signal.raise_signal(signal.SIGINT)
        return step(experiment)

    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "step", step_then_interrupt)
        with pytest.raises(SystemExit, match="130"):
            sweep(*TINY, "seed=0,1,2")
    assert "1 finished, 1 stopped, 1 not started." in capsys.readouterr().out

    sweep(*TINY, "seed=0,1")
    out = capsys.readouterr().out
    assert "[#1]   resumed at 88 environment steps" in out
    assert "1 already finished, 1 finished." in out
    assert len(list(tmp_path.glob(f"{FOLDERS}/*/finished"))) == 2
