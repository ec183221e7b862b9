import numpy as np
import pytest
from matplotlib.image import imread

from commands import call_main, read_csv

QUICK = ("--seeds", 1, "--max-pairs", 100)
COIN = {"transition": [[[1], [1]]], "reward": [[0, 1]], "policy": [[0.5, 0.5]], "horizon": 2}


def test_the_recipe_reports_every_claim(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    call_main("z_learning", *QUICK)
    out = tmp_path / "runs" / "z_learning"
    verdicts = {row["mdp"]: row["holds"] for row in read_csv(out / "sizes.csv")}
    assert verdicts == {"gridworld": "True", "random MDP": "True", "counterexample": "False"}
    tables = {path.stem: len(read_csv(path)) for path in out.glob("*.csv")}
    assert tables == {"sizes": 3, "q_error": 10, "learning": 2, "optimiser": 1, "labels": 15}
    assert "| counterexample | 4 " in capsys.readouterr().out
    assert imread(out / "z_learning.png").std() > 0


def test_the_recipe_takes_the_user_s_arrays(tmp_path):
    np.savez(tmp_path / "coin.npz", **COIN, discount=0.5)
    call_main("z_learning", *QUICK, "--mdp", tmp_path / "coin.npz", "--out", tmp_path)
    row = read_csv(tmp_path / "q_error.csv")[0]
    assert (row["mdp"], row["K"], row["bound"], row["q_error"]) == ("coin", "2", "0.75", "0.125")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (None, "is missing"),
        ({"reward": [[0]]}, "must hold transition, reward, policy, horizon"),
        (COIN | {"gamma": 0.9}, "it has: .*gamma"),
        (COIN | {"policy": [[0.5, 0.6]]}, r"policy\[0\] must sum to 1"),
        (COIN | {"horizon": 2.5}, "horizon must be a whole number"),
    ],
)
def test_a_bad_file_is_one_line_and_writes_nothing(tmp_path, arrays, message):
    if arrays:
        np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(SystemExit, match=f"Error: .*mine.npz.*{message}"):
        call_main("z_learning", "--mdp", tmp_path / "mine.npz", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
