"""What reaches the replay and the learner, through real processes."""

import itertools

import numpy as np
import pytest
from helpers import ENV_FOR, ENVS, metrics, policy_bytes, stored_rows, train, weights

import rlrun
from rlrun.seeds import Stream, derive


@pytest.mark.parametrize("algo", ENV_FOR)
def test_runs_repeat_to_the_bit_with_several_actors_and_inline(algo):
    shape = {
        "actors__count": 3,
        "actors__envs": 2,
        "actors__steps": 5,
        "actors__lag": 2,
        "steps": 300,
    }
    first, second = train(algo, **shape), train(algo, **shape, eval__every=60, checkpoint__every=90)
    inline, other = (
        train(algo, **shape, runtime="inline"),
        train(algo, **shape, runtime="inline", seed=1),
    )
    assert policy_bytes(first) == policy_bytes(second) == policy_bytes(inline)
    assert all(
        (values != weights(other)[k]).any() for k, values in weights(first).items() if "weight" in k
    )


def test_no_row_is_lost_repeated_or_torn():
    run = train(
        env=f"{ENVS}:Counting", actors__count=3, actors__envs=2, steps=1200, checkpoint__every=300
    )
    rings = stored_rows(run)
    assert len(rings) == 6
    for ring, rows in enumerate(rings):
        expected = []
        for episode in itertools.count():
            seed = derive(0, Stream.EPISODE, ring, episode)
            length = seed % 9 + 1
            expected += [
                (seed, t, t == length, t == length and seed % 2 == 0) for t in range(length + 1)
            ]
            if len(expected) >= len(rows["t"]):
                break
        seeds, times, actions = rows["observation"].T
        found = list(zip(seeds, rows["t"], rows["last"], rows["terminal"], strict=True))
        assert found == expected[: len(found)]
        assert np.count_nonzero(rows["t"]) == 200
        assert (times == rows["t"]).all() and (rows["reward"][:, 0] == times).all()
        assert (rows["action"][:, 0] == actions).all()
    episodes = metrics(run, "episode/return")
    assert len(episodes) == sum(rows["last"].sum() for rows in rings)
    for row in episodes:
        assert row["episode/return"] == sum(range(row["episode/length"] + 1))
        assert row["episode/t"] == row["episode/length"] and row["episode/duration"] >= 0


@pytest.mark.parametrize(("actors", "delay"), [(1, 0), (4, 0), (1, 0.002), (4, 0.002)])
def test_updates_per_step_equal_the_setting(actors, delay):
    settings = {
        "env_args": {"delay": delay},
        "actors__count": actors,
        "actors__steps": 7,
        "steps": 280,
    }
    run = train(env=f"{ENVS}:Counting", algo__updates_per_step=0.3, **settings)
    assert all(row["updates"] == max(0, row["step"] - 40) * 3 // 10 for row in metrics(run))
    assert metrics(run)[-1]["updates"] == 72


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("algo", ["sac", "td3", "ddpg", "dqn", "ppo"])
def test_time_limits_bootstrap_and_terminations_do_not(algo, terminates):
    own = {
        "sac": {"temperature": 0, "learn_temperature": False},
        "ppo": {"scale_rewards": False, "epochs": 8, "lr_schedule": "constant", "batch_size": 20},
        "dqn": {"target_every": 1},
    }.get(algo, {})
    own |= {"gamma": 0.9, "lr": 0.03} | ({} if algo == "ppo" else {"tau": 1, "updates_per_step": 1})
    run = train(
        algo,
        env=f"{ENVS}:OneState",
        env_args={"discrete": algo == "dqn", "terminates": terminates},
        max_episode_steps=5,
        steps=600,
        checkpoint__every=580,  # So that the last row of metrics is of the last round alone.
        runtime="inline",
        **{f"algo__{key}": value for key, value in own.items()},
    )
    assert metrics(run, "train/value")[-1]["train/value"] == pytest.approx(
        1 if terminates else 10, rel=0.07
    )


def test_the_last_step_of_dm_control_is_truncated():
    run = train(env="dmc/cartpole-swingup", action_repeat=8, steps=140, algo__warmup_steps=130)
    (rows,) = stored_rows(run)
    assert rows["t"][rows["last"]].tolist() == [125] and not rows["terminal"].any()


@pytest.mark.parametrize("batch_size", [1, 7, 1000])
def test_any_minibatch_size_gives_finite_losses(batch_size):
    rows = metrics(train("ppo", algo__batch_size=batch_size, runtime="inline"), "train/policy_loss")
    assert rows and np.isfinite([list(row.values()) for row in rows]).all()


def test_global_generators_give_every_actor_and_seed_a_stream_of_its_own(tmp_path):
    def streams(seed):
        log = tmp_path / "log"
        log.write_text("")
        settings = {"env_args": {"log": str(log)}, "actors__count": 4, "steps": 80, "seed": seed}
        run = train("dqn", env=f"{ENVS}:GlobalRandom", **settings)
        trained = {tuple(rows["observation"][0]) for rows in stored_rows(run)}
        everyone = {tuple(map(float, line.split())) for line in log.read_text().splitlines()}
        return trained, everyone - trained, policy_bytes(run)

    results = [streams(seed) for seed in range(5)]
    assert len({number for trained, _, _ in results for pair in trained for number in pair}) == 40
    assert all(len(others) == 2 for _, others, _ in results)  # The first trial's, and evaluation's.
    assert streams(0) == results[0]


@pytest.mark.parametrize("kind", ["gru", "lstm", False])
def test_the_first_ratio_of_ppo_is_one(kind):
    """With one update for each round, every ratio is a first one."""
    settings = {
        "algo__epochs": 1,
        "algo__batch_size": 1000,
        "algo__prev_actions": 2,
        "algo__lr": 0.05,
        "actors__lag": 0,
    }
    run = train(
        "ppo", algo__recurrent=kind, obs__frame_stack=2, actors__envs=3, steps=600, **settings
    )
    assert max(abs(row["train/kl"]) for row in metrics(run, "train/kl")) < 1e-7
    assert metrics(run)[-1]["updates"] == 10


def test_a_policy_forgets_at_reset_and_only_then():
    policy = rlrun.load_policy(
        train("ppo", env="Pendulum-v1", algo__recurrent="lstm", algo__prev_actions=2)
    )
    first, second = policy.act(np.ones(3)), policy.act(np.ones(3))
    policy.reset()
    assert first != second and policy.act(np.ones(3)) == first


def test_evaluation_keeps_the_best_and_stops_at_the_target():
    run = train(
        "ppo", steps=100_000, eval__every=100, eval__episodes=10, eval__stop_at=30, algo__lr=0.01
    )
    scores = [row["eval/return"] for row in metrics(run, "eval/return")]
    assert max(scores[:-1], default=0) < 30 <= scores[-1] == run.score == run.best_score
    assert {row["eval/episodes"] for row in metrics(run, "eval/return")} == {10}
    assert (run.path / "best.safetensors").read_bytes() == policy_bytes(run)
    assert rlrun.resume(run).steps == run.steps < 100_000
