"""Each agent's rows, and what algorithms are given of them."""

import pickle

import numpy as np
import pytest
import torch
from helpers import ROOT, metrics, plan_for, stored_rows, tiny, train, write

import rlrun
from rlrun.algos.ppo import Minibatch
from rlrun.workers.arrangement import Arrangement

TEAMS = ROOT / "tests" / "teams.py"


def streams(env, steps, *names, **settings):
    """The first rows of each agent, as (observation, reward, t, last, terminal)."""
    settings |= {"actors__steps": steps, "steps": steps, "self_play__enabled": False}
    run = train("dqn", env=f"{TEAMS}:{env}", runtime="inline", **settings)
    names = (*(names or ["observation"]), "reward", "t", "last", "terminal")
    return [
        list(zip(*(rows[name].squeeze().tolist() for name in names), strict=True))
        for rows in stored_rows(run)
    ]


def test_agents_that_leave_early_join_late_and_reach_the_time_limit():
    steady, early, late = streams("Shift", 5)
    assert steady == [
        ([0, 0], 0, 0, False, False),
        ([1, 0], 10, 1, False, False),
        ([2, 0], 20, 2, False, False),
        ([3, 0], 30, 3, False, False),
        ([4, 0], 40, 4, False, False),
        ([5, 0], 50, 5, True, False),
        ([0, 0], 0, 0, False, False),
    ]
    assert early == [
        ([0, 1], 0, 0, False, False),
        ([1, 1], 11, 1, False, False),
        ([2, 1], 21, 2, True, True),
        ([0, 1], 0, 0, False, False),
    ]
    assert late == [
        ([3, 2], 0, 0, False, False),
        ([4, 2], 42, 1, False, False),
        ([5, 2], 52, 2, True, False),
    ]


def test_an_agent_that_has_left_may_still_be_named_with_no_reward():
    assert streams("Shift", 5, env_args={"fault": "remembered"}) == streams("Shift", 5)


def test_our_own_time_limit_truncates_every_agent_that_is_there():
    steady, early, late = streams("Shift", 4, max_episode_steps=4)
    assert steady[4:] == [([4, 0], 40, 4, True, False), ([0, 0], 0, 0, False, False)]
    assert early[2] == ([2, 1], 21, 2, True, True)
    assert late == [([3, 2], 0, 0, False, False), ([4, 2], 42, 1, True, False)]


@pytest.mark.parametrize("fault", [None, "hasty"])
def test_in_a_game_a_reward_is_what_accrued_since_the_agents_own_move(fault):
    # Each move takes one stick, and passes a toll of 0.25 to the other player.
    arguments = {"most": 1, "toll": 0.25, "mask": "info", "fault": fault}
    first, second = streams("Nim", 5, env_args=arguments)
    assert first == [
        (5, 0, 0, False, False),
        (3, 0, 1, False, False),  # It paid one toll and was paid one.
        (1, 0, 2, False, False),
        (0, 0.75, 3, True, True),
        (5, 0, 0, False, False),
    ]
    assert second == [
        (4, 0, 0, False, False),
        (2, 0, 1, False, False),
        (0, -1, 2, True, True),  # The loser learns of the last move.
    ]


def test_a_time_limit_in_a_game_gives_both_players_a_last_row():
    arguments = {"most": 1, "toll": 0.25, "mask": "info"}
    first, second = streams("Nim", 3, env_args=arguments, max_episode_steps=3)
    assert first[1:3] == [(3, 0, 1, False, False), (2, -0.25, 2, True, False)]
    assert second == [(4, 0, 0, False, False), (2, 0, 1, True, False)]


@pytest.mark.parametrize("mask", ["observation", "info"])
def test_each_row_has_the_action_that_its_own_agent_took(mask):
    own = {"env_args": {"sticks": 9, "mask": mask}, "actors__steps": 7, "self_play__share": 0}
    run = train("dqn", env=f"{TEAMS}:Nim", **own)
    name = "observation" if mask == "info" else "observation/observation"
    first, second = stored_rows(run)
    # The second player's first row shows what the first player's opening move left.
    openings = first["action"][first["t"] == 1, 0]
    assert len({*openings}) == 3
    assert (second[name][second["t"] == 0][: len(openings)] == 8 - openings).all()
    goes_on = ~first["last"]
    assert (first["action_mask"][goes_on] == (np.arange(3) < first[name][goes_on, None])).all()


def test_logged_returns_are_the_environments_own():
    run = train("ppo", env=f"{TEAMS}:Shift", reward_clip=1)
    for prefix in ("episode", "eval"):
        row = metrics(run, f"{prefix}/return")[-1]
        each = [row[f"{prefix}/agents/{name}/return"] for name in ("steady", "early", "late")]
        assert each == [150, 32, 94] and row[f"{prefix}/return"] == pytest.approx(92)
        assert row[f"{prefix}/length"] == 5 and row[f"{prefix}/agents/early/t"] == 2


@pytest.mark.parametrize(
    ("env", "name", "wanted"),
    [
        ("ShiftWithState", "central/state", [[100], [101], [102], [103]]),
        ("Shift", "central/early/observation", [[0, 1], [1, 1], [2, 1], [0, 0]]),
    ],
)
def test_a_central_critic_sees_the_state_or_else_all_observations(env, name, wanted):
    spec = plan_for(tiny("ppo", env=f"{TEAMS}:{env}")).task.spec.policies[0]
    assert name in [leaf.name for leaf in spec.critic.seen()]
    assert [leaf.name for leaf in spec.seen()] == ["observation", "agent"]
    (rollout,) = rollouts(env=f"{TEAMS}:{env}", agents__critic="auto", actors__steps=5, steps=5)
    seen = spec.critic.parts({k: x[0, :4] for k, x in rollout.observation.items()})
    assert seen[name].tolist() == wanted and seen["agent"].tolist() == [[1, 0, 0]] * 4


WATCHER = """
import pickle
from rlrun import algos
class Watcher(algos.PPO):
    def prepare(self, rollout, behaviour):
        with open("rollouts.bin", "ab") as file:
            pickle.dump(rollout, file)
        return super().prepare(rollout, behaviour)
"""


def rollouts(**settings):
    write("watcher.py", WATCHER)
    own = {"obs__normalize": False, "algo__scale_rewards": False, "agents__critic": "own"}
    settings = tiny("ppo", algo__name="watcher.py:Watcher", **own | settings)
    rlrun.train(**settings)
    found = []
    with open("rollouts.bin", "rb") as file:
        while file.peek(1):
            found.append(pickle.load(file))
    return found[-settings["steps"] // settings["actors"]["steps"] :]


def test_a_rollout_holds_only_real_steps_and_is_cut_between_agents():
    (rollout,) = rollouts(env=f"{TEAMS}:Shift", actors__steps=5, steps=5)
    assert rollout.reward.tolist() == [[10, 20, 30, 40, 50], [11, 21, 42, 52, 10]]
    assert rollout.cut.int().tolist() == [[0, 0, 0, 0, 1], [0, 1, 0, 1, 1]]
    assert rollout.terminal.int().tolist() == [[0, 0, 0, 0, 0], [0, 1, 0, 0, 0]]
    assert rollout.first.int().tolist() == [[1, 0, 0, 0, 0], [1, 0, 1, 0, 1]]
    assert rollout.cut_observation["vector"][:, :2].tolist() == [[5, 0], [2, 1], [5, 2], [1, 0]]


def test_with_memory_each_row_follows_one_agent_from_its_own_carry():
    # The weights hardly change, so the carries can be computed again from the saved policy.
    game = {"env": f"{TEAMS}:Nim", "env_args": {"sticks": 9, "most": 1, "mask": "info"}}
    own = {"algo__recurrent": "gru", "algo__lr": 1e-12, "self_play__share": 0, "run_dir": "run"}
    earlier, later = rollouts(**game, **own, actors__steps=3, steps=6)
    assert earlier.acted.int().tolist() == [[1, 0, 0], [1, 0, 0]]
    assert later.acted.int().tolist() == [[1, 1, 0], [1, 0, 0]]
    policy = rlrun.load_policy("run")
    # The first player has moved at 7 sticks already, but that step ends in the later round.
    for carry, seen in zip(later.carry, ([9], [8]), strict=True):
        policy.reset()
        for sticks in seen:
            policy.act(sticks)
        assert carry.any() and np.allclose(carry, policy._player.carry[0], atol=1e-6)


def test_an_algorithm_that_would_learn_from_padding_is_stopped():
    write("blind.py", WATCHER.rstrip() + "._replace(acted=())")
    with pytest.raises(rlrun.RunError, match="padded rollouts"):
        train("ppo", env=f"{TEAMS}:Shift", algo__name="blind.py:Watcher", algo__recurrent=True)


def test_padding_has_no_effect_on_ppos_update():
    plan = plan_for(tiny("ppo", env=f"{TEAMS}:Cue", algo__recurrent="gru", agents__critic="own"))
    acted, results = torch.tensor([[1.0, 1, 0], [1, 0, 0]]), []
    for junk in (0.0, 3.0):
        torch.manual_seed(0)
        real = [torch.rand(2, 3) for _ in range(4)]
        seen, log_prob, advantage, target = (x + junk * (1 - acted) for x in real)
        observation = {"vector": seen[..., None].repeat(1, 1, 4)}
        batch = Minibatch(
            observation,
            torch.zeros(2, 3, dtype=bool),
            torch.zeros(2, 64),
            torch.zeros(2, 3, 1, dtype=int),
            -log_prob,
            advantage * acted,
            target,
            acted=acted,
        )
        ppo = rlrun.algos.build(plan.config.algo, plan.task.spec.policies[0], 0)
        results.append((ppo.update(batch, None, torch.zeros(())), ppo.state_dict()))
    for ours, theirs in zip(*results, strict=True):
        assert all(torch.allclose(ours[name], theirs[name], atol=1e-6) for name in ours)


def test_steps_are_laid_out_by_ring():
    places, acted = Arrangement.by_ring(np.array([1, 1, 1, 3]), 4, 3)
    assert acted.astype(int).tolist() == [[0, 0, 0], [1, 1, 1], [0, 0, 0], [1, 0, 0]]
    assert places[[1, 3]].tolist() == [[0, 1, 2], [3, 3, 3]]


@pytest.mark.parametrize(
    ("env", "fault", "message"),
    [
        ("Shift", "vanishes", "agent early left env.agents, and was not .* at step 2 "),
        ("Shift", "lingers", "agent early is terminated .* still in env.agents, at step 2 "),
        ("Shift", "stranger", "agent guest is not among possible_agents, at step 2 "),
        ("Shift", "unseen", "agent steady was given no observation, at step 2 "),
        ("Shift", "unpaid", "agent steady was given no reward, at step 2 "),
        ("Shift", "nan", "agent steady has the reward nan, .* at step 2 "),
        ("Shift", "shape", r"steady/observation has shape \(5,\).* at step 2 "),
        ("Shift", "dict", "steady/observation is a dict of .* its space is no Dict.* at step 2 "),
        ("Shift", "pensioned", "agent early has left, and is paid 1, .* at step 3 "),
        ("Nim", "undead", r"agent first is done, and step\(None\) did not remove it.* step 4 "),
        ("Nim", "hoards", "agent second has the reward 0.25 in env.last.* at step 3 "),
    ],
)
def test_a_broken_api_is_named_with_its_agent_and_step(env, fault, message):
    arguments = {"fault": fault} | ({"sticks": 4, "most": 1, "toll": 0.25} if env == "Nim" else {})
    with pytest.raises(rlrun.InputError, match=message):
        train("ppo", env=f"{TEAMS}:{env}", env_args=arguments)
