import os

import av
import pytest
import torch
from tensordict import TensorDict

from commands import call_main, read_csv
from rcrl_modules import load_policy
from rcrl_modules.envs.simulator import SimulatorEnv
from rcrl_modules.envs.tasks import make_simulator
from rcrl_modules.seeds import derive_seed
from rcrl_modules.training.evaluation import play_episode

RUNS = {
    "rcrl_sac_dmc": ("task=cartpole-swingup", "augment=crop", "env_steps=400"),
    "rcrl_rainbow_atari": ("task=alien", "env_steps=440", "env.episode_env_steps=400"),
}


@pytest.fixture(scope="module", params=RUNS)
def run_dir(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    call_main(request.param, "preset=smoke", "device=cpu", f"run_dir={path}", *RUNS[request.param])
    return path


def test_the_loaded_policy_scores_what_the_run_reported(run_dir):
    policy, last = load_policy(str(run_dir)), read_csv(run_dir / "eval.csv")[-1]
    env = SimulatorEnv(make_simulator(**policy.simulator_arguments))
    steps = play_episode(policy.network, env, derive_seed(0, f"evaluation {last['env_steps']} 1"))
    assert sum(step["next", "reward"].item() for step in steps) == float(last["score"]) > 0


def test_a_policy_takes_tensors_and_tensordicts_of_any_batch_shape(run_dir):
    policy = load_policy(run_dir / "policy.pt")
    images = torch.randint(256, (2, 3, *policy.network.observation_shape), dtype=torch.uint8)
    actions = policy(TensorDict(observation=images, batch_size=(2, 3)))["action"]
    torch.testing.assert_close(policy(images[1, 2]), actions[1, 2])
    with pytest.raises(ValueError, match=r"'observation' must have shape \[\.\.\., "):
        policy(images[..., :5])
    torch.testing.assert_close(policy(observation=images.float()), actions)
    for scaled in (images / 255, images / 128 - 1):
        with pytest.raises(ValueError, match="must hold pixels from 0 to 255"):
            policy(scaled)


def test_evaluate_prints_scores_and_writes_a_video_for_browsers(run_dir, capsys):
    call_main("evaluate", run_dir, "--episodes", 2)
    *_, first, second, summary = capsys.readouterr().out.splitlines()
    mean = sum(float(line.split()[-1]) for line in (first, second)) / 2
    assert float(summary.split()[2].rstrip(",")) == pytest.approx(mean, abs=0.11)
    with av.open(run_dir / "videos/seed0.mp4") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
    assert (len(frames), frames[0].shape) in [(25, (256, 256, 3)), (100, (420, 320, 3))]
    assert (frames[0] != frames[-1]).any()


def test_a_policy_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format_version": 1, "weights": Payload()}, tmp_path / "policy.pt")
    with pytest.raises(SystemExit, match=r"policy\.pt is damaged, or not one of ours"):
        call_main("evaluate", tmp_path)
    assert not (tmp_path / "ran").exists()


def test_evaluate_on_a_folder_without_a_run(tmp_path):
    with pytest.raises(SystemExit, match="no run with a saved policy is in"):
        call_main("evaluate", tmp_path)
