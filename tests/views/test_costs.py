"""A cost is stored, logged and kept within its limit."""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
import viewed_envs
from helpers import ROOT, cli, metrics, overrides, plan_for, stored_rows, tiny, train

import rlrun
from rlrun import algos, parts
from rlrun.config.schema import CostConfig
from rlrun.data.columns import Field
from rlrun.replay.rings import Rings, Window
from rlrun.workers.multiplier import Multiplier

ENVS = ROOT / "tests" / "viewed_envs.py"
TANK = {"env": f"{ENVS}:Tank", "cost__limit": 100, "runtime": "inline"}
gym.register("SixValues-v0", viewed_envs.SixValues, max_episode_steps=9)


def logged(run, key):
    return {row[key] for row in metrics(run, key)}


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"env": f"{ENVS}:SixValues"},
        {"env": f"{ENVS}:SixValues", "wrappers": ["gymnasium.wrappers.RecordEpisodeStatistics"]},
        {"env": "SixValues-v0"},
        {"env": f"{ENVS}:ChargesAnArray"},
        *(
            {"env": f"{ENVS}:tanks", "env_args": {"mode": mode}, "actors__envs": 3}
            for mode in ("NEXT_STEP", "SAME_STEP", "DISABLED")
        ),
    ],
    ids=str,
)
def test_each_row_holds_the_cost_of_the_step_that_led_to_it(settings):
    run = train(**TANK | settings)
    for rows in stored_rows(run):
        assert rows["cost"].tolist() == rows["t"].tolist()
    for kind in ("episode", "eval"):
        rows = metrics(run, f"{kind}/cost")
        assert rows and all(
            x[f"{kind}/cost"] == sum(range(int(x[f"{kind}/length"]) + 1)) for x in rows
        )


def test_six_values_need_no_limit():
    run = train(env=f"{ENVS}:SixValues", log__info={"cost": "sum"}, runtime="inline")
    assert json.loads(cli("eval", run.path, "episodes=1").stdout)["mean_cost"] == 15


def test_repeated_actions_sum_their_costs():
    assert stored_rows(train(**TANK, action_repeat=2))[0]["cost"][:5].tolist() == [0, 3, 7, 5, 0]


def test_a_step_that_reports_no_cost_has_none():
    run = train(**TANK | {"env": f"{ENVS}:ChargesRarely"}, eval__env_args={"length": 4})
    assert stored_rows(run)[0]["cost"][:6].tolist() == [0, 0, 0, 7, 0, 0]
    assert logged(run, "eval/cost") == {7}


def test_any_key_is_logged_as_the_cost():
    run = train(**TANK, cost__key="wear/gear")
    assert logged(run, "episode/cost") == logged(run, "eval/cost") == {2.5}
    assert json.loads(cli("eval", run.path, "episodes=1").stdout)["mean_cost"] == 2.5


@pytest.mark.parametrize("form", ["replay", "minari"])
def test_a_recording_keeps_its_costs(form):
    cli("eval", train(**TANK).path, "episodes=2", "save=played-v0", f"format={form}")
    rows = stored_rows(train(**TANK, replay__load="./played-v0"))[0]
    assert rows["cost"][:12].tolist() == [0, 1, 2, 3, 4, 5] * 2


def test_experience_without_these_costs_is_refused():
    with pytest.raises(rlrun.InputError, match=r"those of cost\.key=wear/gear"):
        train(**TANK, replay__load=train(**TANK, cost__key="wear/gear").path)
    source = train(env=TANK["env"], runtime="inline")
    with pytest.raises(rlrun.InputError, match="its cost is missing"):
        train(**TANK, replay__load=source.path)
    assert train(**TANK, init_from=source.path).steps == 160


class Scripted(viewed_envs.Tank):
    """Its evaluations return 1, 3 and 2, and cost 5, 50 and 20."""

    results = None

    def __init__(self, scripted=False):
        super().__init__(length=1)
        self.scripted = scripted

    def step(self, action):
        observation, _, *endings, _ = super().step(action)
        reward, cost = Scripted.results if self.scripted else (0.0, 0.0)
        return observation, reward, *endings, {"cost": cost}


class Script(rlrun.Callback):
    def on_episodes(self, run, episodes):
        Scripted.results = {40: (1.0, 5.0), 80: (3.0, 50.0), 120: (2.0, 20.0)}.get(
            run.step, (0.0, 0.0)
        )


@pytest.mark.parametrize(
    ("limit", "step", "said"),
    [
        (10, 40, "last policy breaks the cost limit of 10"),
        (20, 120, "Finished"),
        (1, None, "No evaluation kept"),
    ],
)
def test_the_best_policy_is_the_best_that_kept_the_limit(limit, step, said, capsys):
    Scripted.results = (0.0, 0.0)
    evaluation = {"every": 40, "env_args": {"scripted": True}, "stop_at": 2.5}
    settings = {"env": Scripted, "cost__limit": limit, "steps": 120, "eval": evaluation}
    run = train(**TANK | settings, callbacks=[Script()])
    assert said in capsys.readouterr().out and run.steps == 120
    if step:
        assert rlrun.load_policy(run, "best").step == step
    else:
        assert run.best_score is None and not (run.path / "best.safetensors").exists()


def test_the_cost_critic_bootstraps_from_its_target():
    critic = plan_for(tiny(**TANK, algo__hidden=[])).algorithms[0].limit_critic
    for network, value in ((critic.online, 1.0), (critic.target, 10.0)):
        torch.nn.init.zeros_(network.members[0][0].weight)
        torch.nn.init.constant_(network.members[0][0].bias, value)
    features, action, columns = (
        torch.zeros(2, 5),
        torch.zeros(2, 1),
        {"cost": torch.tensor([2.0, 3.0])},
    )
    batch = parts.Batch(
        {}, action, None, torch.tensor([0.5, 0]), {}, torch.tensor([1, 0.5]), columns
    )
    assert critic.loss(batch, features, features, action).item() == 0.5 * (6**2 + 0.5 * 2**2) / 2


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_the_multiplier_settles_on_a_policy_that_answers_late(unit):
    """The policy's cost follows 100 / multiplier, with a lag of a twentieth of the run."""
    multiplier, rounds = Multiplier(CostConfig(25 * unit), 1), 1000
    rings, cost, costs = Rings({"cost": Field((), "float32")}, 1, 10), 500.0, []
    for round_ in range(rounds):
        cost += (100 / multiplier.value - cost) * 20 / rounds
        flags = {
            "last": np.array([False, True]),
            "terminal": np.zeros(2, bool),
            "time": np.zeros(2),
        }
        rings.append(0, flags | {"t": np.arange(2), "cost": np.array([0, cost * unit])})
        multiplier.observe(rings, Window(*np.array([[2 * round_], [2 * round_ + 2]])), 1 / rounds)
        costs.append(cost)
    assert 12.5 < min(costs[700:]) <= max(costs[700:]) < min(25, 1.1 * min(costs[700:]))


@pytest.mark.parametrize(("algo", "steps"), [("sac", 3000), ("td3", 3000), ("ppo", 12_000)])
def test_it_goes_as_fast_as_the_limit_allows(algo, steps):
    """At a steady speed v, an episode returns 10 v and costs 10 v². With no limit, v would be 1."""
    settings = {"env": f"{ENVS}:Throttle", "cost__limit": 2.5, "steps": steps, "compile": True}
    own = (
        {"algo__updates_per_step": 1}
        if algo != "ppo"
        else {"algo__epochs": 4, "actors__steps": 100}
    )
    run = train(algo, **settings, **own, algo__lr=3e-3, algo__batch_size=50, algo__gamma=0.5)
    (result,) = metrics(run, "eval/cost")
    assert result["eval/cost"] <= 2.5 and result["eval/return"] > 2


class Forgets(algos.SAC):
    def update(self, batch, noise, progress):
        return {}


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"cost__key": "hazard"}, 'never put "hazard" in its info, which has cost, wear/gear'),
        ({"env": "Pendulum-v1"}, 'never put "cost" in its info, which has no keys'),
        (
            {"eval__env": f"{ENVS}:ChargesRarely", "eval__env_args": {"length": 2}},
            "eval.env.*never put",
        ),
        ({"cost__key": "label"}, r"cost has shape \(2,\)"),
        ({"algo": "dqn"}, "dqn cannot keep cost.limit"),
        ({"algo__name": f"{ROOT}/examples/tqc.py:TQC"}, "cannot keep cost.limit"),
        ({"algo__name": Forgets}, 'to return a "cost_loss"'),
        ({"offline": True, "replay__load": "anything"}, "an offline run has none"),
        ({"log__info": {"cost": "max"}}, "Remove cost from log.info"),
        ({"cost__limit": None, "cost__key": "wear"}, "Set cost.limit"),
    ],
    ids=str,
)
def test_a_limit_that_could_not_be_kept_is_refused(changes, said):
    with pytest.raises((rlrun.InputError, rlrun.RunError), match=said):
        train(**TANK | changes)


def test_a_study_does_not_rank_by_a_return_that_breaks_the_limit():
    said = cli("tune", *overrides(tiny(**TANK)), status=2).stderr
    assert "prefer those that break cost.limit" in said
