"""Runs the code in the README, the docs and the docstrings."""

import doctest
import re
import sys

import pytest

import rcrl_modules
from commands import ROOT, call_main


def code_in(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL))


def test_the_readme_adds_rcrl_to_dqn_in_at_most_ten_lines():
    code, names = code_in("README.md"), {}
    added = [line for line in code.splitlines() if line.endswith("# RCRL")]
    assert 0 < len(added) <= 10
    exec(code, names)
    assert names["out"]["loss_rcrl"] < 0.2
    assert set(names["out"].keys()) == {"loss", "loss_rcrl"}

    exec(code_in("docs/library.md"), names)  # It continues the README's example.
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
