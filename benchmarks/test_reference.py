"""A step on Ms. Pac-Man against Kaixhin/Rainbow's, on one thread and with one allocator.

make bench-reference REFERENCE=path/to/Rainbow
"""

import os
import sys
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch

from rcrl_modules.machine import running_on
from rcrl_recipes.compose import compose_experiment

STEPS = 4
WARM_UP = 1600  # The published one. With few rows, the reference's sampler can loop for ever.
# Each with the least speed that we accept, over the reference's.
METHODS = {
    "reference": None,
    "method=erainbow": 1.5,
    "method=erainbow_sa": None,
    "aux.pairing=in_batch": None,
    "method=rcrl": 0.85,
}
# The data-efficient settings, under the reference's names.
SETTINGS = SimpleNamespace(
    **{"game": "ms_pacman", "seed": 0, "device": torch.device("cpu"), "model": None},
    **{"max_episode_length": 108_000, "history_length": 4, "batch_size": 32, "discount": 0.99},
    **{"architecture": "data-efficient", "hidden_size": 256, "noisy_std": 0.1, "multi_step": 20},
    **{"atoms": 51, "V_min": -10, "V_max": 10, "priority_weight": 0.4, "priority_exponent": 0.5},
    **{"learning_rate": 1e-4, "adam_eps": 1.5e-4, "norm_clip": 10},
)


@pytest.mark.skipif("REFERENCE" not in os.environ, reason="needs a checkout of Kaixhin/Rainbow")
@pytest.mark.parametrize("method", METHODS)
def test_against_the_reference(measure, method, monkeypatch):
    with running_on(SETTINGS.device, threads=1, seed=0):
        if method == "reference":
            step = reference_step(os.environ["REFERENCE"], monkeypatch)
        else:
            overrides = method, "device=cpu", f"learning_starts={WARM_UP}"
            step = compose_experiment("rainbow_atari", *overrides).step
        for _ in range(WARM_UP + 8):
            step()
        measure(
            lambda: [step() for _ in range(STEPS)],
            f"reference {STEPS} steps",
            method.partition("=")[2] or method,
            baseline=method == "reference",
            at_least=METHODS[method],
        )


def reference_step(checkout, monkeypatch):
    """It needs OpenCV. Its emulator's package is no longer built, so ale-py stands in."""
    import ale_py

    emulator = SimpleNamespace(
        ALEInterface=ale_py.ALEInterface,
        get_game_path=lambda game: str(ale_py.roms.get_rom_path(game)),
    )
    monkeypatch.setitem(sys.modules, "atari_py", emulator)
    monkeypatch.syspath_prepend(checkout)
    env = import_module("env").Env(SETTINGS)
    agent = import_module("agent").Agent(SETTINGS, env)
    memory = import_module("memory").ReplayMemory(SETTINGS, 100_000)
    now = SimpleNamespace(frames=env.reset(), steps=0)

    def step():
        agent.reset_noise()
        frames, reward, ended = env.step(action := agent.act(now.frames))
        memory.append(now.frames, action, min(reward, 1), ended)
        now.frames, now.steps = env.reset() if ended else frames, now.steps + 1
        if now.steps > WARM_UP:
            agent.learn(memory)

    return step
