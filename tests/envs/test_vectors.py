"""Batched simulators, in each autoreset mode, through real runs."""

import json
import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import (
    DOCKING,
    ROOT,
    cli,
    last_checkpoint,
    metrics,
    plan_for,
    policy_bytes,
    stored_rows,
    tiny,
    train,
)
from PIL import Image
from vector_envs import MODES, Counters

import rlrun
from rlrun.algos.ppo import PPO
from rlrun.cli import eval as evaluate
from rlrun.cli import render
from rlrun.envs.opening import open_batch

VECTORS = ROOT / "tests" / "vector_envs.py"
FIVE = {"actors__envs": 5, "actors__steps": 4, "steps": 400}


def counters(mode, **more):
    return {"env": f"{VECTORS}:Counters", "env_args": {"mode": mode} | more}


def episodes(run):
    return [(row["step"], row["episode/return"]) for row in metrics(run, "episode/return")]


@pytest.mark.parametrize("kind", ["numpy", "torch", "gymnasium"])
@pytest.mark.parametrize("mode", MODES)
def test_every_stored_step_is_one_that_the_simulator_took(mode, kind):
    settings = counters(mode, tensors=kind == "torch")
    if kind == "gymnasium":
        settings = {"env": f"{VECTORS}:synchronous", "env_args": {"mode": mode}}
    run = train(**settings, **FIVE, actors__count=2)
    rings, name = stored_rows(run), "observation/counts" if kind == "gymnasium" else "observation"
    assert len(rings) == 10
    for rows in rings:
        episode, t, action = rows[name].T
        is_step, ends = t[1:] > 0, t == episode % 9 + 1
        assert (rows["t"] == t).all() and (rows["reward"][:, 0] == t).all()
        assert ((episode[1:] == episode[:-1]) == is_step).all()
        assert (t[1:] == t[:-1] + 1)[is_step].all() and (is_step != ends[:-1]).all()
        assert (rows["last"] == ends).all() and (
            rows["terminal"] == ends & (episode % 2 == 0)
        ).all()
        assert (rows["action"][:, 0] == action).all()
    taken = sum(np.count_nonzero(rows["t"]) for rows in rings)
    assert 400 <= taken < 400 + (10 if mode == "NextStep" else 1)
    assert metrics(run)[-1]["updates"] == (400 - 40) // 4
    logged = metrics(run, "episode/return")
    assert len(logged) == sum(rows["last"].sum() for rows in rings)
    for row in logged:
        assert row["episode/return"] == sum(range(row["episode/length"] + 1))
        assert row["episode/t"] == row["episode/length"]


@pytest.mark.parametrize("mode", MODES)
def test_a_rollout_holds_each_environments_next_steps_and_no_reset(mode):
    rollouts = []

    class Watched(PPO):
        def prepare(self, rollout, behaviour):
            rollouts.append(rollout)
            return super().prepare(rollout, behaviour)

    algo = {"name": Watched, "epochs": 1, "scale_rewards": False}
    settings = tiny("ppo", **counters(mode), **FIVE, obs__normalize=False, runtime="inline")
    rlrun.train(**settings | {"algo": algo})
    assert len(rollouts) == 20
    for rollout in rollouts:
        t, cut = rollout.observation["vector"][..., 1], rollout.cut
        assert t.shape == (5, 4) and (rollout.reward == t + 1).all()
        assert (rollout.first == (t == 0)).all()
        assert (t[:, 1:] == (t[:, :-1] + 1) * ~cut[:, :-1]).all()
        assert (rollout.cut_observation["vector"][:, 1] == t[cut] + 1).all()


@pytest.mark.parametrize("terminates", [False, True])
@pytest.mark.parametrize("algo", ["dqn", "ppo"])
def test_reset_steps_do_not_lower_the_value(algo, terminates):
    own = {"target_every": 1, "updates_per_step": 1} if algo == "dqn" else {"scale_rewards": False}
    own |= {"epochs": 8, "lr_schedule": "constant", "batch_size": 20} if algo == "ppo" else {}
    run = train(
        algo,
        env=f"{VECTORS}:one_state",
        env_args={"mode": "NextStep", "discrete": True, "terminates": terminates},
        **FIVE | {"steps": 1000},
        checkpoint__every=980,
        runtime="inline",
        **{f"algo__{key}": value for key, value in (own | {"gamma": 0.9, "lr": 0.03}).items()},
    )
    value = metrics(run, "train/value")[-1]["train/value"]
    assert value == pytest.approx(1 if terminates else 10, rel=0.07)


RESUMED = {
    **{mode: tiny("td3", **counters(mode), algo__noise="ou") for mode in MODES},
    "recurrent": tiny("ppo", **counters("NextStep"), algo__recurrent="gru", obs__frame_stack=2),
    "masked": tiny("dqn", env=f"{VECTORS}:masked", env_args={"mode": "SameStep"}),
    "entry-point": tiny("ppo", actors__vectorize=True, max_episode_steps=12),
    "envpool": tiny("sac", env="envpool/Pendulum-v1", max_episode_steps=12),
    "ale": tiny(
        "dqn", env="ALE/Breakout-v5", obs__atari=True, obs__size=16, actors__vectorize=True
    ),
}


@pytest.mark.parametrize("name", RESUMED)
def test_resuming_is_exact_across_full_resets(name, capsys):
    actors = {"count": 1, "envs": 5, "steps": 4, "reset_every": 18}
    settings = RESUMED[name] | {"steps": 300, "checkpoint": {"every": 160, "keep": 9}}
    run = rlrun.train(**settings | {"actors": settings["actors"] | actors})
    expected, logged = policy_bytes(run), episodes(run)
    assert last_checkpoint(run).actors[0].episodes[0] >= 2
    assert rlrun.resume(run.path / "checkpoints" / "160").score == run.score
    assert policy_bytes(run) == expected and episodes(run) == logged
    assert "no longer exact" not in capsys.readouterr().out
    if "max_episode_steps" in settings:
        assert max(row["episode/length"] for row in metrics(run, "episode/length")) == 12


def test_a_full_reset_bounds_the_record_truncates_and_says_if_episodes_never_end(capsys):
    run = train(**counters("NextStep", longest=10**9), **FIVE, actors__reset_every=30)
    assert last_checkpoint(run).actors[0].calls == 80 - 64
    for rows in stored_rows(run):
        assert rows["t"][rows["last"]].tolist() == [32, 32] and not rows["terminal"].any()
    assert capsys.readouterr().out.count("raise actors.reset_every") == 1 and not episodes(run)
    train(**counters("NextStep"), **FIVE, actors__reset_every=30)
    assert "reset_every" not in capsys.readouterr().out


def test_rlrun_limits_episodes_where_it_does_the_resets():
    run = train(**counters("Disabled", longest=10**9), **FIVE, max_episode_steps=7)
    assert {row["episode/length"] for row in metrics(run, "episode/length")} == {7}


@pytest.mark.parametrize("mode", MODES)
def test_evaluation_counts_each_copys_first_episode_and_not_the_quickest(mode, capsys):
    run = train(**counters(mode), **FIVE, eval__episodes=7, eval__envs=4)
    evaluate.run([str(run.path), "episodes=7", "save=played"])
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["mean_return"] == run.score
    steps = rlrun.Replay.load("played").all()
    lengths = np.unique(steps["observation"][:, 0]) % 9 + 1
    assert len(lengths) == 7 and len(steps["reward"]) == lengths.sum()
    assert run.score == pytest.approx(np.mean(lengths * (lengths + 1) / 2))
    assert (steps["next_observation"][:, 1] == steps["observation"][:, 1] + 1).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (counters("SameStep", lacks="final_obs"), r'no info\["final_obs"\]'),
        (counters("SameStep", lacks="mode"), "no autoreset_mode.*Declare its mode"),
        (counters("Disabled", lacks="reset_mask"), "changed members that.*left out"),
    ],
)
def test_a_simulator_that_breaks_its_mode_is_named_before_anything_is_learned(settings, message):
    with pytest.raises(rlrun.RunError, match=message):
        train(**settings, **FIVE, run_dir="run")
    assert last_checkpoint("run").progress.updates == 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (counters("NextStep") | {"action_repeat": 2}, "repeated action"),
        (counters("SameStep") | {"max_episode_steps": 5}, "resets its environments itself"),
        (counters("NextStep") | {"obs.pixels": True}, "for single environments"),
        ({"env": f"{VECTORS}:always_three"}, r"has 3 environments.*Set actors.envs=3"),
        ({"env": "Pendulum-v1", "actors.vectorize": True}, "no vector entry point"),
        ({"env": "envpool/Pendulun-v1"}, "Did you mean envpool/Pendulum-v1"),
        ({"env": "envpool/Pendulum-v1", "env_args.batch_size": 1}, "Remove env_args.batch_size"),
    ],
)
def test_what_a_vector_cannot_do_is_refused(settings, message):
    with pytest.raises(rlrun.InputError, match=message):
        plan_for(settings)


def test_a_class_is_given_its_size_and_a_single_environment_is_not():
    sizes = []

    def single(num_envs=None):
        sizes.append(num_envs)
        return gym.make("Pendulum-v1")

    assert plan_for({"env": Counters, "actors.envs": 7}).is_vector
    assert not plan_for({"env": single, "actors.envs": 7}).is_vector and sizes[-1] is None
    assert train(env=f"{VECTORS}:always_three", actors__envs=3, eval__episodes=2).score > 0


def test_a_value_that_is_not_finite_names_its_copy():
    envs = open_batch(plan_for({"env": Counters, "actors.envs": 3}).task, [0] * 3)
    envs.reset({0: 0})
    with pytest.raises(
        rlrun.RunError, match=r"Environment 1 .* NaN or infinity in its observation"
    ):
        envs.step(np.array([[0], [math.nan], [0]], "float32"))


def test_ales_vector_is_the_task_of_its_single_game():
    def played(vectorize):
        arguments = {"repeat_action_probability": 0} | ({"noop_max": 0} if vectorize else {})
        settings = {"env": "ALE/SpaceInvaders-v5", "algo": "dqn", "env_args": arguments}
        task = plan_for(settings | {"actors": {"vectorize": vectorize, "envs": 1}}).task
        envs = open_batch(task, [0])
        envs.simulator.noop_max = 0
        rows = [envs.reset({0: 0}), *(envs.step(np.array([[1]]))[0] for _ in range(150))]
        return task.spec, *(
            np.array([r.columns[k] for r in rows]) for k in ("observation", "reward")
        )

    (spec, frames, rewards), (same_spec, same_frames, same_rewards) = played(False), played(True)
    assert spec == same_spec and (rewards == same_rewards).all() and rewards.max() > 1
    assert np.abs(frames.astype(int) - same_frames).mean() < 0.1


@pytest.mark.parametrize(
    "settings",
    [{"env": DOCKING}, {"actors__vectorize": True}, {"env": "envpool/CartPole-v1"}],
    ids=["own", "entry-point", "envpool"],
)
def test_a_batched_run_is_filmed(settings):
    run = train("ppo", **settings, **FIVE, runtime="inline")
    render.run([str(run.path), "out=film.gif", "width=64"])
    with Image.open("film.gif") as film:
        assert film.n_frames > 2 and film.width == 64


def test_check_reports_on_a_vector_and_what_it_lacks():
    report = cli("check", f"env={VECTORS}:Counters", "actors.envs=4", "+env_args.lacks=mode").stdout
    for fact in (
        "4 environments",
        "Seeds repeat  yes",
        "does not render",
        "declares no autoreset_mode",
    ):
        assert fact in report
    assert not Path("outputs").exists()


@pytest.mark.parametrize("algo", ["ppo", "sac", "dqn"])
def test_256_copies_learn(algo):
    own = {"hidden": [64, 64], "lr": 2e-3, "batch_size": 256}
    own |= (
        {"epochs": 8, "batch_size": 1024, "lr": 3e-3}
        if algo == "ppo"
        else {"updates_per_step": 0.02}
    )
    run = train(
        algo,
        env=DOCKING,
        env_args={"discrete": algo == "dqn"},
        actors={"count": 1, "envs": 256, "steps": 16 if algo == "ppo" else 1},
        eval={"episodes": 100, "envs": 100},
        steps=200_000 if algo == "ppo" else 60_000,
        **{f"algo__{key}": value for key, value in own.items()},
        **({"algo__target_every": 20} if algo == "dqn" else {}),
    )
    assert np.mean([row["episode/success"] for row in metrics(run, "episode/success")[:256]]) < 0.6
    assert metrics(run, "eval/return")[-1]["eval/success_rate"] >= 0.9
