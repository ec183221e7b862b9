import torch
from tensordict.nn import TensorDictModule

from rcrl_modules import PairDiscriminator, RCRLLoss
from rcrl_modules.auxiliary.rcrl import RCRL
from rcrl_recipes.compose import compose_experiment


def random_play(seed, steps):
    experiment = compose_experiment(
        "rainbow_atari", "task=alien", "device=cpu", f"seed={seed}", "aux.threshold=0"
    )
    env, current = experiment.envs[0], experiment.envs[0].reset()
    for _ in range(steps):
        step, current = env.step_and_maybe_reset(env.rand_action(current))
        experiment.replay.add(step)
    return experiment


def test_held_out_auc_passes_0_9_within_400_updates_on_alien():
    held_out = random_play(1, 2000).replay.sample_probe(512, torch.Generator().manual_seed(0))
    experiment = random_play(0, 4000)
    network, discriminator = experiment.agent.network, PairDiscriminator(576)
    embed = TensorDictModule(network.embed, ["observation", "action"], ["embedding"])
    loss = RCRLLoss(discriminator, embed)
    parameters = [*network.parameters(), *discriminator.parameters()]
    optimizer = torch.optim.Adam(parameters, lr=1e-4, eps=1.5e-4, fused=True)
    before = RCRL().probe(loss, held_out)["discriminator_auc"]
    for _ in range(400):
        optimizer.zero_grad()
        loss(experiment.replay.sample(32))["loss_rcrl"].backward()
        optimizer.step()
    after = RCRL().probe(loss, held_out)["discriminator_auc"]
    print(f"held-out AUC: {before:.3f} before, {after:.3f} after")
    assert before < 0.8
    assert after > 0.9
