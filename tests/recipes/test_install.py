import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from commands import ENVIRONMENT, ROOT
from rcrl_modules import extras
from rcrl_recipes import commands

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Where each folder of the checkout lands. The first match counts.
INSTALLED_AS = {
    "kernels/rcrl_kernels": "rcrl_kernels",
    "rcrl_modules": "rcrl_modules",
    "recipes/rcrl_recipes": "rcrl_recipes",
    "recipes": "rcrl_recipes/scripts",
}
EXTRAS = {
    "rcrl-train": "recipes",
    "rcrl-sac-dmc": "dmc",
    "rcrl-rainbow-atari": "atari",
    "rcrl-pretrain": "recipes",
    "rcrl-evaluate": "recipes",
    "rcrl-analyze": "recipes",
    "rcrl-report": "plot",
    "rcrl-z-learning": "plot",
}
WITH_THE_CORE_ALONE = """
import importlib.metadata, sys, torch
from tensordict import TensorDict
import rcrl_modules as rcrl
from rcrl_modules import *

ids = rcrl.segment_ids(torch.tensor([0.0, 1, 0, 1]), torch.zeros(4, dtype=torch.bool))
rows = lambda: TensorDict(embedding=torch.randn(4, 3), segment_id=ids, batch_size=[4])
loss = rcrl.RCRLLoss(rcrl.PairDiscriminator(3))
loss(rows().set("positive", rows()))["loss_rcrl"].backward()
print(rcrl.__file__, all(weight.grad.isfinite().all() for weight in loss.parameters()))
sys.argv += ["runs", "--out", "report"]
for command in importlib.metadata.distribution("rcrl").entry_points:
    try:
        command.load()()
    except SystemExit as error:
        print(command.name, error)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, since a build leaves files behind."""
    source = tmp_path_factory.mktemp("source")
    for name in ("kernels", "rcrl_modules", "recipes"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    (path,) = source.glob("dist/*.whl")
    with zipfile.ZipFile(path) as archive:
        yield archive


def link_distributions(requirements, site):
    """Links these installed distributions, and all that they require, into `site`."""
    packages, seen = Path(sysconfig.get_path("purelib")), set()
    pending = [(Requirement(text), "") for text in requirements]
    while pending:
        requirement, extra = pending.pop()
        key = canonicalize_name(requirement.name), frozenset(requirement.extras)
        if key in seen or (
            requirement.marker and not requirement.marker.evaluate({"extra": extra})
        ):
            continue
        seen.add(key)
        distribution = metadata.distribution(requirement.name)
        for name in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(packages / name)
        needs = map(Requirement, distribution.requires or [])
        pending += [(need, extra) for need in needs for extra in ("", *requirement.extras)]


def test_the_wheel_holds_every_source_and_data_file_under_our_names(wheel):
    expected = {}
    for folder, package in INSTALLED_AS.items():
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in (".py", ".yaml", ".csv", ".typed"):
                expected.setdefault(path, f"{package}/{path.relative_to(ROOT / folder)}")
    shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert shipped == set(expected.values())
    assert {f"rcrl_{name}/py.typed" for name in ("kernels", "modules", "recipes")} <= shipped


def test_with_the_core_alone_the_loss_works_and_commands_name_their_extra(wheel, tmp_path):
    site = tmp_path / "site"
    wheel.extractall(site)
    link_distributions(PROJECT["dependencies"], site)
    result = subprocess.run(  # -S hides the environment's own packages.
        [sys.executable, "-S", "-c", WITH_THE_CORE_ALONE],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=ENVIRONMENT | {"PYTHONPATH": str(site)},
    )
    assert result.returncode == 0, result.stderr
    loss, *errors = result.stdout.splitlines()
    assert loss == f"{site}/rcrl_modules/__init__.py True"
    messages = dict(line.split(" Error: ") for line in errors)
    assert messages.keys() == EXTRAS.keys()
    for name, extra in EXTRAS.items():
        assert f'pip install ".[{extra}]"' in messages[name]


@pytest.mark.parametrize("name", PROJECT["scripts"])
def test_each_command_reaches_its_script(name, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, "--help"])
    with pytest.raises(SystemExit, match=r"^0$"):
        getattr(commands, PROJECT["scripts"][name].partition(":")[2])()
    out = capsys.readouterr().out
    assert f"usage: {name}" in out or f"{name.replace('-', '_')} is powered by Hydra" in out


def test_a_missing_launcher_names_its_extra(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["rcrl-sac-dmc", "-m", "hydra/launcher=submitit_slurm"])
    monkeypatch.setattr(extras, "find_spec", lambda n: None if "submitit" in n else find_spec(n))
    with pytest.raises(SystemExit, match=r"\[sweeps\]"):
        commands.sac_dmc()
