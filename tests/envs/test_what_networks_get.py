"""A network gets the values that it expects, and the logs get those that the environment gave."""

from pathlib import Path
from unittest import mock

import awkward_envs as envs
import numpy as np
import pytest
import torch
from helpers import ROOT, cli, config_of, metrics, plan_for, stored_rows, tiny, train

import rlrun
from rlrun import seeds
from rlrun.cli import export
from rlrun.envs import simulators
from rlrun.formats import migrations, storage
from rlrun.replay.hindsight import Hindsight

FILE, INLINE = ROOT / "tests" / "awkward_envs.py", {"runtime": "inline"}
SEEN = np.array([0.6, 0.8, 1.5, 9.81])


def assert_ignores_rounding(policy):
    for other in (SEEN.astype("float32"), SEEN + [0, 0, 0, 1e-4]):  # noqa: RUF005
        assert policy.act(other) == pytest.approx(policy.act(SEEN), abs=1e-4)


def test_a_value_that_never_varied_is_not_blown_up_in_a_new_policy_or_a_stored_one():
    run = train(env=envs.WithConstant, **INLINE, steps=60, obs__normalize_flags=True)
    assert_ignores_rounding(policy := rlrun.load_policy(run))
    weights, header = storage.read(run.path / "policy.safetensors", "policy")
    weights["features.normalizer.scale"][3] = 1e8  # As format 6 had it.
    with mock.patch.object(migrations, "FORMAT_VERSION", 6):
        storage.write(Path("old.safetensors"), "policy", weights, header)
    assert_ignores_rounding(old := rlrun.load_policy("old.safetensors"))
    assert old.act(SEEN) == policy.act(SEEN)


def test_flags_and_ids_reach_an_encoder_as_they_are_and_its_policy_exports(capsys):
    own = {"algo__encoder": f"{FILE}:OverCars", "algo__lr": 0.01, "eval__episodes": 20}
    run = train("ppo", env=f"{FILE}:Cars", **own, **INLINE, steps=300)
    policy, (observation, _) = rlrun.load_policy(run), envs.Cars().reset(seed=0)
    raw = {
        f"observation/{k}": torch.tensor(values)[None, None] for k, values in observation.items()
    }
    parts = policy.spec.parts(policy.network.features(raw))
    assert parts["ids"][0].tolist() == observation["ids"].tolist()
    assert parts["cars"][0, ::2].tolist() == observation["cars"][:, 0].tolist()
    assert parts["cars"][0, 1] != observation["cars"][0, 1] and run.score == 1
    assert (policy.examples["observation/cars"][:, 0, 0] == 1).all()
    export.run([str(run.path)])
    assert "Wrote" in capsys.readouterr().out


def test_the_built_in_encoder_gets_whole_numbers_normalized():
    normalizer = rlrun.load_policy(
        train("ppo", env=envs.Cars, **INLINE)
    ).network.features.normalizer
    assert normalizer.is_raw.tolist() == [True, False] * 3 + [False] * 3


@pytest.mark.parametrize("factor", [0.01, 100])
def test_hindsight_asks_the_outermost_goal_function(factor):
    plan_for(tiny(env=envs.Rescaled, env_args={"factor": factor}, replay__her="future"))
    goals = factor * np.array([[0.0], [0.0]]), factor * np.array([[0.05], [0.5]])
    assert Hindsight("future", 1, envs.Rescaled(factor)).reward(*goals).tolist() == [0, -1]


@pytest.mark.parametrize("factor", [0.1, 0.9, 2])
def test_hindsight_refuses_an_inner_function_that_a_wrapper_misleads(factor):
    with pytest.raises(rlrun.InputError, match="Give that wrapper a compute_reward"):
        arguments = {"factor": factor, "has_reward": False}
        plan_for(tiny(env=envs.Rescaled, env_args=arguments, replay__her="future"))


def test_hindsight_ends_the_run_at_a_reward_that_it_would_have_relabelled_wrongly():
    settings = {"env": envs.NearReach, "replay__her": "future", "algo__warmup_steps": 2000}
    assert train(**settings, steps=2000, **INLINE).steps == 2000
    with pytest.raises(rlrun.RunError, match=r"reward 10\.0, and compute_reward gives 0\.0"):
        train(**settings, steps=2000, wrappers=[envs.SuccessBonus], **INLINE)


def test_a_seed_among_any_keywords_is_found_and_a_fixed_one_is_named():
    assert plan_for(tiny("dqn", env=envs.SeededByKeyword)).config.env_seed_arg == "seed"
    assert "play the same episodes" in plan_for(tiny("dqn", env=envs.SeededForGood)).notices[0]


def test_evaluations_repeat_their_episodes_where_the_constructor_takes_the_seed():
    run = train("dqn", env=envs.Lottery, eval__every=40, eval__episodes=3, **INLINE)
    rows = metrics(run, "eval/return")
    assert len(rows) == 4 and len({row["eval/return"] for row in rows}) == 1
    assert rows[0]["eval/std_return"] > 0


def test_numpys_flags_in_a_list_of_infos_are_logged():
    run = train("dqn", env=envs.with_listed_flags, actors__envs=2, steps=40, **INLINE)
    assert {row["episode/success"] for row in metrics(run, "episode/return")} == {1}


@pytest.mark.parametrize(("arguments", "maps"), [({}, 3), ({"seed": 5}, 1), ({"for_map": True}, 1)])
def test_each_copy_gets_a_constructor_seed_only_where_reset_ignores_its_own(
    arguments, maps, capsys
):
    run = train("dqn", env=envs.SeededOnce, env_args=arguments, actors__envs=3, steps=60, **INLINE)
    assert len({rows["observation"][0, 0] for rows in stored_rows(run)}) == maps
    assert ("a seed of its own" in capsys.readouterr().out) == (maps > 1)


@pytest.mark.parametrize("env", [envs.with_statistics, envs.with_listed_info])
def test_an_episode_is_logged_with_its_own_info_whatever_its_keys(env):
    run = train("dqn", env=env, actors__envs=2, steps=40, trackers=["tensorboard", "csv"], **INLINE)
    rows = metrics(run, "episode/return")
    assert len(rows) > 4
    for row in rows:
        assert row["episode/planned"] == row["episode/bad \\udc80"] == row["episode/length"]
        assert env is envs.with_listed_info or row["episode/episode/l"] == row["episode/length"]
    assert "bad \\udc80" in (run.path / "metrics.csv").read_text()


def test_ales_own_vector_gives_whole_scores():
    config = config_of("env=ALE/MsPacman-v5", "preset=none", "actors.vectorize=true", "algo=ppo")
    games = simulators.build(config)
    games.reset(seed=0)
    assert max(games.step(np.array([3]))[1][0] for _ in range(150)) == 10


def test_cudas_generators_are_seeded_with_the_others(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeded := mock.Mock())
    seeds.seed_globals(7)
    seeded.assert_called_once_with(7)


def test_check_outlives_a_renderer_that_ends_its_process():
    said = cli("check", "env=envpool/HalfCheetah-v5")
    assert (
        "Renders       no" in said.stdout and "Replay" in said.stdout and "ERROR" not in said.stderr
    )


def test_a_task_that_needs_opengl_to_step_gets_the_advice(monkeypatch):
    monkeypatch.setenv("MUJOCO_GL", "disable")
    assert "apt-get install" in cli("check", "env=dmc/quadruped-escape", status=2).stderr
