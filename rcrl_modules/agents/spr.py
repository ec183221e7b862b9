"""SPR (Schwarzer et al., 2021): a wider Rainbow, whose latent prediction is always on."""

from dataclasses import dataclass

from rcrl_modules.agents.rainbow import Rainbow
from rcrl_modules.settings import setting


@dataclass(kw_only=True)
class SPRAgent(Rainbow):
    """For Discrete actions. presets.py has its network, schedule and form of the loss."""

    name = "spr"
    _title = "SPR"
    _losses = ("spr",)
    target_every: int = setting(1, 1)
    random_warm_up: bool = True
