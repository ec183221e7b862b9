"""Each program in examples/ runs as it stands."""

import re
import runpy
import sys

import pytest

from commands import ROOT, read_csv

# What each prints last, and the range of that figure. Smoke runs learn nothing.
EXAMPLES = {
    "catch": (r"Score (-?[\d.]+) of at most 10", -10, 10),
    "own_agent": (r"Score (\d+)", 8, 100),
    "own_encoder": (r"Score (-\d+), from observations of shape \[9, 32, 32\]", -1700, 0),
    "own_env": (r"Score ([\d.]+) of at most 25", 0, 25),
    "own_loss": (r"Score (\d+)", 8, 100),
    "plain_pytorch": (r"(?i)AUC\W+([\d.]+)", 0.8, 1),
    "torchrl_pipeline": (r"RCRL loss ([\d.]+)", 0, 0.2),
}


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("examples/*.py")))
def test_an_example(name, tmp_path, monkeypatch, capsys):
    path, (pattern, low, high) = ROOT / "examples" / f"{name}.py", EXAMPLES[name]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(path)])
    runpy.run_path(str(path), run_name="__main__")
    assert low <= float(re.search(pattern, capsys.readouterr().out.splitlines()[-1])[1]) <= high
    for metrics in tmp_path.glob("runs/**/metrics.csv"):
        last = read_csv(metrics)[-1]
        assert name == "catch" or 0.01 < float(last["gradient_share_rcrl"]) < 0.301
        assert ("inverse_dynamics_accuracy" in last) == (name == "own_loss")
