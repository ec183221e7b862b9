"""Your own auxiliary loss, beside RCRL: inverse dynamics.

python examples/own_loss.py        # a smoke run; add "cpu" to learn the task
python recipes/train.py task=gym:CartPole-v1 aux=examples/own_loss.py:InverseDynamics
"""

import sys
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import rcrl_modules as rcrl


@dataclass
class InverseDynamics(rcrl.Auxiliary):
    """Tells the action from the features before and after it."""

    hidden: int = 128  # On the command line: aux.inverse_dynamics.hidden=64

    def needs(self):
        return rcrl.Needs(future_steps=1, online=["future"])

    def build(self, host):
        first, last = (
            nn.Linear(2 * host.features, self.hidden),
            nn.Linear(self.hidden, host.actions),
        )
        return nn.Sequential(first, nn.ReLU(), last)

    def loss(self, module, batch):
        guess = module(torch.cat([batch["features"], batch["future", "features"][:, 0]], -1))
        action = batch["action"]
        if action.is_floating_point():
            return mse_loss(guess, action)
        accuracy = (guess.argmax(-1) == action).float().mean()
        return {"loss": cross_entropy(guess, action), "accuracy": accuracy}


if __name__ == "__main__":
    preset = sys.argv[1] if len(sys.argv) > 1 else "smoke"
    aux = ["rcrl", InverseDynamics(weight=0.5)]
    run = rcrl.train("gym:CartPole-v1", aux=aux, preset=preset, resume="auto")
    print(f"Score {run.score:.0f}. See inverse_dynamics_accuracy in {run.run_dir / 'metrics.csv'}")
