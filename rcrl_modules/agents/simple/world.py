"""The video model: from a stack of frames and an action to the next frame, reward and end."""

import warnings
from itertools import pairwise
from typing import NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, dropout, one_hot

from rcrl_modules.agents.simple.latent import Latent
from rcrl_modules.agents.simple.layers import (
    ChannelNorm,
    Condition,
    Embedding,
    Halve,
    drawn,
    positions_left,
)
from rcrl_modules.agents.simple.settings import WORD, WorldSettings
from rcrl_modules.checks import SettingError
from rcrl_modules.envs.spaces import WHOLE, Spaces

PIXEL_FLOOR = 0.03  # A pixel with a lower loss gives no gradient, or the background would rule.
DOUBLINGS = 3  # The first layers double the width.
OUTCOME_HIDDEN = 128


class State(NamedTuple):
    stack: Tensor  # uint8 [B, frames * C, H, W], oldest first.
    memory: Tensor


class WorldModel(nn.Module):
    rewards: Tensor  # What each class stands for. NaN: none yet.

    def __init__(self, spaces: Spaces, settings: WorldSettings) -> None:
        super().__init__()
        if settings.latent_bits % WORD:
            raise SettingError(
                f"model.latent_bits must be a multiple of {WORD}; got {settings.latent_bits}"
            )
        self.settings, self.actions = settings, spaces.actions.count
        (self.channels, *sides), stacked = spaces.parts[WHOLE].frame_shape, spaces.shapes[WHOLE][0]
        widths = [settings.width * 2 ** min(n, DOUBLINGS) for n in range(settings.depth + 1)]
        (width, *_, inner), seen = widths, stacked + settings.memory
        flat = inner * positions_left(sides, settings.depth)
        self.gates = nn.Conv2d(seen, 2 * settings.memory, 3, padding=1) if settings.memory else None
        self.embed = Embedding(seen, width, sides)
        self.down = nn.ModuleList(
            nn.Sequential(Halve(a, b), nn.ReLU(), ChannelNorm(b)) for a, b in pairwise(widths)
        )
        self.middle = nn.ModuleList(nn.Conv2d(inner, inner, 3, padding=1) for _ in range(2))
        self.middle_norm = ChannelNorm(inner)
        self.up = nn.ModuleList(nn.ConvTranspose2d(b, a, 4, 2) for a, b in pairwise(widths))
        self.up_norms = nn.ModuleList(map(ChannelNorm, widths[:-1]))
        self.act, cause = Condition(self.actions, inner), self.actions + settings.latent_bits
        self.causes = nn.ModuleList(Condition(cause, each) for each in [*widths[1:], inner])
        self.to_pixels = nn.Linear(width, self.channels * settings.levels)
        self.to_copy = nn.Linear(width, self.channels)
        self.to_outcome = nn.Sequential(
            nn.Linear(flat + width, OUTCOME_HIDDEN),
            nn.ReLU(),
            nn.Linear(OUTCOME_HIDDEN, settings.reward_classes + 1),
        )
        shape = [stacked + self.channels, *sides]
        self.latent = Latent(shape, self.actions, flat, settings) if settings.latent_bits else None
        self.register_buffer("rewards", torch.full((settings.reward_classes,), torch.nan))
        self.to(memory_format=torch.channels_last)

    def start(self, stack: Tensor) -> State:
        memory = torch.zeros_like(stack[:, :1], dtype=torch.float32)
        return State(self.rounded(stack), memory.repeat(1, self.settings.memory, 1, 1))

    @torch.no_grad()
    def step(self, state: State, action: Tensor) -> tuple[State, Tensor, Tensor]:
        """Draws a latent and takes its likeliest frame. The reward and the end are drawn too."""
        pixels, outcome, memory, _ = self(state, action)
        chance = outcome[:, -1].sigmoid() * self.settings.predicts_ends
        ends = torch.rand_like(chance) < chance
        reward = self.rewards[drawn(outcome[:, :-1].masked_fill(self.rewards.isnan(), -1e9))]
        return State(self._pushed(state.stack, self._likeliest(pixels)), memory), reward, ends

    def losses(self, steps: TensorDictBase, valid: Tensor, warmth: float) -> dict[str, Tensor]:
        """Of replay rows [B, T] in time order. `warmth` is the chance of reading its own frame."""
        state, found = self.start(steps["observation"][:, 0]), []
        for step in steps.unbind(1):
            truth = self.rounded(step["next", "observation"][:, -self.channels :])
            pixels, outcome, memory, latent = self(state, step["action"], truth, warmth)
            wanted = self._level(truth).permute(0, 2, 3, 1).flatten()
            surprise = cross_entropy(pixels.flatten(0, -2), wanted, reduction="none")
            reward = (step["next", "reward"] == self.rewards).byte().argmax(1)
            end = binary_cross_entropy_with_logits(
                outcome[:, -1], step["next", "terminated"][:, 0].float(), reduction="none"
            )
            frame = (surprise - PIXEL_FLOOR).relu().view(len(step), -1).mean(1)
            reward = cross_entropy(outcome[:, :-1], reward, reduction="none")
            found.append(torch.stack([frame, reward, end * self.settings.predicts_ends, latent]))
            is_own = torch.rand(len(step), 1, 1, 1, device=truth.device) < warmth
            newest = self._likeliest(pixels).where(is_own, truth)
            state = State(self._pushed(state.stack, newest), memory)
        means = (torch.stack(found, 2) * valid).sum((1, 2)) / valid.sum()
        names = ("frame", "reward", "end", "latent")
        return {f"loss_model_{name}": mean for name, mean in zip(names, means, strict=True)}

    def forward(
        self, state: State, action: Tensor, truth: Tensor | None = None, warmth: float = 1
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Logits of pixels [B, H, W, C, levels] and of outcomes, memory, and the latent's loss."""
        frames, memory = state.stack.float(), state.memory
        spread, mean = torch.std_mean(frames, (1, 2, 3), keepdim=True)
        frames, cause = (frames - mean) / (spread + 1), one_hot(action, self.actions).float()
        if self.gates is not None:
            keep, fresh = self.gates(torch.cat([frames, memory], 1)).float().chunk(2, 1)
            memory = fresh.tanh().lerp(memory, keep.sigmoid())
        x, skips = self.embed(torch.cat([frames, memory], 1)), []
        for down in self.down:
            skips.append(x)
            x = down(dropout(x, self.settings.dropout, self.training))
        x, latent_loss = self.act(x, cause), torch.zeros_like(cause[:, 0])
        if self.latent is not None:
            if truth is None:
                bits = self.latent.guess(x.flatten(1))
            else:
                change = (truth.float() - state.stack[:, -self.channels :]) / (spread + 1)
                both = torch.cat([frames, change], 1)
                bits, latent_loss = self.latent.infer(both, cause, x.flatten(1), warmth)
            cause = torch.cat([cause, bits], 1)
        x = self.middle[0](self.causes[-1](x, cause)).relu()
        x = inner = self.middle_norm(x + self.middle[1](x).relu())
        for n, skip in reversed([*enumerate(skips)]):
            x = self.up[n](self.causes[n](x, cause))[..., 2:, 2:]  # Undoes `Halve`'s padding.
            x = self.up_norms[n](x[..., : skip.shape[2], : skip.shape[3]].relu() + skip)
        outcome = self.to_outcome(torch.cat([inner.flatten(1), x.amax((2, 3))], 1))
        x = x.permute(0, 2, 3, 1)
        # A pixel's last level has a logit of its own, so that no update is spent on copying.
        last = self._level(state.stack[:, -self.channels :]).permute(0, 2, 3, 1)[..., None]
        pixels = self.to_pixels(x).unflatten(-1, (self.channels, -1))
        pixels = pixels.scatter_add(-1, last, self.to_copy(x)[..., None])
        return pixels.float(), outcome.float(), memory, latent_loss

    def admit(self, rewards: Tensor) -> None:
        """Gives a class to each reward that has none yet."""
        known = self.rewards[~self.rewards.isnan()]
        values = torch.cat([known, rewards[~torch.isin(rewards, known)].unique()])
        if len(values) > len(self.rewards):
            raise SettingError(
                f"SimPLe predicts a reward as one of model.reward_classes={len(self.rewards)} "
                f"values, and this task has given {len(values)}. Start a new run with more "
                "classes, or with its rewards rounded"
            )
        self.rewards[: len(values)] = values

    def check_levels(self, steps: TensorDictBase) -> None:
        before, after = (
            s["observation"][:, -self.channels :].flatten(1) for s in (steps, steps["next"])
        )
        changes, kept = (before != after).any(1), (self._level(before) != self._level(after)).any(1)
        if 2 * kept.sum() < changes.sum():
            warnings.warn(
                f"With pixels rounded to model.levels={self.settings.levels}, most steps no longer "
                "change the image, so the agent may be blind. Use model.levels=256",
                stacklevel=1,
            )

    def rounded(self, frames: Tensor) -> Tensor:
        return frames if self.settings.levels == 256 else self._value(self._level(frames))

    def _level(self, frames: Tensor) -> Tensor:
        return (frames * ((self.settings.levels - 1) / 255)).round_().long()

    def _value(self, levels: Tensor) -> Tensor:
        return (levels * (255 / (self.settings.levels - 1))).round_().byte()

    def _likeliest(self, pixels: Tensor) -> Tensor:
        return self._value(pixels.max(-1).indices).permute(0, 3, 1, 2)

    def _pushed(self, stack: Tensor, frame: Tensor) -> Tensor:
        return torch.cat([stack[:, self.channels :], frame], 1)
