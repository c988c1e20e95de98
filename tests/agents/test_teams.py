"""Several agents with every algorithm, command and kind of resume."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from c_programs import actions_in_c
from helpers import (
    ROOT,
    STOP,
    cli,
    config_of,
    last_checkpoint,
    metrics,
    overrides,
    plan_for,
    policy_bytes,
    stored_rows,
    tiny,
    train,
    weights,
    write,
)

import rlrun
from rlrun.run.phases.self_play import elo_after

TEAMS = ROOT / "tests" / "teams.py"
SHIFT, CUE, NIM = (f"{TEAMS}:{name}" for name in ("Shift", "Cue", "Nim"))
MIXED = {"env": SHIFT, "env_args": {"mixed": True}}
POOL = {"env": NIM, "env_args": {"sticks": 13}, "actors__envs": 4, "actors__steps": 5}
POOL |= {"self_play__share": 0.5, "self_play__every": 20, "self_play__size": 3}
PARTICLES = {"env": "mpe2.simple_adversary_v3:parallel_env"}
PARTICLES |= {"env_args": {"continuous_actions": True, "max_cycles": 7}}
ENCODER = """
from torch import nn
class Parts(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.calls, self.layer, self.size = 0, nn.Linear(spec.vector_size, 8), 8
    def forward(self, observation):
        self.calls += 1
        return self.layer(observation["vector"]) * (1 + 1 / self.calls)
"""


def teams_of(**settings):
    spec = plan_for(tiny("ppo", **settings)).task.spec
    return {policy.name: list(policy.agents) for policy in spec.policies}


def test_agents_with_equal_spaces_share_a_policy_unless_told_otherwise():
    assert teams_of(**PARTICLES) == {"adversary": ["adversary_0"], "agent": ["agent_0", "agent_1"]}
    given = {"blue": ["late", "early"], "red": ["steady"]}
    assert teams_of(env=SHIFT, agents__policies=given) == given | {"blue": ["early", "late"]}
    config = config_of(f"env={CUE}", "agents.policies={a:[0,2],b:[1]}")
    assert (config.algo.name, config.agents.critic) == ("ppo", "observations")


def test_a_shared_policy_tells_its_agents_apart_and_so_do_its_exports():
    run = train("ppo", env=CUE, steps=600, algo__lr=0.02)
    assert run.score == 1
    seen = np.ones((1, 1), "float32")
    assert [rlrun.load_policy(run, agent=n).act(seen[0]) for n in range(3)] == [0, 1, 2]
    cli("export", run.path, "agent=2", "out=policy.h")
    assert actions_in_c([1], seen).tolist() == [[2]]
    cli("export", run.path, "agent=1", "out=policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {"observation": seen.repeat(2, 0)})[0].tolist() == [1, 1]
    for agent, message in {None: "act differently", "x": "has no agent x"}.items():
        with pytest.raises(rlrun.InputError, match=f"{message}. Set agent= to one of 0, 1, 2"):
            rlrun.load_policy(run, agent=agent)
    alike = train("ppo", env=CUE, agents__identify=False)
    assert alike.score == pytest.approx(1 / 3) and rlrun.load_policy(alike).act(seen[0]) in range(3)


@pytest.mark.parametrize("algo", ["dqn", "pqn", "ppo"])
def test_each_policy_learns_from_its_own_agents(algo):
    policies = {"a": [0], "b": [1], "c": [2]}
    run = train(algo, env=CUE, steps=600, algo__lr=0.02, agents__policies=policies)
    assert run.score == 1 and metrics(run, "train/b/value")
    assert [rlrun.load_policy(run, agent=n).act(np.ones(1)) for n in range(3)] == [0, 1, 2]
    if algo == "dqn":
        assert rlrun.load_agent(run, agent=1).q(np.ones(1), 1) == pytest.approx(1, abs=0.1)
    again = train(algo, env=CUE, steps=20, agents__policies=policies, init_from=run.path)
    assert again.score == 1


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("ppo", MIXED | {"algo__recurrent": "lstm", "actors__steps": 1, "obs__frame_stack": 2}),
        ("ppo", MIXED | {"algo__encoder": "encoder.py:Parts", "actors__count": 2}),
        ("ppo", POOL | {"algo__recurrent": "gru", "algo__prev_actions": 1, "actors__lag": 2}),
        ("dqn", POOL | {"replay__prioritized": True, "replay__n_step": 2}),
        ("dqn", {"env": SHIFT, "agents__policies": {"a": ["steady", "early"], "b": ["late"]}}),
        ("sac", PARTICLES | {"algo__recurrent": "gru", "replay__sequence": 4}),
        ("td3", PARTICLES | {"agents__critic": "state"}),
    ],
)
def test_a_stopped_run_ends_on_the_same_bits_in_any_runtime(algo, settings):
    write("encoder.py", ENCODER)
    write("stop.py", STOP)
    settings = tiny(algo, **settings, callbacks=["stop.py:Stop"])
    with pytest.raises(rlrun.Stopped):
        rlrun.train(**settings, run_dir="run")
    assert 0 < last_checkpoint("run").progress.step < 160
    rlrun.resume("run")
    calm = rlrun.train(**settings, runtime="inline")
    assert last_checkpoint("run").progress.exact and policy_bytes("run") == policy_bytes(calm)
    ratings = [
        [row["self_play/rating"] for row in metrics(x, "self_play/rating")] for x in ("run", calm)
    ]
    assert ratings[0] == ratings[1] and bool(ratings[0]) == (settings["env"] == NIM)


def test_an_agent_that_has_yet_to_join_holds_nothing_up():
    policies = {"a": ["steady", "early"], "b": ["late"]}
    for algo in ("dqn", "ppo"):
        own = {"env": SHIFT, "max_episode_steps": 2, "agents__policies": policies}
        run = train(algo, **own)
        assert metrics(run, "train/a/value") and not metrics(run, "train/b/value")


def test_self_play_learns_a_game_and_is_scored_against_others():
    own = {"env": NIM, "env_args": {"sticks": 7}, "actors__envs": 8, "eval__episodes": 40}
    run = train("ppo", **own, steps=6000, algo__lr=0.01, algo__batch_size=64, self_play__every=1000)
    policy = rlrun.load_policy(run)
    moves = [policy.act({"observation": n, "action_mask": np.arange(3) < n}) for n in (7, 3, 2)]
    assert moves == [2, 2, 1]
    (row,) = metrics(run, "eval/return")
    assert row["eval/agents/first/return"] == 1 and row["eval/wins"] + row["eval/losses"] == 40
    assert row["eval/return"] == pytest.approx((row["eval/wins"] - row["eval/losses"]) / 40)
    assert row["eval/success_rate"] == pytest.approx(row["eval/wins"] / 40)
    assert metrics(run, "self_play/rating")[-1]["self_play/rating"] > 0

    def scores(*options):
        return json.loads(cli("eval", run.path, "episodes=20", *options).stdout.splitlines()[-1])

    assert scores("opponent=random") == scores("envs=3") and scores()["wins"] > 12
    # Whoever begins with 7 sticks wins, so a perfect player and its twin win in turn.
    against_twin = scores(f"opponent={run.path}")
    assert (against_twin["wins"], against_twin["draws"], against_twin["losses"]) == (10, 0, 10)
    assert scores("opponent=self")["mean_agents/second/return"] == -1
    other = train("ppo", env=NIM, actors__envs=4)
    assert (
        f"does not play this game. It learned on {NIM}, which has other"
        in cli("eval", run.path, f"opponent={other.path}", status=2).stderr
    )


def test_the_pool_keeps_the_first_policy_and_the_newest_and_is_not_learned_from():
    run = train("dqn", **POOL, actors__lag=0)
    pool = last_checkpoint(run).pool
    assert [
        each.version
        for each in pool.eligible(config_of(*overrides(tiny("dqn", **POOL, actors__lag=0))), 8)
    ] == [0, 7, 8]
    assert all(np.array_equal(x, weights(run)[k]) for k, x in pool.opponents[-1].weights.items())
    # The opponent has the first seat of environment 0, and the second of environment 2.
    assert [bool(len(rows["t"])) for rows in stored_rows(run)] == [0, 1, 1, 1, 1, 0, 1, 1]


def test_the_pools_opponent_plays_its_own_weights():
    own = POOL | {"self_play__share": 1, "self_play__size": 1, "env_args": {"sticks": 8}}
    own |= {"steps": 6000, "algo__lr": 0.01, "actors__steps": 20, "algo__entropy_bonus": 0}
    rows = metrics(train("ppo", **own), "self_play/score")
    # A policy that met itself would win half of its games. The first one moves at random.
    assert np.mean([row["self_play/score"] for row in rows[-20:]]) > 0.8


def test_elo():
    assert elo_after(0, 0, [1]) == 4 and elo_after(0, 0, [0.5, 0.5]) == 0
    assert elo_after(400, 0, [0]) == pytest.approx(400 - 8 * 10 / 11)
    assert elo_after(0, 0, [1] * 1000) == 64


def test_self_play_is_the_default_only_for_two_opponents_with_one_policy():
    def is_on(*settings):
        return config_of(*settings).self_play.enabled

    assert is_on(f"env={NIM}") and is_on(f"env={NIM}", "algo=dqn")
    assert not is_on(f"env={NIM}", "env_args.common=true")
    assert is_on(f"env={NIM}", "env_args={sticks:20,fee:0.01}")
    assert is_on(f"env={NIM}", "env_args={sticks:900,fee:0.01}")
    assert not is_on(f"env={NIM}", "agents.policies={a:[first],b:[second]}")
    assert is_on("env=pettingzoo:make", "env_args={env_type:aec,id:classic/tictactoe-v3}")
    assert not is_on("env=pettingzoo.classic.rps_v2:parallel_env")
    assert is_on("env=pettingzoo.classic.rps_v2:parallel_env", "self_play.enabled=true")


@pytest.mark.parametrize(
    ("settings", "notice"),
    [
        ({"env_args": {"common": True}}, "are taken for a team"),
        ({"env_args": {"sticks": 5000}}, "did not show whether the two agents are opponents"),
        ({"self_play__enabled": False}, "eval/agents/first/return, or set self_play.enabled=true."),
        ({"agents__policies": {"a": ["first"], "b": ["second"]}}, "eval/agents/first/return."),
        ({}, "This is self-play"),
    ],
)
def test_a_run_says_what_it_made_of_the_rewards(settings, notice):
    notices = plan_for(tiny("ppo", env=NIM, actors__envs=4, **settings)).notices
    assert any(notice in each for each in notices)
    assert sum("andom play" in each for each in notices) == bool(settings)


def test_each_agents_info_is_reduced_and_its_success_counts():
    own = {"env": f"{TEAMS}:ShiftWithNews", "eval__stop_at_success": 0.5, "eval__every": 40}
    run = train("dqn", **own, log__info={"found": "sum", "agents/early/found": "max"})
    (row,) = metrics(run, "eval/return")
    assert (row["eval/agents/steady/found"], row["eval/agents/early/found"]) == (3, 1)
    assert row["eval/success_rate"] == 0.5 and last_checkpoint(run).progress.solved
    assert "log.info names" not in (run.path / "train.log").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"replay__her": "future"}, "replay.her is for one agent"),
        ({"action_repeat": 2}, "action_repeat is for one agent"),
        ({"obs__pixels": True}, "obs.pixels is for one agent"),
        ({"reward_weights": [1]}, "reward_weights is for one agent"),
        ({"agents__critic": "observations"}, "dqn has none"),
        ({"agents__policies": {"a": ["steady"]}}, "names early 0 times"),
        ({"agents__policies": {"a": ["stedy"]}}, "names stedy, which is no agent"),
        (MIXED | {"agents__policies": {"a": ["steady", "early", "late"]}}, "cannot share"),
        (MIXED, "dqn cannot serve the Box actions of late"),
        ({"self_play__enabled": True}, "Self-play is for two agents"),
        ({"self_play__size": 3}, "Self-play is for two agents"),
        ({"env": NIM, "env_args": {"common": True}, "self_play__size": 3}, "would have no effect"),
        ({"env": f"{TEAMS}:ShiftWithMethod"}, "does not say whose mask it is"),
        ({"env": "CartPole-v1", "self_play__size": 3}, "for a PettingZoo environment"),
    ],
)
def test_what_cannot_work_is_refused_by_name(settings, message):
    with pytest.raises(rlrun.InputError, match=message):
        train("dqn", **{"env": SHIFT} | settings)
    assert not Path("outputs").exists()


def test_experience_is_of_one_agent():
    team, single = train("dqn", env=SHIFT), train("dqn")
    with pytest.raises(rlrun.InputError, match=r"replay\.load is for one agent"):
        train("dqn", env=SHIFT, replay__load=single.path)
    with pytest.raises(rlrun.InputError, match="has several agents"):
        rlrun.Replay.load(team)
    assert "one agent" in cli("eval", team.path, "save=rows", status=2).stderr
    assert "two agents" in cli("eval", team.path, "opponent=random", status=2).stderr


def test_the_commands_take_a_team():
    report = cli("check", *overrides(MIXED)).stdout
    assert "policy_1, for late" in report and "Seeds repeat  yes" in report
    assert "Renders       yes" in report
    settings = overrides(
        tiny("ppo", **MIXED, gif__enabled=True, compile=True, algo__recurrent=True)
    )
    cli("train", "-m", *settings, "seed=1,2", "run_dir=sweep")
    runs = sorted(path.parent for path in Path("sweep").glob("*/policy.safetensors"))
    assert len(runs) == 2 and all(any(run.glob("gifs/*.gif")) for run in runs)
    assert "uncompiled" not in (runs[0] / "train.log").read_text()
    cli("render", runs[0], "out=team.gif")
    assert Path("team.gif").stat().st_size
    policy = rlrun.load_policy(runs[0], agent="late")
    assert policy.act(np.float32([3, 2, 7])).shape == (2,)


FAMILIES = {
    "mpe2": "simple_v3 simple_adversary_v3 simple_crypto_v3 simple_formation_v2 simple_line_v2 "
    "simple_push_v3 simple_reference_v3 simple_speaker_listener_v4 simple_spread_v4 simple_tag_v4 "
    "simple_world_comm_v3 collect_treasure_v1",
    "pettingzoo.classic": "chess_v6 connect_four_v3 go_v6 hanabi_v5 leduc_holdem_v4 rps_v2 "
    "texas_holdem_no_limit_v6 texas_holdem_v4 tictactoe_v3",
    "pettingzoo.sisl": "multiwalker_v10 pursuit_v6",
}


@pytest.mark.parametrize(
    "env", [f"{family}.{name}" for family, names in FAMILIES.items() for name in names.split()]
)
def test_the_public_environments_train(env):
    factory = "env" if "classic" in env else "parallel_env"
    own = {"actors__envs": 4, "steps": 240, "runtime": "inline", "eval__max_steps": 20}
    run = train("ppo", env=f"{env}:{factory}", **own)
    assert np.isfinite(run.score) and last_checkpoint(run).progress.updates
    is_game = "classic" in env and "hanabi" not in env
    assert bool(last_checkpoint(run).pool) == is_game
