"""`train` on a user's own task: resuming, evaluating, and sharing a process."""

import itertools
import random
import signal
import subprocess
import sys
from functools import partial, partialmethod

import av
import numpy as np
import pytest
import torch
import yaml
from tqdm import tqdm

import own
import rcrl_modules as rcrl
from commands import ENVIRONMENT, ROOT, call_main, read_csv
from own import CHOICE, TINY, GlobalNoise, Noise, Normed, Shrink, Unrepeatable, make_dict
from rcrl_modules.analysis.representation_plots import episode_figure
from rcrl_modules.settings import dotted
from rcrl_modules.training.experiment import Experiment
from rcrl_modules.training.plan import make_plan

OVERRIDES = [f"{key}={value}" for key, value in dotted(TINY).items()]


def results(run):
    metrics = [row | {"env_steps_per_second": 0} for row in read_csv(run.run_dir / "metrics.csv")]
    weights = {name: value.tolist() for name, value in run.policy.state_dict().items()}
    return read_csv(run.run_dir / "eval.csv"), metrics, weights


def stop_after(calls):
    count = itertools.count()
    return lambda: signal.SIGTERM if next(count) >= calls else None


@pytest.mark.parametrize("calls", [7, 11])  # In the warm-up, and after it. Evaluation makes 5.
@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (make_dict, {"aux": ["rcrl", "curl", Shrink()], "augment": "shift", "env.frame_stack": 2}),
        (partial(GlobalNoise, actions=CHOICE), {"encoder": Normed, "replay.capacity": 10}),
    ],
    ids=["sac", "rainbow"],
)
def test_a_run_on_several_environments_resumes_exactly(task, settings, calls, capsys):
    train = partial(rcrl.train, task, num_envs=3, **TINY | settings)
    with pytest.raises(KeyboardInterrupt):
        train(run_dir="broken", stop=stop_after(calls))
    assert results(train(run_dir="broken", resume=True)) == results(train(run_dir="whole"))
    assert f"resumed at {3 * (calls - 5)} " in capsys.readouterr().out


def test_an_environment_that_cannot_be_restored_starts_a_new_episode_and_says_so(capsys):
    rcrl.train(Unrepeatable, **TINY)
    run = rcrl.train(Unrepeatable, resume=True, **TINY | {"env_steps": 30})
    assert "a new episode starts, and this resume is not exact" in capsys.readouterr().out
    state = torch.load(run.run_dir / "checkpoints/000000030.pt")["experiment"]
    # Episodes last 5 steps, and the fifth was cut after 4. No return reaches past an end.
    assert state["replay"]["rows"]["steps"].tolist()[20:] == [3, 3, 2, 1, 3, 3, 3, 2, 1]


def test_ctrl_c_writes_a_checkpoint_and_does_not_end_the_process():
    class Interrupted(Noise):
        calls = itertools.count()

        def step(self, action):
            if next(self.calls) == 5 + 14:
                signal.raise_signal(signal.SIGINT)
            return super().step(action)

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        rcrl.train(Interrupted, run_dir="run", probe_steps=0, **TINY)
    assert torch.load("run/checkpoints/000000015.pt")["experiment"]["agent"]["updates"] == 3
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_run_neither_feels_nor_moves_the_callers_random_streams():
    def draws(seed, run_dir=None):
        torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
        run = run_dir and rcrl.train(GlobalNoise, run_dir=run_dir, **TINY)
        return (torch.rand(1).item(), np.random.rand(), random.random()), run

    (after, first), (_, second) = draws(1, "a"), draws(2, "b")
    assert results(first) == results(second)
    assert after == draws(1)[0]


def test_train_imports_no_hydra_and_gives_what_the_command_does(tmp_path):
    code = (
        "import sys, own, rcrl_modules as rcrl\n"
        "run = rcrl.train('gym:own:Rendered-v0', aux=own.Shrink(scale=2), **own.TINY)\n"
        "print(run.score, run.run_dir, {'hydra', 'omegaconf'} & set(sys.modules))"
    )
    environment = ENVIRONMENT | {"PYTHONPATH": str(ROOT / "tests")}
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=environment
    )
    score, run_dir, imported = done.stdout.splitlines()[-1].split()
    assert imported == "set()"
    own_loss = ("aux=own:Shrink", "aux.shrink.scale=2", "output_root=again")
    call_main("train", "task=gym:own:Rendered-v0", *own_loss, *OVERRIDES)
    again = tmp_path / run_dir.replace("runs", "again", 1)
    assert (again / "eval.csv").read_text() == (tmp_path / run_dir / "eval.csv").read_text()
    assert float(read_csv(again / "eval.csv")[-1]["score"]) == float(score)


def test_each_environment_has_its_own_episodes_and_counts_towards_the_budget():
    experiment = Experiment(make_plan({"task": Noise, "num_envs": 4, **TINY}))
    assert [len(experiment.step()) for _ in range(5)] == [0, 0, 0, 4, 4]
    assert experiment.env_steps == 20
    assert len({steps[0].reward for steps in experiment.replay.history()}) == 4


def test_evaluation_is_on_eval_task():
    run = rcrl.train(Noise, eval_task=partial(Noise, length=1), **TINY | {"env_steps": 1})
    longer = rcrl.train(Noise, **TINY | {"env_steps": 1})
    assert 0 < run.score < longer.score / 3  # Each step pays about 1.5.
    assert max(run.evaluate(2, video=False)) < longer.score / 3


def test_a_setting_under_both_of_its_names_says_which_value_counts(capsys):
    plan = make_plan({"task": Noise, "aux.hidden": 3, "aux.rcrl.hidden": 5})
    assert plan.losses["rcrl"].hidden == 5
    assert "are one setting, and the run takes 5" in capsys.readouterr().err


def test_a_run_needs_no_progress_bar(monkeypatch):
    monkeypatch.setattr(tqdm, "__init__", partialmethod(tqdm.__init__, disable=True))
    assert rcrl.train(Noise, **TINY).trained


def test_a_finished_run_is_returned_as_it_is():
    first, second = (rcrl.train(Noise, resume="auto", **TINY) for _ in "ab")
    assert (first.trained, second.trained, second.score) == (True, False, first.score)
    with pytest.raises(ValueError, match="already exists"):
        rcrl.train(Noise, **TINY)


def test_an_agents_given_fields_outrank_the_preset_and_the_others_follow_it():
    agent = make_plan({"task": Noise, "agent": rcrl.SAC(discount=0.99, lr=0.5)}).settings.agent
    assert (agent.discount, agent.lr, agent.batch_size) == (0.99, 0.5, 128)


# Rewards of 1 can never return more than 10. Rare ones get 4 times the largest return.
@pytest.mark.parametrize(
    ("rewards", "limit"), [([1] * 5, 11), ([0, 0, 0, 0, -2], 8), ([0] * 5, 10)]
)
def test_rainbows_atoms_reach_past_the_returns_of_the_warm_up(rewards, limit):
    class Paying(Noise):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, rewards[self.steps - 1], *rest

    settings = {"task": partial(Paying, actions=CHOICE), **TINY, "agent.discount": 0.9}
    experiment = Experiment(make_plan(settings))
    for _ in range(12):
        experiment.step()
    for head in (experiment.agent.network.head, experiment.agent.loss.rl_loss.target_head):
        assert head.support[[0, -1]].tolist() == pytest.approx([-limit, limit])
    assert (
        "model.value_limit" in experiment.agent.advice([{"clipped_target_share": 0.3}])["clipped"]
    )


@pytest.mark.parametrize(
    ("overrides", "video"),
    [
        (
            "task=own:Rendered obs=pixels env.image_size=4 aux=curl+rcrl aux.segment_length=2",
            (150, 306),
        ),
        ("task=own:make_dict num_envs=2", (172, 266)),
        ("task=own:Noise encoder=own:Normed", None),
    ],
)
def test_the_other_commands_take_a_run_of_ones_own(overrides, video, tmp_path, capsys, monkeypatch):
    call_main("train", *overrides.split(), *OVERRIDES, "run_dir=run")
    call_main("evaluate", "run", "--episodes", 1)
    if video is None:
        assert "there is no video" in capsys.readouterr().err
    else:
        with av.open("run/videos/seed0.mp4") as file:
            assert [(f.height, f.width) for f in file.decode(video=0)] == [video] * 5
    drawn, figure = [], "rcrl_recipes.scripts.analyze.episode_figure"
    monkeypatch.setattr(figure, lambda *args: drawn.append(args[1]) or episode_figure(*args))
    call_main("analyze", "run", "--episodes", 3, "--horizon", 2, "--out", "analysis")
    assert np.isfinite(float(read_csv(tmp_path / "analysis/probe.csv")[0]["r2"]))
    if "segment_length" in overrides:
        assert drawn[0][0].segments.tolist() == [0, 0, 1, 1, 2]


def test_analysis_does_without_an_evaluation_task_that_has_no_name(tmp_path, capsys):
    rcrl.train("own:Noise", eval_task=lambda: Noise(length=4), run_dir="run", **TINY)
    call_main("analyze", "run", "--episodes", 3, "--horizon", 2, "--out", "analysis")
    assert "only metrics.csv has its state_r2" in capsys.readouterr().err
    assert np.isfinite(float(read_csv(tmp_path / "analysis/probe.csv")[0]["r2"]))


@pytest.mark.parametrize(("aux", "warns"), [("spr", True), ("rcrl_spr", False), ("none", False)])
def test_a_control_without_labels_to_shuffle_says_so(aux, warns, capsys):
    rcrl.train(Noise, aux=aux, run_dir="run", **TINY | {"aux.shuffle_labels": True})
    assert ("aux.shuffle_labels has no effect" in capsys.readouterr().err) == warns


def test_code_without_a_name_is_asked_for():
    rcrl.train(lambda: Noise(), encoder=lambda spec: Normed(spec), run_dir="run", **TINY)
    with pytest.raises(SystemExit, match="Name it with --encoder"):
        call_main("evaluate", "run")
    named = ("--encoder", f"{own.__file__}:Normed", "--episodes", 1)
    with pytest.raises(SystemExit, match="Name it with --task"):
        call_main("evaluate", "run", *named)
    with pytest.raises(SystemExit, match="the policy is for vector 4"):
        call_main("evaluate", "run", *named, "--task", "own:make_dict")
    call_main("evaluate", "run", *named, "--task", "own:Noise")


def test_a_sweep_over_ones_own_loss_gives_a_report(tmp_path):
    swept = ("task=gym:own:Rendered-v0", "aux=none,own:Shrink", "seed=0,1")
    call_main("train", "-m", *swept, *OVERRIDES)
    call_main("report", "runs", "--out", "report")
    configs = [yaml.safe_load(p.read_text()) for p in tmp_path.glob("runs/**/config.yaml")]
    assert sorted(config["method"] for config in configs) == ["ERainbow-sa"] * 2 + ["Shrink"] * 2
    assert all(
        word in (tmp_path / "report/report.md").read_text() for word in ("Shrink", "Rendered")
    )


def test_a_resume_prints_what_a_left_out_override_changes(capsys):
    task = partial(Noise, own.VECTOR)
    rcrl.train(task, run_dir="a", **TINY | {"checkpoint_every": 7})
    assert "is now" not in capsys.readouterr().out
    rest = {k: v for k, v in TINY.items() if k not in ("env_steps", "checkpoint_every")}
    with pytest.raises(KeyboardInterrupt):
        rcrl.train(task, run_dir="a", resume=True, stop=lambda: 2, **rest)
    changes = [line for line in capsys.readouterr().out.splitlines() if "is now" in line]
    assert changes == [
        "  env_steps was 24 and is now 200",
        "  checkpoint_every was 7 and is now 100",
    ]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, []),
        ({"distractor": "balls"}, ["distractor: balls, at strength 1"]),
        (
            {"eval_task": "cartpole-swingup+colour", "distractor_strength": 2},
            ["distractor in evaluation: colour, at strength 2"],
        ),
        (
            {"distractor_strength": 2},
            ["Warning: distractor_strength has no effect, since this run has no distractor"],
        ),
    ],
)
def test_a_run_says_how_strong_its_distractor_is(settings, said, capsys):
    short = {"env_steps": 8, "probe_steps": 0, "eval.episodes": 1, "env.episode_env_steps": 8}
    rcrl.train("cartpole-swingup", preset="smoke", run_dir="a", **short | settings)
    lines = "".join(capsys.readouterr()).splitlines()
    assert [line.strip() for line in lines if "distractor" in line] == said
