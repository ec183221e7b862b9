import pytest

from commands import call_main

SAC, ATARI = "rcrl_sac_dmc", "rcrl_rainbow_atari"


@pytest.mark.parametrize(
    ("script", "overrides", "message"),
    [
        (SAC, "task=walker-wlak", "The nearest is 'walker-walk'"),
        (SAC, "task=walker-walk+color", "the + must be one of balls, colour, camera, noise"),
        ("train", "task=gym:Pendulum-v1+noisy", "the + must be one of balls"),
        (SAC, "distractor.strength=2", "The nearest is distractor_strength"),
        (ATARI, "task=breakot", "The nearest is 'breakout'"),
        (SAC, "agent.batchsize=3", "The nearest is agent.batch_size"),
        (SAC, "aux.wieght=1", "no setting aux.wieght. The nearest is aux.weight"),
        (SAC, "+speed=3", "speed"),
        (SAC, "aux=rcl", "rcrl_curl"),
        (SAC, "preset=fast", "smoke"),
        (ATARI, "network=dqn", "erainbow_sa"),
        (SAC, "aux.pairing=pairs", "aux.pairing must be one of all_pairs, triplet, in_batch"),
        (SAC, "device=cuda:99", "device cuda:99 is not available"),
        (SAC, "device=cpu cudagraphs=true", "cudagraphs=true needs a CUDA device"),
        (SAC, "seed=one", "seed: Value 'one'"),
        (SAC, "agent.discount=1.5", "agent.discount must be from 0 to 1; got 1.5"),
        (SAC, "aux.weight=nan", "aux.weight must be finite and at least 0"),
        (ATARI, "env_steps=0", "env_steps must be finite and at least 1"),
        (ATARI, "learning_starts=5", "learning_starts must be at least replay.n_step=20"),
        (SAC, "model.conv_strides=[9,9,9]", "model.image_size=32 is too small"),
        (SAC, "obs=state aux=curl", "needs obs=pixels"),
        (SAC, "aux.pairing=in_batch agent.batch_size=7", "even agent.batch_size"),
        (ATARI, "replay.capacity=1000000000", "needs 7658.8 GB"),
        (SAC, "resume=true", "no run or checkpoint is in"),
        (SAC, "resume=maybe", "resume must be true, false or auto"),
    ],
)
def test_a_short_message_before_any_work(script, overrides, message, tmp_path, capsys):
    with pytest.raises(SystemExit) as exit_:
        call_main(script, "preset=smoke", f"run_dir={tmp_path / 'run'}", *overrides.split())
    said = f"{exit_.value.code}\n{capsys.readouterr().err}"
    assert exit_.value.code
    assert message in said
    assert "Traceback" not in said
    assert not (tmp_path / "run").exists()
