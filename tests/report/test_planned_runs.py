"""The commands that spend a machine's minutes, on runs that take seconds."""

import pytest

from benchmarks import gpu_speed, run_planned
from benchmarks.record_runs import RESULTS
from commands import read_csv
from rcrl_recipes.compose import compose_plan

TINY = "preset=smoke obs=state aux=none learning_starts=5 eval.episodes=1 probe_steps=0"


def test_what_finishes_is_recorded_and_the_rest_keeps_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(run_planned, "LEAST_SECONDS", 0)
    (tmp_path / "planned.csv").write_text(
        "stage,method,task,seeds,overrides\n"
        f"2,State SAC,cartpole-swingup,100 to 101,{TINY} env_steps=10000000\n"
        f"1,State SAC (short),cartpole-balance,100 to 100,{TINY} env_steps=80\n"
    )
    real = run_planned.subprocess.Popen.wait

    def wait(process, timeout=None):  # The time is up once the long run has begun.
        while timeout and not any(tmp_path.glob("*/*/cartpole-swingup/100/eval.csv")):
            try:
                return real(process, 0.1)
            except run_planned.subprocess.TimeoutExpired:
                continue
        if timeout:
            monkeypatch.setattr(run_planned, "LEAST_SECONDS", 10**6)
        return real(process, timeout and 0)

    monkeypatch.setattr(run_planned.subprocess.Popen, "wait", wait)
    run_planned.spend(5, 1, tmp_path / "runs", tmp_path)
    assert [row["method"] for row in read_csv(tmp_path / "runs.csv")] == ["State SAC (short)"]
    assert [run.seed for run in run_planned.still_to_run(tmp_path)] == [100, 101]
    assert {path.parts[-3] for path in tmp_path.rglob("checkpoints/*.pt")} == {"100"}


def test_each_seed_can_have_its_own_file(tmp_path):
    (tmp_path / "planned.csv").write_text(
        "stage,method,task,seeds,overrides\n1,A,b,100 to 101,pretrained=e/{seed}\n"
    )
    overrides = [run.overrides for run in run_planned.still_to_run(tmp_path)]
    assert overrides == ["pretrained=e/100", "pretrained=e/101"]


def test_every_planned_run_has_valid_settings():
    for row in read_csv(RESULTS / "planned.csv"):
        overrides = row["overrides"].replace("{seed}", "100").split()
        assert compose_plan("train", f"task={row['task']}", *overrides).task.name == row["task"]


@pytest.mark.parametrize("name", gpu_speed.RUNS)
def test_the_gpus_commands_have_valid_settings(name):
    script, *overrides = (
        x for x in gpu_speed.RUNS[name][0] if "range" not in x and "_gpu" not in x
    )
    assert compose_plan(script[5:-3], *overrides, *gpu_speed.COMMON).settings.cudagraphs


def test_a_speed_leaves_out_the_warm_up_and_is_the_slowest_runs(tmp_path):
    for name, speeds in {
        "a": (9000, 5, 2000, 1000, 3000),
        "b": (9000, 5, 4000),
        "c": (9000,),
    }.items():
        (tmp_path / name).mkdir()
        rows = "".join(f"{updates},{speed}\n" for updates, speed in enumerate(speeds))
        (tmp_path / name / "metrics.csv").write_text(f"updates,env_steps_per_second\n{rows}")
    assert gpu_speed.describe("Atari", gpu_speed.learning_speeds(tmp_path)) == {
        "runs_measured": 2,
        "env_steps_per_second": 2000,
        "minutes_for_atari_100k": 3.3,
    }
