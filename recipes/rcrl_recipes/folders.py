"""A command's overrides, and the check that the runs of a sweep get one folder each."""

from collections.abc import Iterable
from math import prod

from hydra.core.override_parser.overrides_parser import OverridesParser

from rcrl_modules.checks import SettingError
from rcrl_modules.settings import marked
from rcrl_modules.training.settings import RunSettings
from rcrl_recipes.config import CHOSEN

# The other parts of the default path spell these out.
IN_THE_PATH = ("task", "distractor", "seed", "preset", "obs", "network", "output_root")
NOT_IN_THE_PATH = {"sweep", "runs_per_gpu", *marked(RunSettings, "folder")}.difference(IN_THE_PATH)


def read_overrides(overrides: Iterable[str]) -> dict[str, list[str]]:
    """Each key's values. A sweep turns 1e-3 into 0.001, so every value is spelt as it does."""
    return {
        override.key_or_group.removeprefix(CHOSEN): list(override.sweep_string_iterator())
        if override.is_sweep_override()
        else [override.get_value_element_as_str()]
        for override in OverridesParser.create().parse_overrides(list(overrides))
    }


def check_one_folder_each(axes: dict[str, list[str]], run_dir: str | None) -> None:
    """`axes` are a sweep's overrides, and `run_dir` still has its interpolations."""
    swept = [key for key, values in axes.items() if len(values) > 1]
    for key in swept:
        if len(set(axes[key])) < len(axes[key]):
            raise SettingError(f"{key} has a repeated value, so two runs would share one folder")
    if "method" in swept and (parts := [key for key in ("aux", "network", "obs") if key in axes]):
        raise SettingError(
            f"method sets {parts[0]}, so the methods of this sweep would no longer differ in it. "
            "Choose among them with method=, or sweep without method"
        )
    if run_dir is not None and "${" in run_dir:
        return  # The user's own pattern. The folder's lock and settings check guard it.
    if swept and (run_dir is not None or "run_dir" in swept):
        raise SettingError(
            f"run_dir names one folder, and this sweep has {prod(map(len, axes.values()))} runs. "
            "Set output_root instead: each run gets its own folder under it"
        )
    if shared := [key for key in swept if key in NOT_IN_THE_PATH]:
        raise SettingError(
            f"runs that differ only in {shared[0]} would share one folder. "
            "Run one sweep for each value, each with its own output_root"
        )
