"""Your own encoder, with batch norm, on the pixels that an environment renders.

python examples/own_encoder.py        # a smoke run; add "cpu" for a real one
python recipes/train.py task=gym:Pendulum-v1 obs=pixels encoder=examples/own_encoder.py:Encoder
"""

import sys

from torch import nn

import rcrl_modules as rcrl


class Encoder(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(spec.shape[0], 16, 4, stride=4),
            nn.BatchNorm2d(16),
            nn.ReLU(),
            nn.Conv2d(16, 16, 3, stride=2),
            nn.ReLU(),
        )

    def forward(self, images):  # uint8 [B, C, H, W]. The output may have any shape [B, ...].
        return self.layers(images / 255)


if __name__ == "__main__":
    preset = sys.argv[1] if len(sys.argv) > 1 else "smoke"
    settings = {"obs": "pixels", "env": {"action_repeat": 4}, "preset": preset, "resume": "auto"}
    run = rcrl.train("gym:Pendulum-v1", encoder=Encoder, **settings)
    policy = rcrl.load_policy(run.run_dir, encoder=Encoder)  # A policy file holds no code.
    print(f"Score {run.score:.0f}, from observations of shape {policy.network.observation_shape}")
