"""A gap in score must not pass as a loss's doing when something else changed with it."""

import pytest
import yaml

from rcrl_modules.report.methods import read_methods
from rcrl_modules.training.plan import make_plan


@pytest.fixture
def notes_on(tmp_path):
    def notes_on(tasks=("cartpole-swingup",), **methods):
        for task in tasks:
            for name, given in methods.items():
                plan = make_plan({"task": task, "preset": "cpu"} | given)
                config = plan.stored | {
                    "format_version": 2,
                    "method": name,
                    "by_task": plan.by_task,
                }
                (folder := tmp_path / task / name).mkdir(parents=True)
                (folder / "config.yaml").write_text(yaml.safe_dump(config))
                (folder / "eval.csv").write_text("env_steps,episode,score\n1000000,0,1\n")
        return [note for note in read_methods([tmp_path])[1] if "beyond its loss" in note]

    return notes_on


@pytest.mark.parametrize("task", ["cartpole-swingup", "alien", "gym:CartPole-v1"])
def test_the_shipped_losses_change_nothing_else(notes_on, task):
    names = ("none", "rcrl", "spr", "z_learning", "rcrl_spr")
    assert notes_on([task], **{name: {"aux": name} for name in names}) == []


def test_another_network_is_named_once_for_all_its_tasks(notes_on):
    wider = {"aux": "rcrl", "model.hidden": 256}
    assert notes_on(["cartpole-swingup", "cheetah-run"], SAC={"aux": "none"}, RCRL=wider) == [
        "On cartpole-swingup, cheetah-run, RCRL differs from SAC beyond its loss: "
        "model.hidden=256 against 128."
    ]


def test_the_action_embedding_is_not_taken_for_the_loss(notes_on):
    (note,) = notes_on(
        ["alien"], Plain={"aux": "none", "network": "erainbow"}, RCRL={"aux": "rcrl"}
    )
    assert "network=erainbow_sa against erainbow" in note


def test_in_a_sweep_only_a_method_with_no_like_baseline_is_named(notes_on):
    assert notes_on(
        A={"aux": "none", "augment": "none", "agent.lr": 0.1},
        B={"aux": "none", "agent.lr": 0.2},
        C={"aux": "rcrl", "agent.lr": 0.2},
        D={"aux": "spr", "agent.lr": 0.3},
    ) == ["On cartpole-swingup, D differs from B beyond its loss: agent.lr=0.3 against 0.2."]


def test_another_agent_or_another_loss_is_no_baseline(notes_on):
    others = {"DrQ": {"aux": "none", "agent": "drqv2"}, "SPR": {"aux": "spr", "agent.lr": 0.1}}
    assert notes_on(RCRL={"aux": "rcrl"}, **others) == []


def test_another_preset_comes_first_in_a_short_list(notes_on):
    (note,) = notes_on(SAC={"aux": "none", "preset": "paper"}, RCRL={"aux": "rcrl"})
    assert "loss: preset=cpu against paper; " in note
    assert note.count(";") == 5
    assert note.endswith(" more.")
