"""TorchRL's SAC loss on features that were encoded outside it."""

from tensordict import TensorDict, TensorDictBase
from torchrl.objectives import SACLoss


class FeatureSACLoss(SACLoss):
    """Lets the critic's gradient reach the features, and never the actor's.

    The stock `forward` gives both terms the same inputs, so the actor would train the encoder.
    Set `train_actor` to False on the updates that skip the actor and the temperature.
    """

    train_actor = True

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        losses = {"loss_qvalue": self.qvalue_v2_loss(tensordict)[0]}
        if self.train_actor:
            inputs = tensordict.select(*self.actor_network.in_keys, *self.qvalue_network.in_keys)
            losses["loss_actor"], info = self.actor_loss(inputs.detach())
            losses["loss_alpha"] = self.alpha_loss(info["log_prob"]).mean()
            losses["alpha"] = self.log_alpha.detach().exp()
            losses["entropy"] = -info["log_prob"].mean()
        return TensorDict(losses)
