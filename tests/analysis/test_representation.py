import math

import pytest
import torch
from tensordict import TensorDict

from commands import call_main, read_csv
from rcrl_modules.analysis.pairs import pair_metrics
from rcrl_modules.analysis.representation import horizon_returns, linear_probe, principal_plane
from rcrl_modules.analysis.ridge import r_squared
from rcrl_modules.data.diagnosis import auc


def test_auc_counts_ties_as_half():
    assert auc(torch.tensor([3.0, 2.0]), torch.tensor([2.0, 1.0, 4.0, 0.0])) == (3 + 2.5) / 8
    assert math.isnan(auc(torch.tensor([]), torch.tensor([1.0])))


def test_pair_metrics_leave_self_pairs_out():
    def rows(observations):
        return {"observation": observations, "action": [0, 0], "segment_id": [5, 6]}

    probe = rows([[1.0, 0.0], [0.0, 2.0]]) | {"positive": rows([[3.0, 4.0], [0.0, 2.0]])}
    probe |= {"is_self_pair": [False, True], "segment_length": [4, 1]}
    tensors = TensorDict(
        {
            k: {n: torch.tensor(x) for n, x in v.items()} if k == "positive" else torch.tensor(v)
            for k, v in probe.items()
        },
        batch_size=2,
    )
    x, y = tensors["observation"], tensors["positive", "observation"]
    assert pair_metrics(tensors, x, y) == pytest.approx(
        {
            "cosine_positive": 0.6,
            "cosine_negative": (0 + 0.8) / 2,
            "self_pair_share": 0.625,
            "segment_length": 1.6,
        }
    )


def test_returns_stop_at_a_terminal_and_are_unknown_past_a_time_limit():
    rewards, terminal = torch.tensor([1.0, 2, 4, 8, 16]), torch.tensor([0, 1, 0, 0, 0]).bool()
    found = horizon_returns(rewards, terminal, 3, 0.5).tolist()
    assert found == pytest.approx([2, 2, 12, math.nan, math.nan], nan_ok=True)


def test_the_probe_finds_a_linear_signal_and_cannot_memorise_noise():
    features = list(torch.randn(4, 50, 60))
    signal = [3 * x[:, 0] - x[:, 1] + 7 for x in features]
    signal[0][-3:] = torch.nan
    assert r_squared(*linear_probe(features, signal)) > 0.99
    assert -0.1 < r_squared(*linear_probe(features, list(torch.randn(4, 50)))) < 0.03


def test_the_probe_finds_a_weak_signal_among_as_many_features_as_rows():
    hidden = torch.randn(4, 50)
    features = list(0.3 * hidden[..., None] + torch.randn(4, 50, 150))
    returns = hidden + torch.randn(4, 50)
    ceiling = r_squared(hidden.flatten(), returns.flatten())
    assert ceiling / 2 < r_squared(*linear_probe(features, list(returns))) < ceiling
    with pytest.raises(ValueError, match="Lower --horizon"):
        linear_probe(features, list(hidden * torch.nan))


def test_the_map_keeps_the_two_widest_directions():
    points = torch.tensor([[0, 3, 0], [0, -3, 0], [0, 0, 2], [0, 0, -2], [1, 0, 0], [-1, 0, 0.0]])
    torch.testing.assert_close(principal_plane(points + 5).abs().float(), points[:, 1:].abs())


def test_the_command_compares_runs_with_and_without_rcrl(tmp_path):
    for aux in ("none", "rcrl"):
        call_main(
            "rcrl_sac_dmc",
            *("preset=smoke", "task=cartpole-swingup", "env_steps=200", f"aux={aux}"),
            *("learning_starts=20", "env.episode_env_steps=120", "eval.episodes=1"),
            f"run_dir={tmp_path / aux}",
        )
    out = tmp_path / "out"
    call_main(
        "analyze",
        tmp_path / "none",
        tmp_path / "rcrl",
        "--out",
        out,
        "--horizon",
        3,
        "--episodes",
        3,
    )
    rows = read_csv(out / "probe.csv")
    assert [row["method"] for row in rows] == ["Pixel SAC", "RCRL"]
    assert all(
        -math.inf < float(row["r2"]) < 1 and row["r2"] != row["r2_untrained"] for row in rows
    )
    assert {path.name for path in out.glob("*.png")} == {"cosine.png", "run1.png", "run2.png"}
    with pytest.raises(SystemExit, match="no run or checkpoint is in"):
        call_main("analyze", out)


def test_the_command_probes_the_task_that_training_probed(tmp_path):
    call_main(
        "rcrl_sac_dmc",
        *("preset=smoke", "task=cartpole-swingup", "eval_task=cartpole-swingup+colour"),
        *("env_steps=200", "learning_starts=20", "env.episode_env_steps=120", "eval.episodes=1"),
        f"run_dir={tmp_path / 'run'}",
    )
    call_main("analyze", tmp_path / "run", "--out", tmp_path, "--horizon", 3, "--episodes", 3)
    (found,), logged = read_csv(tmp_path / "probe.csv"), read_csv(tmp_path / "run/metrics.csv")[-1]
    for name in ("state_r2", "distractor_r2"):
        assert float(found[name]) == pytest.approx(float(logged[name]), abs=1e-3)
