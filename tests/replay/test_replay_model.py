"""The replay against a naive list of episodes, over every combination of its features."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlrun import Replay

GAMMA, WRITERS = 0.5, 2


class Goals:
    """A goal is [episode, t]. It is met by the state that it names; t = 99 is never met."""

    def __init__(self, vector):
        self.parts = np.array([1.0, 10.0]) if vector else 1.0

    def compute_reward(self, achieved, desired, info):
        return np.multiply.outer(100 * (achieved == desired).all(-1) + achieved[..., 1], self.parts)

    def compute_terminated(self, achieved, desired, info):
        return bool((achieved == desired).all())  # Wrong for a batch, as PointMaze's is.


def observe(episode, t):
    picture = np.full((8, 8), (7 * episode + t) % 256, np.uint8)
    return {
        "achieved_goal": np.array([episode, t]),
        "desired_goal": np.array([episode, 99]),
        "picture": picture,
    }


def fill(replay, goals, episodes):
    """Add the episodes, and return each writer's rows as (episode, t)."""
    rows = [[] for _ in range(WRITERS)]
    for episode, (writer, length, ending) in enumerate(episodes):
        rows[writer] += [(episode, t) for t in range(length + 1)]
        for t in range(1, length + 1):
            following = observe(episode, t)
            replay.add(
                writer=writer,
                observation=observe(episode, t - 1),
                action=[episode, t],
                reward=goals.compute_reward(
                    following["achieved_goal"], following["desired_goal"], {}
                ),
                next_observation=following,
                terminated=t == length and ending == "terminated",
                truncated=t == length and ending == "truncated",
            )
    return rows


def allowed_goals(strategy, t, length, oldest):
    anywhere = set(range(oldest, length + 1))
    by_strategy = {"future": set(range(t, length + 1)), "final": {length}, "next": {t}, None: set()}
    return by_strategy.get(strategy, anywhere) | {99}


STRATEGIES = [None, "future", "final", "episode", "next", "mixed"]
FEATURES = list(itertools.product([1, 3], [1, 3], [False, True], [False, True], [False, True]))
EPISODES = st.lists(
    st.tuples(
        st.integers(0, WRITERS - 1),
        st.integers(1, 12),
        st.sampled_from(["terminated", "truncated", "abandoned"]),
    ),
    min_size=1,
    max_size=10,
)


@pytest.mark.parametrize("her", STRATEGIES)
@settings(max_examples=8)
@given(episodes=EPISODES, ring_size=st.integers(6, 25))
def test_sampling_agrees_with_a_list_of_episodes(her, episodes, ring_size):
    for n_step, stack, prioritized, compress, vector in FEATURES:
        goals = Goals(vector)
        options = {
            "n_step": n_step,
            "frame_stack": stack,
            "prioritized": prioritized,
            "compress": compress,
        }
        replay = Replay(
            WRITERS * ring_size,
            writers=WRITERS,
            gamma=GAMMA,
            her=her,
            goal_env=goals,
            seed=0,
            **options,
        )
        written = fill(replay, goals, episodes)
        held = [rows[-ring_size:] for rows in written]
        whole = [
            rows[stack if len(all_) > ring_size else 1 :]
            for rows, all_ in zip(held, written, strict=True)
        ]
        steps = [[episode, t] for rows in whole for episode, t in rows if t]
        assert len(replay) == len(steps) and replay.all()["action"].tolist() == steps

        batch = replay.sample(24)
        for i, (episode, t) in enumerate(batch["action"].tolist()):
            assert [episode, t] in steps
            writer, length, ending = episodes[episode]
            goal = batch["observation"]["desired_goal"][i].reshape(-1, 2)[-1]
            oldest = min(u for e, u in held[writer] if e == episode)
            assert goal[0] == episode and goal[1] in allowed_goals(her, t, length, oldest)

            reward, discount, end = 0, 1, t - 1
            while discount and end < min(length, t + n_step - 1):
                end += 1
                reward = reward + discount * goals.compute_reward(
                    np.array([episode, end]), goal, {}
                )
                discount *= GAMMA * (end != goal[1] and (end, ending) != (length, "terminated"))
            np.testing.assert_allclose(batch["reward"][i], reward)
            assert batch["discount"][i] == discount and batch["terminated"][i] == (discount == 0)

            for side, newest in (("observation", t - 1), ("next_observation", end)):
                frames = [
                    observe(episode, max(0, newest - back)) | {"desired_goal": goal}
                    for back in range(stack)
                ]
                for name, values in batch[side].items():
                    assert (
                        values[i].ravel().tolist()
                        == np.ravel([f[name] for f in frames[::-1]]).tolist()
                    )


@pytest.mark.parametrize(
    ("her", "shares"),
    [
        ("future", {99: 1, 2: 1, 3: 1, 4: 1}),
        ("final", {99: 1, 4: 3}),
        ("next", {99: 1, 2: 3}),
        ("episode", {99: 1, 0: 0.6, 1: 0.6, 2: 0.6, 3: 0.6, 4: 0.6}),
        ("mixed", {99: 1, 0: 0.6, 1: 0.6, 2: 1.6, 3: 0.6, 4: 0.6}),
    ],
)
def test_goals_are_drawn_in_their_stated_shares(her, shares):
    replay = Replay(100, writers=WRITERS, her=her, her_goals=3, goal_env=Goals(False), seed=0)
    fill(replay, Goals(False), [(0, 4, "truncated")])
    batch = replay.sample(40_000)
    goals = batch["observation"]["desired_goal"][batch["action"][:, 1] == 2, 1]
    found = {goal: (goals == goal).mean() for goal in set(goals)}
    assert found == pytest.approx(
        {goal: share / sum(shares.values()) for goal, share in shares.items()}, abs=0.02
    )


def test_the_end_of_a_long_episode_is_found():
    replay = Replay(4000, writers=WRITERS, her="final", goal_env=Goals(False), seed=0)
    fill(replay, Goals(False), [(0, 700, "truncated"), (0, 33, "truncated"), (0, 129, "abandoned")])
    goals = {
        tuple(goal) for goal in replay.sample(3000)["observation"]["desired_goal"] if goal[1] != 99
    }
    assert goals == {(0, 700), (1, 33), (2, 129)}
