"""The file in which `pretrain` hands an encoder to `train`."""

import zlib
from pathlib import Path
from typing import Any

from rcrl_modules.checks import SettingError, warn
from rcrl_modules.compat import upgrade_settings
from rcrl_modules.encoders import PixelConvs
from rcrl_modules.envs.dmc import action_repeat
from rcrl_modules.models.network import Network
from rcrl_modules.presets import BY_TASK
from rcrl_modules.settings import dotted
from rcrl_modules.storage import load_tensors, save_tensors
from rcrl_modules.training.plan import Plan, as_overrides, with_earlier_defaults

ENCODER_FILE = "encoder.pt"
REPEAT = "env.action_repeat"
# The settings that shape an encoder, or what it sees.
SHAPING = (
    *("obs", "env.frame_stack", REPEAT, "env.image_size", "env.colour"),
    *("env.fast_render", "env.antialias", "model.image_size", "model.frame_differences"),
    *("model.convs", "model.conv_channels", "model.conv_strides", "model.pooling"),
    *("model.features", "model.renormalise"),
)


def save_encoder(network: Network, plan: Plan, folder: Path, record: dict[str, Any]) -> None:
    weights = {name: value.cpu() for name, value in network.backbone().state_dict().items()}
    content = {"weights": weights, "meaning": _meaning(network), "method": _name(record)}
    if origin := record.get("collected_with"):  # Only then is it known how the data came about.
        on_any_task = record | {"collected_with": _without(origin, BY_TASK)}
        recipe = _name(_without(on_any_task, ("data", "steps", *BY_TASK)))
        content["recipe"] = {record["data"]: recipe}
    save_tensors(content | {"settings": _shaping(plan)}, folder / ENCODER_FILE)


def fitted_to_encoder(plan: Plan) -> Plan:
    """The plan, with any earlier default that its pre-trained encoder was built on."""
    if (place := plan.settings.pretrained) is None:
        return plan
    notice = f"This run takes the network of {place}. Give its baseline the same"
    return with_earlier_defaults(plan, upgrade_settings(_read(place)["meaning"]), notice)


def load_encoder(network: Network, plan: Plan) -> tuple[str | None, str | None]:
    """Returns a name that encoders share if they were trained alike, from any seed.

    If its data is a run on this plan's task, also a name that they share from task to task.
    """
    if (place := plan.settings.pretrained) is None:
        return None, None
    content, backbone, own = _read(place), network.backbone(), _shaping(plan)
    if (theirs := content.get("settings", {})).get(REPEAT) is None:  # Stored as it was typed.
        own[REPEAT] = plan.settings.env.action_repeat
    others = {k: v for k, v in theirs.items() if own.get(k, v) != v}
    difference = f"was trained with {as_overrides(others)}, unlike this run"
    stored, now = (
        meaning | {name: [*value.shape] for name, value in weights.items()}
        for meaning, weights in (
            (content["meaning"], content["weights"]),
            (_meaning(network), backbone.state_dict()),
        )
    )
    if name := next((k for k in now | stored if now.get(k) != stored.get(k)), None):
        advice = "Give pretrain this run's task, agent, preset and model"
        raise SettingError(
            f"{place} is another encoder: {name} was {stored.get(name, 'absent')}, and is "
            f"{now.get(name, 'absent')}. " + (f"It {difference}" if others else advice)
        )
    if others:  # It may be a transfer that is meant.
        warn(f"the encoder in {place} {difference}")
    for each in network._backbones():
        each.load_state_dict(content["weights"])
        if plan.settings.freeze_encoder:
            each.requires_grad_(False).eval()
    return content["method"], content.get("recipe", {}).get(plan.settings.task)


def _name(record: dict[str, Any]) -> str:
    shared = repr([*_without(record, ("seed", "device", "threads")).items()])
    return f"{record['aux.name']}-{zlib.crc32(shared.encode()):08x}"


def _without(values: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}


def _shaping(plan: Plan) -> dict[str, Any]:
    values = dotted(plan.stored)
    if plan.task.suite == "dmc":  # There null stands for the task's usual repeat.
        values[REPEAT] = action_repeat(plan.task.base, plan.settings.env)
    return {name: values[name] for name in SHAPING if name in values}


def _read(place: str) -> dict[str, Any]:
    path = Path(place).expanduser()
    if not (path := path / ENCODER_FILE if path.is_dir() else path).is_file():
        raise SettingError(f"pretrained must be a folder that pretrain wrote; there is no {path}")
    if "meaning" not in (content := load_tensors(path)):
        raise SettingError(f"{path} is not a pre-trained encoder")
    return content


def _meaning(network: Network) -> dict[str, object]:
    """What could change the weights' meaning, and leave their shapes alone."""
    names = ("frame_differences", "conv_strides", "pooling") * any(
        isinstance(m, PixelConvs) for m in network.modules()
    )
    found = {f"model.{name}": getattr(network.architecture, name, None) for name in names}
    return found | {"the observation": [*network.spaces.shapes.items()]}
