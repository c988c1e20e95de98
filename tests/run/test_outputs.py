"""What is made from a run: logs, scores, advice, and other runs."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    ENVS,
    TASKS,
    last_checkpoint,
    metrics,
    plan_for,
    same_arrays,
    stored_rows,
    tiny,
    train,
    weights,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlrun
from rlrun.cli import eval as evaluate
from rlrun.run.advice import account_for_time
from rlrun.workers.evaluator import Evaluator


def test_tensorboard_forgets_what_a_resume_dropped():
    run = train(eval__every=40, checkpoint__every=80)
    rlrun.resume(run.path / "checkpoints" / "80")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("eval/return")
    assert [event.step for event in events] == [40, 80, 120, 160]
    launches = [json.loads(line) for line in (run.path / "launches.jsonl").read_text().splitlines()]
    assert len(launches) == 2 and launches[0]["packages"]["numpy"] == np.__version__


def test_eval_agrees_with_training_and_saves_episodes_that_a_run_can_start_on(capsys):
    run = train(eval__episodes=3)
    evaluate.run([str(run.path), "episodes=3", "save=demos/played"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == run.score
    played, policy = rlrun.Replay.load("demos/played").all(), rlrun.load_policy(run)
    assert len(played["action"]) == 150
    np.testing.assert_array_equal(
        played["action"], [policy.act(seen) for seen in played["observation"]]
    )

    student = train(replay__load="demos/played", actors__envs=2)
    assert metrics(student)[-1]["updates"] == 40  # No warm-up was needed.
    first = stored_rows(student)[0]
    np.testing.assert_allclose(2 * first["action"][1:51], played["action"][:50], atol=1e-6)
    assert last_checkpoint(train("td3", replay__load=student.path)).progress.loaded_steps == 310
    with pytest.raises(rlrun.InputError, match=r"observation has shape \(153, 3\).*\(2,\)"):
        train(env="MountainCarContinuous-v0", replay={"load": "demos/played", "other_env": True})


def test_one_evaluator_plays_each_policy_that_it_is_given():
    runs, evaluator = (
        [train(seed=seed) for seed in (0, 1)],
        Evaluator(None, plan_for(tiny()).task, 1),
    )
    scores = [evaluator.evaluate(weights(run), seed) for seed, run in enumerate(runs)]
    assert [each.summary()["mean_return"] for each in scores] == [run.score for run in runs]


def test_init_from_keeps_the_shapes_that_are_not_set_even_once_its_source_is_gone():
    source = train(runtime="inline", steps=20, algo__activation="elu")
    settings = tiny(init_from=source.path, run_dir="tuned", env=f"{ENVS}:Counting", preset="auto")
    del settings["algo"]["hidden"]
    algo = rlrun.load_policy(rlrun.train(**settings)).config.algo
    assert (algo.hidden, algo.activation, algo.residual) == ((16,), "elu", False)
    assert not algo.scale_rewards and algo.lr_schedule == "linear"
    shutil.rmtree(source.path)
    assert rlrun.train(**settings).steps == 160


def test_init_from_takes_weights_and_normalizer_and_names_a_mismatch():
    source = train()
    tuned = train(init_from=source.path, seed=1, checkpoint__keep=9)
    start = tuned.path / "checkpoints" / "0"
    assert same_arrays(weights(start), weights(source))
    key, fresh = "algorithm/critics.members.0.0.weight", rlrun.store.checkpoints.load(start).learner
    assert (fresh[key] == last_checkpoint(source).learner[key]).all() and fresh[
        "algorithm/critic_optimizer.steps"
    ] == 0
    with pytest.raises(
        rlrun.InputError,
        match=r"algo.hidden=\[16\].*head.0.weight is \(16, 3\) there and \(8, 3\) here",
    ):
        train(init_from=source.path / "best.safetensors", algo__hidden=[8])


def test_an_encoder_of_your_own_is_trained():
    Path("mine.py").write_text(
        "from torch import nn\n"
        "class Wide(nn.Linear):\n"
        "    def __init__(self, spec): super().__init__(spec.vector_size, 9)\n"
        "    def forward(self, observation): return super().forward(observation['vector']).tanh()\n"
    )
    run, key = (
        train(algo__encoder="mine.py:Wide", checkpoint__keep=9),
        "actor.encoder.custom.weight",
    )
    assert (weights(run)[key] != weights(run.path / "checkpoints" / "0")[key]).all()
    assert gym.make("Pendulum-v1").action_space.contains(rlrun.load_policy(run).act(np.zeros(3)))


@pytest.mark.parametrize(
    ("settings", "spent", "remedy"),
    [
        (tiny(), {"update": 90, "waiting": 1}, "compile=true."),
        (tiny("dqn", env=f"{TASKS}:Spot"), {"sampling": 9}, "a lower algo.batch_size"),
        (tiny(), {"waiting": 9, "inference": 8, "environment": 1}, "more actors.envs"),
        (tiny(), {"evaluation": 2, "environment": 9}, "a larger eval.every"),
    ],
)
def test_the_advice_follows_where_the_learner_spent_its_time(settings, spent, remedy):
    assert f"faster: {remedy}" in account_for_time(spent, plan_for(settings).config)
