"""`pretrain`: auxiliary losses alone train an encoder on stored data."""

import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule

from rcrl_modules.agents import SHIPPED
from rcrl_modules.agents.base import Agent, Clock
from rcrl_modules.checks import SettingError, check_range, warn
from rcrl_modules.data.replay import FrameReplay
from rcrl_modules.envs.spaces import Actions, Observation
from rcrl_modules.envs.tasks import Task, find_task
from rcrl_modules.extras import require
from rcrl_modules.machine import running_on
from rcrl_modules.models.network import Network
from rcrl_modules.models.precision import allowing_tf32
from rcrl_modules.objectives.targets import move_towards
from rcrl_modules.offline.encoder_file import fitted_to_encoder, load_encoder, save_encoder
from rcrl_modules.offline.feed import steps_of, threshold_of
from rcrl_modules.offline.sources import Source, StoredReplay, open_data
from rcrl_modules.policy import read_policy_file
from rcrl_modules.seeds import make_generator
from rcrl_modules.settings import convert, dotted
from rcrl_modules.training.plan import Plan, make_plan

__all__ = ["pretrain"]

TARGET_TAU = 0.01
LOGGED_ROWS = 20
PROBE_PAIRS = 128
# Those of `train`'s settings that have an effect here.
USED: tuple[str, ...] = (
    "aux",
    "encoder",
    "preset",
    "seed",
    "device",
    "threads",
    "precision",
    "pretrained",
    "obs",
)
USED += ("network", "augment", "shift", "intensity", "env.", "model.", "replay.")
USED += ("agent.name", "agent.batch_size")
# There is no RL gradient to take a share of, and PPO's replay would be one rollout.
DEFAULTS = {"aux.gradient_ratio": None, "aux.spr.gradient_ratio": None, "replay.capacity": 100_000}


def pretrain(
    data: Any,
    aux: Any = "rcrl",
    encoder: str | Callable[..., Any] | None = None,
    *,
    task: str | Callable[[], Any] | None = None,
    updates: int = 5000,
    lr: float = 1e-3,
    run_dir: str | Path = "runs/pretrained",
    **settings: Any,
) -> Path:
    """Trains an encoder on stored steps, and returns the folder for `train(pretrained=...)`.

    The data passes once through a replay of `replay.capacity` rows, and the rest stays on its disk.

    Args:
        data: a TensorDict of steps [..., T] or its memmap folder, a Minari dataset or its id, or a
            run folder with a checkpoint.
        aux: as in `train`.
        encoder: likewise.
        task: where the data is from. It gives the spaces and the presets, and is not played.
        settings: those of `train` that shape the network, the batches and the losses.
    """
    require("recipes", "matplotlib", "psutil", "tqdm", "yaml")
    check_range("updates", updates := convert("updates", updates, int), 1)
    check_range("lr", lr := convert("lr", lr, float), 0)
    if (folder := Path(run_dir).expanduser()).exists() and any(folder.iterdir()):
        raise SettingError(
            f"{folder} is not empty, and is never overwritten. Choose another run_dir"
        )
    given = {"aux": aux} | ({} if encoder is None else {"encoder": encoder}) | dotted(settings)
    source, plan, largest_reward = _open(data, task, given)
    plan = fitted_to_encoder(plan)
    if not plan.losses or any(getattr(x, "labels", None) == "critic" for x in plan.losses.values()):
        raise SettingError("pretrain needs an auxiliary loss, and one that reads no critic")
    if sum(source.lengths) < 2:
        raise SettingError(f"the data has {sum(source.lengths)} steps")
    with running_on(plan.device, plan.settings.threads, plan.settings.seed):
        network = plan.settings.agent.Network(source.spaces, plan.settings.model, plan.encoder)
        if not any(p.requires_grad for p in network.backbone().parameters()):
            raise SettingError("this encoder has no weights to train")
        load_encoder(network, plan)
        with allowing_tf32(plan.settings.precision):
            _run(source, _Pretrainer(network, plan, lr), largest_reward, updates, folder)
    return folder


def _open(data: Any, task: Any, given: dict[str, Any]) -> tuple[Source, Plan, float | None]:
    from rcrl_modules.training.run_folder import method_settings, read_config

    if unused := [name for name in given if name != "agent" and not name.startswith(USED)]:
        raise SettingError(f"pretrain has no use for {unused[0]}. Its own are updates and lr")
    given = DEFAULTS | given
    if isinstance(data, str | Path) and (Path(data).expanduser() / "config.yaml").is_file():
        run_dir = Path(data).expanduser()
        source: Source = StoredReplay(run_dir, config := read_config(run_dir))
        source.origin = method_settings(config) | {"env_steps": config["env_steps"]}
        # Not a setting: it may differ between seeds whose encoders are to share a name.
        source.threshold = None if "aux.threshold" in given else config.get("segment_threshold")
        if task is not None and (name := find_task(task).name) != config["task"]:
            raise SettingError(f"{run_dir} is a run on {config['task']}, and not on {name}")
        is_own = read_policy_file(run_dir)["simulator"]["suite"] == "gym"
        task = _stand_in(source.name, source.spaces.actions) if is_own else config["task"]
        played = {k: v for k, v in dotted(config).items() if k.startswith("env.")}
        if idle := [name for name, value in played.items() if given.get(name, value) != value]:
            warn(f"{' and '.join(idle)} cannot change the steps that {run_dir} has stored")
        given = _from_the_run(config, given) | given | played
        return source, make_plan({"task": task} | given), None
    source = open_data(data, pixels=(pixels := given.get("obs") == "pixels"))
    if task is None:
        plan = make_plan({"task": _stand_in(source.name, source.own_actions(1.0))} | given)
        source.spaces = source.own_spaces(plan.settings.env, pixels=pixels)
        return source, plan, None
    plan = make_plan({"task": task} | given)
    with closing(plan.task.simulator(plan.settings)) as simulator:
        source.spaces, source.blank_history = simulator.spaces, simulator.blank_history
        source.reward_limit = simulator.reward_limit
        return source, plan, simulator.largest_reward


def _from_the_run(config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """What it observed and, unless another agent or preset is given, its network."""
    agent = config["agent"]["name"] if config["agent"]["name"] in SHIPPED else None
    own = {"agent": agent, "preset": config["preset"]}
    is_same = agent and all(given.get(name, value) == value for name, value in own.items())
    wanted = ("obs", "encoder", "augment", *("network", "shift", "model.") * bool(is_same))
    own |= {name: value for name, value in dotted(config).items() if name.startswith(wanted)}
    # A network's null, such as no pooling, is a choice that the preset must not fill in.
    return {k: v for k, v in own.items() if v is not None or k.startswith("model.")}


def _stand_in(name: str, actions: Actions) -> Task:
    """For a task of the user's own, whose code is not needed."""
    return Task(name, "gym", "", actions.discrete)


def _run(
    source: Source, agent: "_Pretrainer", largest_reward: float | None, updates: int, folder: Path
) -> None:
    import yaml
    from tqdm import tqdm, trange

    from rcrl_modules.training.advice import advice
    from rcrl_modules.training.logs import RunLog

    plan, run, total = agent.plan, agent.plan.settings, sum(source.lengths)
    generator = make_generator(run.seed, "episodes")
    threshold = run.aux.threshold if source.threshold is None else float(source.threshold)
    if not isinstance(threshold, float):
        threshold = threshold_of(source, largest_reward, generator)
    replay = FrameReplay(
        min(run.replay.capacity, total),
        source.spaces,
        n_step=run.replay.n_step,
        discount=run.agent.discount,
        device=plan.device,
        needs=plan.needs,
        generator=make_generator(run.seed, "pairs"),
        shuffle_labels=run.aux.shuffle_labels,
    )
    print(f"{total:,} steps of {source.name} ({source.spaces}); segment threshold {threshold:g}")
    steps, fed, warned = steps_of(source, threshold, run.aux.segment_length, generator), 0, set()
    log = RunLog(folder, "")
    for update in trange(1, updates + 1, unit=" updates", mininterval=2):
        due = replay.capacity + (total - replay.capacity) * update // updates
        for step in islice(steps, due - fed):
            replay.add(step)
        fed = due
        log.tally(agent.learn(replay, Clock(fed, False, update, updates)))
        if update * LOGGED_ROWS // updates > (update - 1) * LOGGED_ROWS // updates:
            folder.mkdir(parents=True, exist_ok=True)
            pairs = replay.sample_probe(PROBE_PAIRS, make_generator(run.seed, f"probe {update}"))
            log.add_metrics({"env_steps": fed, "updates": update, **agent.probe(pairs)})
            record = {"data": source.name, "steps": total, "updates": update, "lr": agent.lr}
            record |= {k: v for k, v in dotted(plan.stored).items() if k.startswith(USED)}
            record |= {"collected_with": source.origin} if source.origin else {}
            save_encoder(agent.network, plan, folder, record)
            record["segment_threshold"] = threshold
            (folder / "pretraining.yaml").write_text(yaml.safe_dump(record), "utf-8")
            for cause, message in advice(plan, log.metrics).items():
                if cause not in warned:
                    tqdm.write(f"Warning: {message}", file=sys.stderr)
                    warned.add(cause)
    print(f"The encoder is in {folder}. Train from it with pretrained={folder}")


class _NoLoss(LossModule):
    """Stands where the RL loss would."""

    in_keys, out_keys = ["features"], ["loss_none"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        return TensorDict(loss_none=0 * tensordict["features"].sum())


class _Pretrainer(Agent):
    def __init__(self, network: Network, plan: Plan, lr: float) -> None:
        if any(ratio is not None for ratio in plan.gradient_ratios.values()):
            raise SettingError("pretrain has no RL gradient for a gradient_ratio. Set weights")
        super().__init__(network, plan)
        self.lr = lr
        self.join(_NoLoss(), lr=lr)

    def explore(self, observations: Observation, clock: Clock) -> Tensor:
        raise NotImplementedError("the data has the actions")

    def update(self, replay: FrameReplay, progress: float) -> Mapping[str, Tensor]:
        out = self.descend(self.sample(replay))
        move_towards(self.target, self.network.backbone(), TARGET_TAU)
        return {k: v for k, v in out.items() if not k.startswith(("gradient_share", "loss_none"))}
