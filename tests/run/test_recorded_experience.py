"""Demonstrations that are kept, and runs with no actors."""

import itertools
import json
import os
import shutil
import signal
from pathlib import Path

import gymnasium as gym
import hooks
import minari
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import (
    ENVS,
    background,
    cli,
    last_checkpoint,
    metrics,
    overrides,
    plan_for,
    policy_bytes,
    same_arrays,
    step_of,
    stored_rows,
    tiny,
    train,
    wait_until,
)
from recordings import collect, loaded_rows, offline, train_offline
from toy_envs import Strict, box

import rlrun
from rlrun.cli import eval as eval_command
from rlrun.config.schedule import Schedule
from rlrun.replay.rings import Window
from rlrun.run.setup.start import start_fresh, start_from
from rlrun.store.folder import RunFolder
from rlrun.system.heartbeat import Heartbeat
from rlrun.workers.learner import Learner

BITS = {"env": "rlrun/BitFlip-v0", "env_args": {"bits": 5}}


class Detour(gym.Env):
    """The first of two actions decides: one that is high costs 1 at once, and pays 10 later."""

    observation_space = box(1)

    def __init__(self, discrete=False):
        self.action_space = spaces.Discrete(2) if discrete else box(1, 1)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        if self.place:
            return np.float32([0]), 10.0 * (self.place > 0), True, False, {}
        self.place = 1 if np.sum(action) > 0 else -1
        return np.float32([self.place]), -float(self.place > 0), False, False, {}


class LongDetour(Detour):
    """The pay comes twenty steps later."""

    observation_space = box(2)

    def reset(self, *, seed=None, options=None):
        self.side = self.time = 0
        return np.float32([0, 0]), {}

    def step(self, action):
        self.side, self.time = self.side or 2 * int(action) - 1, self.time + 1
        reward = {1: -1.0, 21: 10.0}.get(self.time, 0.0) * (self.side > 0)
        return np.float32([self.side, self.time / 21]), reward, self.time == 21, False, {}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    home = tmp_path_factory.mktemp("sets")
    envs = {name: gym.make(name) for name in ("Pendulum-v1", "CartPole-v1")}
    envs["bits"] = gym.make("rlrun.envs.bundled:" + BITS["env"], **BITS["env_args"])
    return {name: collect(env, f"{name}-v0", home=home) for name, env in envs.items()}


def batches_at_the_end(run, settings):
    """Those that one more turn would learn from."""
    plan, state = plan_for(settings), last_checkpoint(run)
    exchange, schedule = start_from(plan, state, RunFolder(run.path)), Schedule.of(plan.config)
    learner = Learner(Heartbeat(), exchange, plan.task, schedule, state.learner)
    new, rng = Window(state.heads, state.heads), np.random.default_rng(0)
    block = next(learner.policies[0]._feed.blocks(state.progress.round, new, None, rng))
    return block.layout.unflatten(block.columns)


@pytest.mark.parametrize("prioritized", [False, True])
def test_demonstrations_outlast_the_ring_with_their_share_and_n_step_returns(prioritized):
    demos = rlrun.Replay(100)
    for t in range(20):  # No episode of Counting has a negative seed.
        seen, led_to = [-1.0, t, 0], [-1.0, t + 1, 0]
        demos.add(observation=seen, action=[0.5], reward=8, next_observation=led_to)
    demos.save("demos")
    replay = {"load": "demos", "demo_fraction": 0.25, "capacity": 30, "n_step": 2}
    replay["prioritized"] = prioritized
    settings = tiny(env=f"{ENVS}:Counting", algo__gamma=0.5, replay=replay)
    block = batches_at_the_end(rlrun.train(**settings), settings)
    seed, t, _ = block.observation["observation"][:, :, 0].unbind(-1)
    assert (seed == -1).sum(1).tolist() == [4] * 5
    assert block.reward[seed == -1].tolist() == [8 if x == 19 else 12 for x in t[seed == -1]]


def test_hindsight_relabels_demonstrations_too(sets):
    replay = {"load": str(sets["bits"]), "demo_fraction": 0.5, "her": "next", "her_goals": 10**6}
    settings = tiny("dqn", replay=replay, **BITS)
    block = batches_at_the_end(rlrun.train(**settings), settings)
    reached, goal = (
        block.next_observation[f"observation/{k}_goal"] for k in ("achieved", "desired")
    )
    assert (reached == goal).all() and (block.discount == 0).all()


def resumable(sets):
    swings, poles, bits = map(str, sets.values())
    both = {"prioritized": True, "n_step": 2}
    demos = both | {"demo_fraction": 0.5, "capacity": 60}
    return {
        "demos": tiny(algo__scale_rewards=True, actors__count=2, replay=demos | {"load": swings}),
        "demos-her": tiny("dqn", replay=demos | {"load": bits, "her": "future"}, **BITS),
        "iql": offline(swings, env="Pendulum-v1", preset="auto", eval__every=80, compile=True),
        "iql-discrete": offline(poles, replay=both, obs__frame_stack=2),
        "iql-her": offline(bits, replay__her="future", **BITS),
        "bc": offline(poles, "bc", compile=True),
        "td3": offline(swings, "td3"),
    }


@pytest.mark.parametrize(
    "name", ["demos", "demos-her", "iql", "iql-discrete", "iql-her", "bc", "td3"]
)
def test_resuming_is_exact_and_each_runtime_agrees(name, sets, capsys):
    settings = resumable(sets)[name] | {"steps": 280, "checkpoint": {"every": 120, "keep": 9}}
    run = rlrun.train(**settings)
    expected, state = policy_bytes(run), last_checkpoint(run)
    rlrun.resume(run.path / "checkpoints" / "120", runtime="inline")
    assert policy_bytes(run) == expected and same_arrays(
        last_checkpoint(run).learner, state.learner
    )
    said = capsys.readouterr().out
    assert "no longer exact" not in said and "uncompiled" not in said


def test_a_run_needs_its_demonstrations_source_no_more(sets, monkeypatch):
    monkeypatch.setattr("rlrun.store.demonstrations.CHUNK_BYTES", 5000)
    demos = {"load": str(shutil.copytree(sets["Pendulum-v1"], "demos")), "demo_fraction": 0.5}
    run, longer = train(replay=demos), train(replay=demos, steps=240)
    shutil.rmtree("demos")
    assert policy_bytes(rlrun.resume(run, steps=240)) == policy_bytes(longer)
    next(run.path.glob("demonstration-rows/*")).write_bytes(b"damaged")
    with pytest.raises(rlrun.InputError, match=r"Delete .*demonstration-rows, to read them from"):
        rlrun.resume(run, steps=280)


def test_an_offline_run_counts_updates_evaluates_and_films_and_copies_no_data(sets):
    settings = {"eval__every": 60, "gif": {"enabled": True, "seconds": 0.2}, "actors__count": 3}
    run = train_offline(sets["Pendulum-v1"], env="Pendulum-v1", **settings)
    scored = [(row["step"], row["updates"]) for row in metrics(run, "eval/return")]
    assert scored == [(60, 60), (120, 120), (160, 160)] and not metrics(run, "episode/return")
    assert list(run.path.glob("gifs/*_160.gif")) and not last_checkpoint(run).chunks
    assert not list(run.path.glob("demonstration-rows"))


def test_the_hash_finds_data_that_moved_and_refuses_data_that_changed(sets):
    data = shutil.copytree(sets["Pendulum-v1"], "data")
    run, longer = train_offline(data, "sac"), train_offline(data, "sac", steps=240)
    os.rename("data", "moved")
    with pytest.raises(rlrun.InputError, match=r"replay\.load=PATH"):
        rlrun.resume(run, steps=240)
    other = collect(gym.make("Pendulum-v1"), act=lambda _: np.float32([0]))
    with pytest.raises(rlrun.InputError, match="not those that this run began with"):
        rlrun.resume(run, steps=240, replay={"load": other})
    assert policy_bytes(rlrun.resume(run, steps=240, replay={"load": "moved"})) == policy_bytes(
        longer
    )


def test_a_killed_offline_run_ends_with_the_same_bits(sets):
    settings = offline(sets["CartPole-v1"], "bc", steps=4000, checkpoint__every=200)
    for name in ("SIGKILL", "SIGTERM"):
        reached = step_of("run")
        with background("train", *overrides(settings), "run_dir=run") as process:
            wait_until(lambda reached=reached: step_of("run") > reached + 300)
            os.killpg(process.pid, signal.Signals[name])
            assert process.wait()
    assert policy_bytes(rlrun.resume("run")) == policy_bytes(rlrun.train(**settings))


def test_with_no_environment_a_sweep_runs_and_its_policies_play_and_export(sets):
    data = f"replay.load={sets['Pendulum-v1']}"
    asked = ["offline=true", data, "eval.enabled=false", "steps=50", "algo.hidden=[8]"]
    cli("train", "-m", *asked, "seed=1,2", "run_dir=sweep")
    first, second = (file.parent for file in sorted(Path("sweep").glob("*/config.yaml")))
    assert policy_bytes(first) != policy_bytes(second)
    assert rlrun.load_policy(first).config.algo.name == "iql"
    assert "Add env=NAME" in cli("eval", first, status=2).stderr
    scores = cli("eval", first, "env=Pendulum-v1", "episodes=1").stdout.splitlines()[-1]
    assert json.loads(scores)["mean_length"] == 200
    cli("export", first)
    assert list(first.glob("*.onnx"))


@pytest.mark.parametrize("discrete", [False, True])
def test_iql_takes_the_detour_that_most_of_the_data_shuns_and_cloning_does_not(discrete):
    rng = np.random.default_rng(0)

    def act(_):
        is_high = rng.random() < 0.25
        return int(is_high) if discrete else np.float32([0.6 if is_high else -0.6])

    data = collect(Detour(discrete), episodes=60, act=act)
    task = {"env": Detour, "env_args": {"discrete": discrete}, "steps": 600, "algo__lr": 1e-2}
    task |= {"algo__batch_size": 64, "algo__gamma": 0.5, "runtime": "inline"}
    run = train_offline(data, algo__tau=0.1, algo__expectile=0.9, **task)
    assert (run.score, train_offline(data, "bc", **task).score) == (9, 0)
    agent, start = rlrun.load_agent(run), np.float32([0])
    high, low = (1, 0) if discrete else ([0.6], [-0.6])
    assert [agent.q(start, high), agent.q(start, low)] == pytest.approx([4, 0], abs=0.2)
    share = np.mean([np.sum(e.actions[0]) > 0 for e in minari.MinariDataset(data / "data")])
    expectile = 4 * 0.9 * share / (0.9 * share + 0.1 * (1 - share))
    assert agent.value(start) == pytest.approx(expectile, abs=0.2)


def test_iqls_preset_sees_a_distant_reward_in_few_updates():
    rng = np.random.default_rng(0)
    data = collect(LongDetour(True), episodes=40, act=lambda _: int(rng.random() < 0.3))
    task = {"env": LongDetour, "env_args": {"discrete": True}, "steps": 1500, "preset": "auto"}
    task |= {"algo__hidden": [64, 64], "algo__batch_size": 128, "runtime": "inline"}
    papers_pace = {"algo__lr": 3e-4, "algo__tau": 0.005, "replay__n_step": 1}
    assert train_offline(data, **task).score == 9
    assert train_offline(data, **task, **papers_pace).score == 0


@pytest.mark.parametrize("algo", ["bc", "iql"])
def test_mixed_actions_are_cloned(algo):
    best = {"mode": 1, "power": np.float32([0.75])}
    data = collect(hooks.Heater(), episodes=1, act=lambda _: best)
    run = train_offline(data, algo, env=hooks.Heater, steps=400, algo__lr=1e-2, compile=True)
    assert run.score > 19


def test_images_and_unbounded_actions_are_cloned():
    observed = spaces.Box(0, 255, (12, 12, 3), np.uint8)
    data = collect(Strict(observed, box(1)), act=lambda _: np.float32([2.5]))
    obs = {"normalize_images": True}
    run = train_offline(data, "bc", algo__lr=3e-2, replay__compress=True, obs=obs, steps=300)
    assert rlrun.load_policy(run).act(observed.sample()) == pytest.approx([2.5], abs=0.3)


@pytest.mark.parametrize(
    ("env", "online"),
    [("Pendulum-v1", x) for x in ("sac", "td3", "iql")]
    + [("CartPole-v1", x) for x in ("dqn", "ppo")],
)
def test_an_online_run_begins_with_the_offline_policy(env, online, sets):
    source = train_offline(sets[env], algo__hidden=[12, 7], algo__lr=1e-2)
    plan = plan_for({"env": env, "algo": online, "init_from": str(source.path)})
    Path("first").write_bytes(start_fresh(plan)[0].policy)
    seen = np.random.default_rng(0).normal(0, 0.2, (50, *gym.make(env).observation_space.shape))
    ours, theirs = (rlrun.load_policy(each).act_batch(seen) for each in ("first", source))
    assert np.allclose(ours, theirs, atol=1e-6) and len(np.unique(theirs)) > 1


@pytest.mark.parametrize(
    ("env", "online", "target", "source"),
    [
        ("Pendulum-v1", "td3", "target_head.0", "actor.head.0"),
        ("CartPole-v1", "dqn", "target_values.head.0", "actor.values.head.0"),
    ],
)
def test_target_networks_begin_as_the_actor_that_was_given(env, online, target, source, sets):
    plan = plan_for({"env": env, "algo": online, "init_from": str(train_offline(sets[env]).path)})
    state = start_fresh(plan)[0].learner
    assert (state[f"algorithm/{target}.weight"] == state[f"algorithm/{source}.weight"]).all()


def test_how_a_clone_normalized_is_kept_or_else_the_run_is_refused(sets):
    source = train_offline(sets["Pendulum-v1"], obs__clip=3)
    settings = {"env": "Pendulum-v1", "algo": "sac", "init_from": str(source.path)}
    assert plan_for(settings).config.obs.clip == 3
    with pytest.raises(rlrun.InputError, match=r"obs\.normalize=true"):
        rlrun.train(**settings | {"obs.normalize": False})


def unsorted(keys="za", dtype="float32"):
    observed = spaces.Dict([(key, spaces.Box(-1, 1, (1,), dtype)) for key in keys])
    return Strict(observed, spaces.Dict([(key, box(1, 1)) for key in keys]))


def test_a_clone_with_no_environment_has_the_order_of_its_keys_and_plays_at_any_precision():
    clone, env = train_offline(collect(unsorted(dtype="float64")), "bc"), f"{__file__}:unsorted"
    spec = last_checkpoint(clone).spec
    assert [part.name[-1] for part in (*spec.leaves, *spec.action.pieces)] == [*"zaza"]
    eval_command.run([str(clone.path), f"env={env}", "episodes=1"])
    with pytest.raises(rlrun.InputError, match="keys in another order"):
        train("td3", env=env, env_args={"keys": "az"}, init_from=str(clone.path))


@pytest.mark.parametrize("algo", ["bc", "iql"])
def test_annealing_can_be_turned_off(algo, sets):
    for changes, expected in {(): (1 + 0.5**0.5) / 2, ("algo.lr_schedule",): 1}.items():
        config = plan_for(
            offline(sets["Pendulum-v1"], algo, **dict.fromkeys(changes, "constant"))
        ).config
        assert config.algo.lr_scale(torch.tensor(0.25)) == pytest.approx(expected)


def test_a_runs_rows_are_loaded_as_played_and_another_repeat_is_named(capsys):
    source = train("iql", action_repeat=4)
    assert abs(stored_rows(source)[0]["action"]).max() > 1
    assert abs(loaded_rows(source.path, env="Pendulum-v1")["action"]).max() == 1
    eval_command.run([str(source.path), "episodes=1", "save=played", "format=minari"])
    for data, repeat in itertools.product((source.path, Path("played").absolute()), (1, 4)):
        capsys.readouterr()
        train_offline(data, env="Pendulum-v1", action_repeat=repeat, steps=20)
        assert ("may want action_repeat=4" in capsys.readouterr().out) == (repeat == 1)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"replay": {"load": None}}, "offline=true needs experience"),
        ({"algo": "ppo"}, "ppo is on-policy"),
        ({"algo": "bc", "offline": False}, "bc learns only from recordings"),
        ({"replay.demo_fraction": 0.5}, "Remove replay.demo_fraction"),
        ({"offline": False, "replay.demo_fraction": 0.001, "algo": "sac"}, "0 rows of a batch"),
        ({"runtime": "ray"}, "an offline run has none"),
        ({}, "Add env=Pendulum-v1 .*own, or set eval.enabled=false"),
        ({"replay.her": "future", "eval.enabled": False}, "replay.her needs an environment"),
        ({"env": "CartPole-v1", "eval.enabled": False}, "does not fit the environment"),
    ],
)
def test_what_cannot_work_is_refused(changes, said, sets):
    with pytest.raises(rlrun.InputError, match=said):
        rlrun.train(**{"offline": True, "replay": {"load": sets["Pendulum-v1"]}} | changes)
