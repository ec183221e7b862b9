import gc
import math
from unittest import mock

import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from commands import call_main, read_csv, run_script
from rcrl_modules.training.advice import advice
from rcrl_recipes.compose import compose_experiment, compose_plan

CARTPOLE = ("preset=smoke", "task=cartpole-swingup", "device=cpu", "env_steps=480")


def compose_settings(*arguments):
    return compose_plan(*arguments).settings


def train(run_dir, *overrides):
    call_main(
        "rcrl_sac_dmc", *CARTPOLE, "env.episode_env_steps=80", f"run_dir={run_dir}", *overrides
    )
    return (run_dir / "eval.csv").read_text()


def test_the_command_runs_headless_and_leaves_only_a_complete_run_folder(tmp_path):
    result = run_script("rcrl_sac_dmc", *CARTPOLE, "aux.hidden=32", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    for line in ("device: cpu", "kernel backend: cpu", "replay memory: "):
        assert line in result.stdout
    assert "480/480 [" in result.stderr
    assert "Warning" not in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    run_dir = tmp_path / "runs/cartpole-swingup/pixels-rcrl-smoke/aux.hidden=32/seed0"
    config = yaml.safe_load((run_dir / "config.yaml").read_text())
    assert (config["format_version"], config["method"], config["aux"]["hidden"]) == (2, "RCRL", 32)
    assert config["versions"]["torch"] in torch.__version__
    assert {"commit", "hardware"} < set(config)
    evaluations = read_csv(run_dir / "eval.csv")
    assert list(evaluations[0]) == ["env_steps", "episode", "score"]
    assert [row["env_steps"] for row in evaluations] == ["0", "0", "400", "400", "480", "480"]
    last = read_csv(run_dir / "metrics.csv")[-1]
    assert set(last) >= {
        *("loss_qvalue", "loss_actor", "loss_rcrl", "discriminator_auc", "gradient_share_rcrl"),
        *("cosine_positive", "cosine_negative", "segment_length", "self_pair_share"),
        "env_steps_per_second",
    }
    assert all(math.isfinite(float(value)) for value in last.values())
    assert (run_dir / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_scores_follow_the_seed_alone(tmp_path):
    baseline = train(tmp_path / "a", "aux=none")
    assert (
        train(tmp_path / "b", "aux=none", "log_every=24") == baseline
    )  # Measuring changes nothing.
    assert train(tmp_path / "c", "aux=rcrl", "aux.weight=0") == baseline
    assert train(tmp_path / "d", "aux=rcrl") != baseline
    assert train(tmp_path / "e", "aux=none", "seed=1") != baseline


@pytest.mark.parametrize(
    ("recipe", "overrides", "method", "losses"),
    [
        ("sac_dmc", "aux=none augment=none", "Pixel SAC", set()),
        ("sac_dmc", "aux=curl augment=crop", "CURL", {"curl"}),
        ("sac_dmc", "aux=rcrl_curl augment=none", "RCRL+CURL", {"rcrl", "curl"}),
        ("sac_dmc", "obs=state", "State SAC", set()),
        ("sac_dmc", "obs=state aux=rcrl", "State RCRL", {"rcrl"}),
        ("rainbow_atari", "network=rainbow aux=none", "Rainbow", set()),
        ("rainbow_atari", "network=erainbow aux=none", "ERainbow", set()),
        ("rainbow_atari", "aux=none", "ERainbow-sa", set()),
        ("rainbow_atari", "network=erainbow aux=curl", "CURL", {"curl"}),
        ("rainbow_atari", "task=ALE/Pong-v5", "RCRL", {"rcrl"}),
        ("rainbow_atari", "aux=rcrl_curl", "RCRL+CURL", {"rcrl", "curl"}),
        ("rainbow_atari", "network=erainbow", "RCRL on ERainbow", {"rcrl"}),
    ],
)
def test_config_alone_gives_each_method(recipe, overrides, method, losses):
    experiment = compose_experiment(
        recipe, "preset=smoke", "learning_starts=22", *overrides.split()
    )
    (out, *_) = [out for _ in range(26) for out in experiment.step()]
    assert experiment.method == method
    assert {name for name in ("rcrl", "curl") if f"loss_{name}" in out} == losses
    assert all(value.isfinite() for value in out.values())


def test_the_defaults_are_the_published_settings():
    sac, atari = compose_settings("sac_dmc"), compose_settings("rainbow_atari")
    assert (sac.task, sac.preset, sac.aux.name, sac.obs) == (
        "walker-walk",
        "paper",
        "rcrl",
        "pixels",
    )
    assert (sac.agent.batch_size, sac.model.image_size, sac.model.hidden) == (512, 84, 1024)
    assert (atari.task, atari.network, atari.env_steps) == ("ms_pacman", "erainbow_sa", 400_000)
    assert (atari.learning_starts, atari.replay.n_step, atari.agent.lr) == (1600, 20, 1e-4)
    canonical = compose_settings("rainbow_atari", "network=rainbow")
    assert (canonical.learning_starts, canonical.replay.n_step) == (20_000, 3)


def test_curls_weight_depends_on_the_game_and_its_runs_are_still_one_method(tmp_path):
    pong = compose_experiment("rainbow_atari", "task=Pong", "aux=curl", "preset=smoke")
    assert pong.agent.loss.weights == {"curl": 0.01}
    tiny = ("preset=smoke", "env_steps=8", "env.episode_env_steps=8", f"output_root={tmp_path}")
    for game in ("pong", "alien"):
        call_main("rcrl_rainbow_atari", f"task={game}", "method=curl", *tiny)
    call_main("report", tmp_path, "--out", tmp_path / "report")
    assert {row["method"] for row in read_csv(tmp_path / "report/summary.csv")} == {"CURL"}


@pytest.mark.parametrize("recipe", ["sac_dmc", "rainbow_atari"])
@pytest.mark.parametrize("preset", ["paper", "cpu"])
def test_one_override_selects_the_published_form_in_a_folder_of_its_own(recipe, preset):
    plan = compose_plan(recipe, f"preset={preset}", "form=published")
    aux = plan.stored["aux"]
    assert (aux["pairing"], aux["weight"], aux["gradient_ratio"]) == ("triplet", 1, None)
    assert plan.folder().parent.name == "form=published"


def test_whole_numbers_may_have_an_exponent():
    assert compose_settings("sac_dmc", "env_steps=1e5").env_steps == 100_000


def test_a_budget_that_ends_before_learning_gives_a_warning(tmp_path, capsys):
    train(tmp_path, "obs=state", "env_steps=80")
    assert "no update" in capsys.readouterr().err


def test_the_cpu_preset_takes_any_batch_size():
    plans = (compose_plan("sac_dmc", "preset=cpu", f"agent.batch_size={n}") for n in (64, 65))
    assert [plan.losses["rcrl"].pairing for plan in plans] == ["in_batch", "all_pairs"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("task=cartpole-swingup", (0.961, 1 / 8, 50, 3)),
        ("task=cartpole-swingup obs=pixels env.action_repeat=2", (0.99, 1 / 2, 50, 3)),
        ("task=cheetah-run distractor=balls", (0.98, 1 / 4, 50, 3)),
        ("task=cartpole-swingup distractor=noise", (0.98, 1, 16, None)),
    ],
)
def test_the_cpu_preset_follows_the_task(overrides, expected):
    run = compose_settings("sac_dmc", "preset=cpu", *overrides.split())
    found = run.agent.discount, run.agent.reward_scale, run.model.features, run.model.pooling
    assert found == expected


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("task=cartpole-swingup", (0.961, 4000, 3)),
        ("task=cartpole-swingup obs=state", (0.98, 8000, None)),
    ],
)
def test_drqv2_takes_the_small_base_from_pixels(overrides, expected):
    run = compose_settings("train", "agent=drqv2", "preset=cpu", *overrides.split())
    assert (run.agent.discount, run.agent.noise_steps, run.model.pooling) == expected


def test_the_cpu_preset_can_start_learning_at_once():
    settings = (
        compose_settings("sac_dmc", "preset=cpu", f"learning_starts={n}") for n in (1, 2, 3, 500)
    )
    assert [run.replay.n_step for run in settings] == [1, 2, 3, 3]


def test_the_paper_preset_on_a_cpu_names_the_cpu_preset(capsys, monkeypatch):
    monkeypatch.setattr("rcrl_recipes.launch.train", mock.Mock())
    call_main("rcrl_sac_dmc", "device=cpu")
    assert "will take days from pixels. preset=cpu" in capsys.readouterr().out


def test_tensorboard_gets_the_scores(tmp_path):
    train(tmp_path, "obs=state", "logger=tensorboard")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    scores = [float(row["score"]) for row in read_csv(tmp_path / "eval.csv")[-2:]]
    last = events.Scalars("eval/score")[-1]
    assert (last.step, last.value) == (480, pytest.approx(sum(scores) / 2))


def test_wandb_gets_the_scores(tmp_path, monkeypatch):
    wandb = mock.MagicMock()
    monkeypatch.setattr("wandb.init", wandb.init)
    train(tmp_path, "obs=state", "logger=wandb")
    assert wandb.init.call_args.kwargs["config"]["env"]["episode_env_steps"] == 80
    run = wandb.init.return_value
    assert not any("env" in call.args[0] for call in run.config.update.call_args_list)
    scores = [float(row["score"]) for row in read_csv(tmp_path / "eval.csv")[-2:]]
    assert run.log.call_args.args[0]["eval/score"] == pytest.approx(sum(scores) / 2)
    run.finish.assert_called_once()


def test_mostly_self_pairs_give_one_warning(tmp_path, capsys):
    train(tmp_path, "aux.threshold=0", "log_every=40", "task=cartpole-balance")
    assert capsys.readouterr().err.count("Raise aux.threshold") == 1


@pytest.mark.parametrize(
    ("updates", "auc", "warns"), [(1999, 0.5, 0), (2000, 0.5, 1), (9999, 0.6, 0)]
)
def test_a_discriminator_at_chance_gives_a_warning(updates, auc, warns):
    row = {"updates": updates, "discriminator_auc": auc, "self_pair_share": 0.5}
    row |= {"feature_spread": 1, "feature_rank": 9}
    found = advice(compose_plan("sac_dmc"), [row])
    assert sum("aux.gradient_ratio" in message for message in found.values()) == len(found) == warns


@pytest.mark.parametrize(
    ("overrides", "updates", "share", "warning"),
    [
        ("", 200, 0.0005, "the gradient of curl is 0.05% of the RL loss's, so it hardly trains"),
        ("", 200, 0.0, "does not depend on"),
        ("", 199, 0.0005, None),
        ("", 200, 0.02, None),
        ("aux.weight=0", 200, 0.0, None),
        ("aux.curl.gradient_ratio=0", 200, 0.0, None),
    ],
)
def test_a_negligible_gradient_share_gives_a_warning(overrides, updates, share, warning):
    plan = compose_plan("sac_dmc", "aux=curl", *overrides.split())
    found = advice(plan, [{"updates": updates, "gradient_share_curl": share}])
    assert [warning in message for message in found.values()] == [True] * bool(warning)


def test_a_chosen_threshold_is_printed_and_stored_and_setting_it_repeats_the_run(tmp_path, capsys):
    dense = ("obs=state", "aux=rcrl", "learning_starts=23")
    chosen = train(tmp_path / "auto", *dense, "task=cartpole-balance")
    assert "segment threshold: 8, from the warm-up's rewards" in capsys.readouterr().out
    assert yaml.safe_load((tmp_path / "auto/config.yaml").read_text())["segment_threshold"] == 8
    assert train(tmp_path / "set", *dense, "task=cartpole-balance", "aux.threshold=8") == chosen
    assert train(tmp_path / "other", *dense, "task=cartpole-balance", "aux.threshold=20") != chosen


def test_on_reacher_every_onset_of_reward_closes_a_segment():
    overrides = ("task=reacher-easy", "obs=state", "aux=rcrl", "preset=cpu", "learning_starts=1000")
    experiment = compose_experiment("sac_dmc", *overrides)
    for _ in range(1000):
        experiment.step()
    (steps,) = experiment.replay.history()
    onsets = [t for t in range(1, 999) if steps[t].reward and not steps[t - 1].reward]
    assert len(onsets) > 3
    assert all(
        steps[t - 1].segment_id == steps[t].segment_id != steps[t + 1].segment_id for t in onsets
    )


def test_memory_is_flat_once_the_replay_is_full():
    experiment = compose_experiment("sac_dmc", *CARTPOLE, "replay.capacity=30")

    def after(steps):
        for _ in range(steps):
            experiment.step()
        gc.collect()
        objects = gc.get_objects()
        return len(objects), sum(o.nbytes for o in objects if type(o) is torch.Tensor)

    (objects, nbytes), (later_objects, later_nbytes) = after(100), after(100)  # Whole episodes.
    assert later_objects - objects < 50
    assert later_nbytes - nbytes < 1000
