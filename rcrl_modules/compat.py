"""Every migration of what earlier releases stored, and the names and defaults that they had."""

import re
from typing import Any

from rcrl_modules.envs.dmc import DMCSettings, action_repeat
from rcrl_modules.settings import dotted, nested

# Settings that are typed and stored without their loss's name.
RELEASED_NAMES = {
    "aux.rcrl.pairing": "aux.pairing",
    "aux.rcrl.hidden": "aux.hidden",
    "aux.curl.weight": "aux.curl_weight",
    "aux.curl.momentum": "aux.curl_momentum",
}
# By suite and preset (None for any), what a default has been. A run that has one resumes with it.
EARLIER_DEFAULTS: dict[tuple[str | None, str | None], dict[str, list[Any]]] = {
    (None, None): {"aux.threshold": [None]},
    ("dmc", "cpu"): {
        "replay.n_step": [1],
        "shift": [2],
        "distractor_strength": [None],
        "aux.gradient_ratio": [0.3],
        "aux.pairing": ["all_pairs", "in_batch"],
        "aux.hidden": [256],
        "env.frame_stack": [3],
        "env.antialias": [False],
        "model.conv_channels": [32],
        "model.pooling": [None],
        "model.features": [256],
        "model.hidden": [256],
        "model.actor_trunk": [True],
        "model.critic_norm": [False],
        "agent.batch_size": [128, 256],
        "agent.discount": [0.98, 0.99],
        "agent.reward_scale": [1.0],
        "agent.twins": ["min"],
        "agent.critic_tau": [0.01, 0.02],
        "agent.encoder_tau": [0.05],
        "agent.initial_temperature": [0.1, 0.25, 0.5, 1.0],
        "agent.temperature_lr": [1e-4],
        "agent.noise_steps": [8000],
    },
}

# Version 1's settings that an agent's runs lack, with the values that they had in effect.
_ADDED: dict[str, Any] = {
    "num_envs": 1,
    "eval_task": None,
    "encoder": None,
    "obs": None,
    "network": None,
}
_ADDED |= {
    "distractor": None,
    "distractor_strength": None,
    "probe_steps": 0,
    "precision": "float32",
}
_ADDED |= {"intensity": 0.0, "pretrained": None, "freeze_encoder": False}
_ADDED |= {"aux.shuffle_labels": False, "aux.segment_length": None}
_ADDED_BY_AGENT: dict[str, dict[str, Any]] = {
    "sac": {"env.antialias": False, "model.convs": "drq"}
    | {"model.actor_trunk": True, "model.critic_norm": False, "agent.reward_scale": 1.0},
    "rainbow": {
        "env.sticky_actions": 0.0,
        "env.colour": False,
        "agent.random_warm_up": False,
        "model.renormalise": False,
    },
}
# Settings that a run of any version may lack, by one that always stands beside them.
_ADDED_BESIDE: dict[str, dict[str, Any]] = {
    "model.conv_strides": {"model.pooling": None},
    "agent.encoder_tau": {"agent.twins": "min"},
}
# Version 1 named tensors by their attribute paths. The first match counts.
_TENSOR_NAMES = {
    r"network\.convs\.": "network.encoder.",
    r"loss\.next_encoder\.module\.(1\.module\.0|2\.module)\.": "target.encoder.",
    r"loss\.next_encoder\.module\.1\.module\.1\.": "target.trunk.",
    r"loss\.rl_loss\.": "rl.",
    r"loss\.aux_losses\.curl\.key_encoder\.module\.": "aux.curl.key_encoder.module.backbone.",
    r"loss\.aux_losses\.": "aux.",
}
# These only repeated a setting, or the last update's measurement.
DROPPED = ("loss._shares", ".alpha_init", "._target_entropy", "._value_estimator.gamma")
# Version 1's optimiser held the trained weights in this order, and knew them by position.
_OPTIMISER_ORDER = (
    *("network.actor.", "network.head.", "rl.critics.", "aux.rcrl."),
    *("aux.curl.bilinear", "network.encoder.", "network.trunk.", "aux.curl.head.", "rl.log_alpha"),
)


def earlier_defaults(suite: str, preset: str, config: dict[str, Any]) -> dict[str, Any]:
    """The settings of a stored run that were the defaults when it began."""
    stored = dotted(config)
    return {
        key: stored[key]
        for (of_suite, of_preset), table in EARLIER_DEFAULTS.items()
        if of_suite in (None, suite) and of_preset in (None, preset)
        for key, values in table.items()
        if key in stored and stored[key] in values
    }


def upgrade_settings(flat: dict[str, Any]) -> dict[str, Any]:
    """Dotted settings as today's. Only version 1's have no agent.name."""
    added = {k: v for old, new in _ADDED_BESIDE.items() if old in flat for k, v in new.items()}
    flat = flat | {key: value for key, value in added.items() if key not in flat}
    if "agent.name" in flat or "aux.name" not in flat:
        return flat
    agent = "sac" if "agent.critic_tau" in flat else "rainbow"
    added = _ADDED | _ADDED_BY_AGENT[agent] | {"agent.name": agent}
    used = str(flat["aux.name"]).split("_")
    if "rcrl" in used:
        added |= {"aux.rcrl.weight": 1.0, "aux.rcrl.gradient_ratio": None}
    if "curl" in used:
        form = "atari" if agent == "rainbow" else "control"
        added |= {"aux.curl.gradient_ratio": None, "aux.curl.form": form}
    idle = [old for new, old in RELEASED_NAMES.items() if new.split(".")[1] not in used]
    kept = {key: value for key, value in flat.items() if key not in idle}
    return kept | {key: value for key, value in added.items() if key not in kept}


def upgrade_config(config: dict[str, Any]) -> dict[str, Any]:
    is_first = config["format_version"] == 1
    config = nested(upgrade_settings(dotted(config))) | {"format_version": 2}
    if is_first and "aux" in config and "env" in config:
        is_control = config["agent"]["name"] == "sac"
        of_suite = action_repeat(config["task"], DMCSettings(**config["env"])) if is_control else 0
        given = config["aux"]["threshold"]
        config["segment_threshold"] = float(of_suite if given is None else given)
    return config


def upgrade_policy(content: dict[str, Any]) -> dict[str, Any]:
    if content["format_version"] > 1:
        return content
    simulator, (channels, *sides) = content["simulator"], content["observation_shape"]
    stack = simulator["settings"]["frame_stack"] if sides else 1
    part = {"shape": [channels // stack, *sides], "image": bool(sides)}
    actions = {"count": content["actions"], "discrete": content["agent"] == "rainbow"}
    return {
        "agent": content["agent"],
        "encoder": None,
        "folders": [],
        "spaces": {"parts": {"": part}, "actions": actions, "frame_stack": stack},
        "model": content["architecture"],
        "weights": {re.sub(r"^convs\.", "encoder.", k): v for k, v in content["weights"].items()},
        "simulator": simulator,
        "evaluation_simulator": simulator,
    }


def upgrade_checkpoint(state: dict[str, Any], n_step: int) -> dict[str, Any]:
    if state["format_version"] > 1:
        return state
    old = state["experiment"]
    snapshot = old["env"] | {"frames": [{"": frame} for frame in old["env"]["frames"]]}
    experiment = {
        "agent_steps": old["agent_steps"],
        "threshold": None,
        "envs": [snapshot],
        "current": [old["current"]],
        "agent": _upgrade_agent(old["learner"]),
        "replay": _upgrade_replay(old["replay"], n_step),
        "generator": old["generator"],
        "other_generators": None,
        "cuda_generator": old["cuda_generator"],
    }
    return {"format_version": 2, "experiment": experiment, "log": state["log"]}


def tensor_name(old: str, is_sac: bool) -> str:
    pattern = next((pattern for pattern in _TENSOR_NAMES if re.match(pattern, old)), None)
    name = old if pattern is None else re.sub(pattern, _TENSOR_NAMES[pattern], old, count=1)
    name = re.sub(
        r"qvalue_network_params\.module\.mlp\.(\d)\.(\w+)",
        lambda m: f"critics.{m[2]}{int(m[1]) // 2}",
        name,
    )
    parts = ("encoder", "trunk" if is_sac else "encoder")  # Of CURL's key encoder, by position.
    return re.sub(r"backbone\.([01])\.module", lambda m: f"backbone.{parts[int(m[1])]}", name)


def _upgrade_agent(old: dict[str, Any]) -> dict[str, Any]:
    is_sac = "loss.rl_loss.log_alpha" in old["tensors"]
    kept = {name: value for name, value in old["tensors"].items() if not name.endswith(DROPPED)}
    tensors = {tensor_name(name, is_sac): value for name, value in kept.items()}
    weights = [name for name in tensors if not name.endswith(("support", "noise_in", "noise_out"))]
    trained = [name for start in _OPTIMISER_ORDER for name in weights if name.startswith(start)]
    return {
        "tensors": tensors,
        "optimizer": {trained[position]: state for position, state in old["optimizer"].items()},
        "generators": {"views": old["views"]},
        "updates": old["updates"],
    }


def _upgrade_replay(old: dict[str, Any], n_step: int) -> dict[str, Any]:
    """A row held its return R, which the rewards [R, 0, ...] sum to exactly."""
    rows, frames = dict(old["rows"]), old["frames"]
    if rows:
        returns = rows.pop("reward")
        rows["rewards"] = returns.new_zeros(len(returns), n_step)
        rows["rewards"][:, 0] = returns
        rows["env"] = rows["frame"] * 0
    return old | {
        "rows": rows,
        "frames": {
            "frames": {"": frames["frames"][:, None]},
            "slots": frames["slots"],
            "counts": [frames["count"]],
        },
        "pending": [old["pending"]],
        "episode_open": [old["episode_open"]],
    }
