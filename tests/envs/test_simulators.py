"""What reaches the replay from each family of environments."""

import numpy as np
import pytest
from helpers import (
    metrics,
    plan_for,
    stored_rows,
    train,
)

import rlrun
from rlrun.envs.opening import open_batch


def test_two_mujoco_environments_in_one_actor_each_draw_their_own():
    settings = {"obs__pixels": "record", "obs__size": 32, "steps": 40, "actors__steps": 10}
    together, apart = (
        train(env="Reacher-v5", **settings, **{key: 2}) for key in ("actors__envs", "actors__count")
    )
    for shared, alone in zip(stored_rows(together), stored_rows(apart), strict=True):
        assert shared["pixels"][0].std() > 10 and (shared["pixels"][0] == alone["pixels"][0]).all()
    assert rlrun.load_policy(together).act(np.zeros(10)).shape == (
        2,
    )  # The frames are not learned from.


def test_atari_logs_whole_scores_and_learns_from_clipped_rewards():
    run = train(
        "dqn",
        env="ALE/Breakout-v5",
        obs__atari=True,
        obs__frame_stack=4,
        reward_clip=0.5,
        steps=400,
        algo__warmup_steps=380,
        seed=2,
    )
    (rows,) = stored_rows(run)
    ended = np.flatnonzero(rows["last"])[-1]
    assert rows["observation"].shape[1:] == (84, 84) and rows["reward"].max() == 0.5
    assert (
        sum(row["episode/return"] for row in metrics(run, "episode/return"))
        == 2 * rows["reward"][: ended + 1].sum()
    )


def test_vector_rewards_are_stored_apart_and_weighted(tmp_path):
    run = train("ppo", env="rlrun/Fruit-v0", reward_weights=list(range(10)), steps=320)
    (episode,) = metrics(run, "episode/return")[:1]
    rewards = stored_rows(train("dqn", env="rlrun/Fruit-v0", steps=300))[0]["reward"]
    assert rewards.shape[1] == 10 and rewards.sum() > 0 and episode["episode/return"] > 5


@pytest.mark.parametrize(("env", "reached"), [("FetchReach-v4", 0), ("PointMaze_UMaze-v3", 1)])
def test_hindsight_rewards_the_goals_that_it_picks_on_gymnasium_robotics(env, reached):
    """So few steps reach no real goal, and so the values can only come from the picked ones."""
    quick = {"env": env, "algo__gamma": 0, "algo__lr": 0.01, "algo__updates_per_step": 1}
    quick |= {"checkpoint__every": 140}  # So that the last row is of the last round alone.
    plain, relabelled = train(**quick), train(**quick, replay__her="next", replay__her_goals=99)
    values = [metrics(run, "train/value")[-1]["train/value"] for run in (plain, relabelled)]
    assert values == pytest.approx([reached - 1, reached], abs=0.15)
    assert metrics(relabelled, "eval/success_rate")[-1]["eval/success_rate"] == 0


def test_a_repeated_action_ends_on_what_dm_control_itself_observes():
    from dm_control import suite

    task = plan_for({"env": "dmc/walker-walk", "action_repeat": 3}).task
    envs, theirs = open_batch(task, [0]), suite.load("walker", "walk", {"random": 5})
    envs.reset({0: 5}), theirs.reset()
    ((_, columns, *_),) = envs.step(np.full((1, 6), 0.5, "float32"))
    steps = [theirs.step(np.full(6, 0.5)) for _ in range(3)]
    wanted = np.concatenate([np.ravel(part) for part in steps[-1].observation.values()])
    assert np.array_equal(columns["observation"][0], wanted.astype("float32"))
    assert columns["reward"][0, 0] == pytest.approx(sum(step.reward for step in steps))
