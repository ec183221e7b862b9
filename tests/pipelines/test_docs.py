"""Runs the code in the README, the docs and the docstrings."""

import doctest
import re
import sys

import pytest

import rcrl_modules
from commands import ROOT, call_main, read_csv


def code_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_readme_compares_losses_on_ones_own_environment(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code_in("README.md").replace("env_steps=6_000", 'preset="smoke", env_steps=104'), {})
    printed = re.findall(r"(?m)^(\w+) -[\d.]+ (runs/\S+)$", capsys.readouterr().out)
    assert [aux for aux, _ in printed] == ["none", "rcrl", "spr"]
    assert len({folder for _, folder in printed}) == 3


def test_the_call_on_the_page_about_extending(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_in("docs/extending.md"), names := {})
    assert len(names["scores"]) == 2
    last = read_csv(names["run"].run_dir / "metrics.csv")[-1]
    assert float(last["gradient_share_spr"]) == pytest.approx(0.15)


def test_the_pre_training_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_in("docs/pretraining.md"), names := {})
    first, *_, last = read_csv(names["folder"] / "metrics.csv")
    assert float(last["loss_spr"]) < float(first["loss_spr"]) / 2


def test_a_stock_dqn_takes_rcrl_in_six_lines_and_a_print():
    code, names = (ROOT / "examples" / "torchrl_pipeline.py").read_text(), {}
    added = [line for line in code.splitlines() if line.endswith("# RCRL")]
    assert len(added) == 7
    exec(code, names)
    assert names["out"]["loss_rcrl"] < 0.2
    assert set(names["out"].keys()) == {"loss", "loss_rcrl"}

    exec(code_in("docs/library.md"), names)  # It continues that example.
    assert names["loss"].gradient_shares["rcrl"] == pytest.approx(0.3)

    stock = "\n".join(line for line in code.splitlines()[:-1] if line not in added)
    exec(stock.replace("2_000", "100"), names := {})
    assert set(names["out"].keys()) == {"loss"}


def test_the_policy_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call_main(
        "rcrl_sac_dmc", "preset=smoke", "env_steps=2", "eval.episodes=1", "run_dir=runs/example"
    )
    exec(code_in("docs/runs.md"), names := {})
    assert names["action"].shape == (6,)


def test_the_docstring_examples():
    modules = {getattr(rcrl_modules, name).__module__ for name in rcrl_modules.__all__}
    results = [doctest.testmod(sys.modules[module]) for module in modules]
    assert sum(result.attempted for result in results) > 10
    assert sum(result.failed for result in results) == 0


def test_links_between_pages_lead_somewhere():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
    links = [(p, to) for p in pages for to in re.findall(r"\]\((?!http|#)([^)#]+)", p.read_text())]
    assert len(links) > 20
    assert [(page.name, to) for page, to in links if not (page.parent / to).exists()] == []
