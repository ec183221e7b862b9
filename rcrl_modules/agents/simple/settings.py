"""The video model's `model.*` settings. The defaults are the published sizes."""

from dataclasses import dataclass

from rcrl_modules.settings import setting

WORD = 8  # Bits of the latent that are guessed at once.


@dataclass(kw_only=True)
class WorldSettings:
    width: int = setting(96, 2)  # The model's channels at full size.
    depth: int = setting(6, 1)  # How often it halves the frame.
    memory: int = setting(64, 0)  # The channels of its recurrent state. 0: none.
    latent_bits: int = setting(128, 0)  # A multiple of 8. 0: a deterministic model.
    # The share of the bits that training takes from the LSTM's guess, after the warm-up.
    guessed_bits: float = setting(0.5, 0, 1)
    levels: int = setting(256, 2, 256)  # Of a colour. The policy's frames are rounded to them too.
    reward_classes: int = setting(3, 1)  # The most different rewards that the task may give.
    predicts_ends: bool = False  # Otherwise imagined play never terminates.
    dropout: float = setting(0.15, 0, 0.9)
