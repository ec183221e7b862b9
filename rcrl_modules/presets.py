"""What each suite, preset and shorthand changes from the dataclasses' defaults.

A table named after an agent applies to that agent alone. A function is called on the other
settings. To change a released value, add the old one to `compat.EARLIER_DEFAULTS`.
"""

import math
from collections.abc import Callable
from typing import Any

from rcrl_modules.checks import SettingError, check_choice
from rcrl_modules.envs.dmc import action_repeat, state_size

Layer = dict[str, Any]
_BOUNDED = {"aux.spr.distance": "squared"}  # SAC's features pass through a tanh.


def _in_batch_if_even(run: Any) -> str:
    return "all_pairs" if run.agent.batch_size % 2 else "in_batch"


def _three_steps(run: Any) -> int:
    return max(1, min(3, run.learning_starts // run.num_envs))  # The first update needs a return.


def _short_warm_up(run: Any) -> int:
    return max(100, 10 * run.num_envs)


def _discount_by_repeat(run: Any) -> float:
    return float(round(0.995 ** action_repeat(run.task, run.env), 3))


def _learnable_strength(run: Any) -> float | None:
    """At 1, the small networks learn little within their budget."""
    return {"balls": 0.03, "colour": 0.2, "camera": 0.5}.get(run.distractor)


def _rollout(steps: int) -> Callable[[Any], int]:
    def at_least(run: Any) -> int:
        unit = math.lcm(run.num_envs, run.agent.batch_size)
        return -(-steps // unit) * unit

    return at_least


# The settings of CURL (Srinivas et al., 2020) and DrQ (Kostrikov et al., 2020).
CONTROL: dict[str, Layer] = {
    "all": {"env_steps": 500_000, "obs": "pixels", "augment": "shift", "sac": _BOUNDED},
    "paper": {},
    # Smaller images and networks, for 100k environment steps on one CPU core.
    "cpu": {
        "env_steps": 100_000,
        "checkpoint_every": 10_000,
        "learning_starts": 500,
        "shift": 1,
        "eval.episodes": 5,
        "replay.n_step": _three_steps,
        "aux.gradient_ratio": lambda run: 1.0 if "spr" in run.aux.name.split("_") else 0.3,
        "aux": {"pairing": _in_batch_if_even, "hidden": 64},
        "aux.spr.hidden": 128,
        "aux.z_learning.hidden": 64,
        "env": {"frame_stack": 2, "fast_render": True, "antialias": True},
        "model": {"image_size": 48, "conv_strides": [2, 2, 1], "conv_channels": 16},
        "sac": {
            "model": {"frame_differences": True, "hidden": 128},
            "model.actor_trunk": False,
            "model.critic_norm": True,
            "agent": {"batch_size": 128, "discount": 0.98, "critic_tau": 0.04, "encoder_tau": 0.1},
            # Rewards are summed over the action repeat.
            "agent.initial_temperature": lambda run: action_repeat(run.task, run.env) / 8,
            "agent.temperature_lr": 5e-4,
        },
    },
    # Every part of a real run, in under a minute. It learns nothing.
    "smoke": {
        "env_steps": 1200,
        "learning_starts": 40,
        "log_every": 200,
        "checkpoint_every": 200,
        "probe_steps": 60,
        "shift": 2,
        "eval": {"every": 400, "episodes": 2},
        "replay.capacity": 1000,
        "env": {"episode_env_steps": 200, "fast_render": True},
        "model": {"image_size": 32, "conv_strides": [2, 2], "conv_channels": 16},
        "agent.batch_size": 16,
        "sac": {"model.hidden": 64},
    },
    # 50 features would be narrower than the state of the larger bodies.
    "obs=state": {"augment": "none", "sac": {"model.features": 256}},
    "cpu obs=pixels": {
        "distractor_strength": _learnable_strength,
        "sac": {
            "model.pooling": 3,
            "agent": {"twins": "mean", "initial_temperature": 0.1},
            # The same horizon and the same size of reward at any action repeat.
            "agent.discount": _discount_by_repeat,
            "agent.reward_scale": lambda run: 1 / action_repeat(run.task, run.env),
        },
    },
    # Features with room to spare keep a distractor, as long as it is predictable.
    "cpu obs=state": {
        "aux.pairing": "all_pairs",
        "sac": {"model.features": lambda run: max(16, 2 * state_size(run.task))},
    },
}

# Data-efficient Rainbow (van Hasselt et al., 2019) on Atari-100k, which already fits a CPU.
ATARI: dict[str, Layer] = {
    "all": {
        "env_steps": 400_000,  # Emulator frames: 100k agent steps.
        "learning_starts": 1600,
        "log_every": 4000,
        "checkpoint_every": 40_000,
        "eval.every": 40_000,
        "replay.n_step": 20,
        "model.convs": "data_efficient",
        "aux": {"curl_weight": None, "curl_momentum": 0.999, "curl.form": "atari"},
    },
    "paper": {},
    "cpu": {},
    "smoke": {
        "env_steps": 1600,
        "learning_starts": 100,
        "log_every": 200,
        "checkpoint_every": 400,
        "probe_steps": 60,
        "eval": {"every": 800, "episodes": 2},
        "replay.capacity": 1000,
        "env.episode_env_steps": 1000,
        "agent.batch_size": 16,
        "rainbow": {"agent.target_every": 50},
    },
}

# The user's own tasks. A shift would hide where things are in a small image, so it is off.
OWN: dict[str, Layer] = {
    "all": {
        "env_steps": 100_000,
        "replay.n_step": _three_steps,
        "aux.gradient_ratio": 0.3,
        "model.convs": "convs",
        "sac": _BOUNDED,
        "rainbow": {"model.value_limit": None, "agent.random_warm_up": True},
    },
    "paper": {},
    "cpu": {
        "env_steps": 20_000,
        "learning_starts": 500,
        "log_every": 1000,
        "checkpoint_every": 5000,
        "shift": 2,
        "eval.every": 2000,
        "aux": {"pairing": _in_batch_if_even, "hidden": 64},
        "env.image_size": 64,
        "model.conv_channels": 16,
        "sac": {
            "model": {"features": 64, "hidden": 128},
            "agent": {"batch_size": 128, "discount": 0.98, "critic_tau": 0.02},
            "agent.temperature_lr": 1e-3,
        },
        "rainbow": {
            "model": {"hidden": 128, "noise_scale": 0.5},
            "agent": {"batch_size": 64, "lr": 5e-4, "target_every": 100},
        },
    },
    "smoke": {
        "env_steps": lambda run: 2 * _short_warm_up(run) * run.env.action_repeat,
        "learning_starts": _short_warm_up,
        "log_every": 50,
        "checkpoint_every": 100,
        "probe_steps": 60,
        "shift": 2,
        "eval": {"every": 100, "episodes": 2},
        "replay.capacity": 1000,
        "env": {"episode_env_steps": 100, "image_size": 32},
        "model": {"conv_channels": 16, "hidden": 32},
        "agent.batch_size": 16,
    },
    "obs=pixels": {"augment": "shift", "env.frame_stack": 3},
}

_NATURE = {"augment": "shift", "intensity": 0.05, "replay.n_step": 10, "model.convs": "canonical"}
_SMALL_Q = {"model.hidden": 128, "agent": {"batch_size": 64, "lr": 5e-4, "target_every": 100}}
# What the later agents change: always, on a suite, under a preset, on both, or on both and `obs`.
AGENTS: dict[str, dict[str, Layer]] = {
    "drq_eps": {
        "atari": _NATURE,
        "gym cpu": _SMALL_Q,
        "smoke": {"model.hidden": 32, "agent.epsilon_steps": 100},
    },
    "spr": {
        "all": {
            "model": {"renormalise": True, "noise_scale": 0.5},
            # The reference's weight is 5, on a squared distance of twice our cosine one.
            "aux.spr": {"spatial": True, "steps": 5, "weight": 10, "reward_weight": 0},
        },
        "atari": _NATURE | {"updates_per_step": 2},
        "atari paper": {"learning_starts": 2000},
        "atari cpu": {"learning_starts": 2000},
        "gym": {"model.value_limit": None, "aux.spr": {"weight": 1, "gradient_ratio": 0.3}},
        "gym cpu": _SMALL_Q,
        "smoke": {"model.hidden": 32, "updates_per_step": 0.25},
    },
    "drqv2": {
        "all": _BOUNDED | {"replay.n_step": _three_steps},
        "dmc paper": {
            "env.action_repeat": 2,
            "replay.capacity": 250_000,
            "learning_starts": 2000,
            "updates_per_step": 0.5,
        },
        "cpu": {
            "model": {"hidden": 128, "critic_norm": True, "actor_trunk": False},
            "agent": {"batch_size": 128, "lr": 1e-3, "discount": 0.98, "critic_tau": 0.02},
            "agent.noise_steps": 8000,
        },
        "dmc cpu": {"model.frame_differences": True},
        "dmc cpu obs=pixels": {
            "model.pooling": 3,
            "agent": {"discount": _discount_by_repeat, "critic_tau": 0.04, "noise_steps": 4000},
        },
        "smoke": {"model.hidden": 32, "agent.noise_steps": 100},
    },
    "ppo": {
        "all": {
            "augment": "none",  # The policy that is corrected must be the one that acted.
            "aux.pairing": "all_pairs",
            "agent.rollout": _rollout(1024),
            "replay": {"n_step": 1, "capacity": lambda run: run.agent.rollout},
            "learning_starts": lambda run: run.agent.rollout,
        },
        "gym cpu": {
            "env_steps": 60_000,
            "eval.every": 10_000,
            "log_every": 4096,
            "agent.discount": 0.97,
        },
        "atari": {"model.hidden": 512, "agent": {"epochs": 4, "clip": 0.1, "entropy_weight": 0.01}},
        "smoke": {"agent": {"rollout": _rollout(48), "epochs": 2}, "model.hidden": 32},
    },
    "simple": {
        "all": {
            "augment": "none",
            "aux.pairing": "all_pairs",
            "replay.n_step": 1,
            "learning_starts": lambda run: run.agent.round_steps,
            "env.frame_stack": 4,
        },
        "gym": {"model": {"predicts_ends": True, "reward_classes": 16}},
        "atari paper": {"env.colour": True, "model.convs": "simple"},
        "cpu": {
            "model": {"width": 8, "depth": 4, "memory": 0, "latent_bits": 16, "levels": 16},
            "model.guessed_bits": 0,  # With so few bits and updates, guesses drown the true ones.
            "model.dropout": 0,
            "agent": {"model_updates": 700, "model_frames": 3, "model_lr": 2e-3, "iterations": 30},
            "agent.model_warm_up": 1500,
            "agent.model_cool_down": 0.5,
            "agent.batch_size": 100,
            "agent.lr": 1e-3,
        },
        "gym cpu": {
            "env_steps": 4000,
            "env.frame_stack": 2,
            "log_every": 2000,
            "model.depth": 3,
            "model.latent_bits": 8,  # With 16, the LSTM often draws a frame that cannot occur.
            "agent": {"round_steps": 2000, "model_batch_size": 16, "model_frames": 2},
            "agent.horizon": 25,
            "agent.discount": 0.9,
            "agent.clip": 0.2,
        },
        "smoke": {
            "model": {"width": 4, "depth": 3, "memory": 2, "latent_bits": 16, "levels": 8},
            "model.hidden": 32,
            "agent": {"round_steps": 100, "model_updates": 2, "model_frames": 2, "iterations": 1},
            "agent.model_warm_up": 4,
            "agent.rollout": 16,
            "agent.horizon": 4,
        },
    },
}

# The settings whose functions read the task. A report pools tasks that differ only by these.
BY_TASK = ("model.features", "agent.discount", "agent.reward_scale", "agent.initial_temperature")
SUITES = {"dmc": CONTROL, "atari": ATARI, "gym": OWN}
PRESETS = ("paper", "cpu", "smoke")
# By agent. The first is its default.
NETWORKS: dict[str, dict[str, Layer]] = {
    "rainbow": {
        "erainbow_sa": {"model.action_embedding": True},
        "erainbow": {},
        # Canonical Rainbow (Hessel et al., 2018).
        "rainbow": {
            "learning_starts": 20_000,
            "updates_per_step": 0.25,  # So the target's 2,000 updates are 8,000 agent steps.
            "replay.n_step": 3,
            "model": {"convs": "canonical", "hidden": 512},
            "agent.lr": 6.25e-5,
        },
    }
}
# RCRL's loss as published, whatever the preset says.
FORMS: dict[str, Layer] = {
    "published": {"aux": {"pairing": "triplet", "weight": 1, "gradient_ratio": None}}
}


def layers(suite: str, agent: str, preset: str, given: Layer) -> list[Layer]:
    """From the lowest to the highest. `given` may choose a network, observation and form."""
    tables, networks = SUITES[suite], NETWORKS.get(agent, {})
    check_choice("preset", preset, PRESETS)
    found = [tables["all"]]
    if network := given.get("network") or next(iter(networks), None):
        if not networks:
            raise SettingError(f"agent={agent} has no choice of network; got network={network}")
        check_choice("network", network, networks)
        found.append(networks[network] | {"network": network})
    found.append(tables[preset])
    if (obs := given.get("obs", tables["all"].get("obs"))) is not None:
        found += [tables.get(name, {}) for name in (f"obs={obs}", f"{preset} obs={obs}")]
    names = ("all", suite, preset, f"{suite} {preset}", f"{suite} {preset} obs={obs}")
    found += [AGENTS.get(agent, {}).get(name, {}) for name in names]
    if (form := given.get("form")) is not None:
        check_choice("form", form, FORMS)
        found.append(FORMS[form])
    return [each for layer in found for each in (layer, layer.get(agent, {}))]
