"""Pink noise and the bonus for novelty, in whole runs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import (
    DOCKING,
    ROOT,
    STOP,
    TASKS,
    config_of,
    last_checkpoint,
    metrics,
    plan_for,
    policy_bytes,
    stored_rows,
    tiny,
    train,
    weights,
    write,
)

import rlrun
from rlrun.data.agents import stored_fields
from rlrun.replay.rings import Rings, Window
from rlrun.workers import novelty
from rlrun.workers.novelty import Novelty

TEAMS = ROOT / "tests" / "teams.py"
BOTH = {"explore__noise": "pink", "explore__bonus": 1}


class Corridor(gym.Env):
    """Only its far end pays. One action leads there, and the other two lead back."""

    observation_space, action_space = Box(0, 24, (1,)), Discrete(3)

    def __init__(self, prize=1.0):
        self.prize = prize

    def reset(self, seed=None, options=None):
        self.place = 0
        return np.float32([0]), {}

    def step(self, action):
        self.place = max(0, self.place + (1 if action == 2 else -1))
        has_arrived = self.place == 24
        return np.float32([self.place]), self.prize * has_arrived, has_arrived, False, {}


CORRIDOR = {"env": Corridor, "max_episode_steps": 40, "runtime": "inline"}


def actions_of(run):
    (rows,) = stored_rows(run)
    return rows["action"][rows["t"] > 0].ravel()


@pytest.mark.parametrize("algo", ["sac", "td3", "dqn"])
def test_pink_noise_is_correlated_in_the_warm_up_and_after_it(algo):
    own = {"steps": 6000, "algo__warmup_steps": 3000, "algo__updates_per_step": 0.01}
    own |= {"algo__lr": 1e-9, "runtime": "inline"} | ({"algo__epsilon": 1} if algo == "dqn" else {})
    own |= {"algo__noise_std": 0.7} if algo == "td3" else {}
    for noise, wanted in {"white": (0, 0), "pink": (0.7, 0.27)}.items():
        halves = np.split(actions_of(train(algo, **own, explore__noise=noise)), 2)
        found = [np.corrcoef(half[1:], half[:-1])[0, 1] for half in halves]
        assert found == pytest.approx(wanted, abs=0.12)


def test_an_actor_that_runs_as_plain_torch_gets_the_same_noise():
    write(
        "counted.py",
        """
from torch import nn
class Plain(nn.Module):
    def __init__(self, spec):
        super().__init__()
    def forward(self, observation):
        return observation["vector"]
class Counted(Plain):
    calls = 0
    def forward(self, observation):
        self.calls += 1
        return observation["vector"]
""",
    )
    own = {"explore__noise": "pink", "runtime": "inline"}
    runs = [train("dqn", **own, algo__encoder=f"counted.py:{x}") for x in ("Plain", "Counted")]
    assert ["plain torch" in (run.path / "train.log").read_text() for run in runs] == [False, True]
    assert np.array_equal(*map(actions_of, runs))


@pytest.mark.parametrize("algo", ["dqn", "pqn"])
def test_the_discrete_recipes_choose_their_noise(algo):
    for preset, noise in {"auto": "auto", "none": "white"}.items():
        config = config_of("env=MountainCar-v0", f"algo={algo}", f"preset={preset}")
        assert config.explore.noise == noise


class Fading(Corridor):
    """Its first 80 steps each have a reward of their own, and later ones have none."""

    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)[0], (self.steps <= 80) / self.steps, False, False, {}

    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


RANDOM = {"steps": 400, "algo__warmup_steps": 400, "actors__steps": 20} | CORRIDOR


@pytest.mark.parametrize("env", [Corridor, "MountainCar-v0", "CliffWalking-v1"])
def test_auto_noise_is_pink_where_rewards_take_few_values(env):
    runs = [train("dqn", **RANDOM | {"env": env}, explore__noise=x) for x in ("auto", "pink")]
    assert np.array_equal(*map(actions_of, runs))


class Sloped(Corridor):
    """Every step changes its reward, which yet takes only a few values."""

    def step(self, action):
        self.place = (self.place + (1 if action == 2 else -1)) % 5
        return np.float32([self.place]), -float(self.place), False, False, {}


@pytest.mark.parametrize(("algo", "envs"), [("dqn", 1), ("dqn", 8), ("pqn", 32)])
def test_auto_noise_finds_dense_rewards_in_any_number_of_environments_and_says_so(algo, envs):
    for env in (Sloped, Corridor):
        own = CORRIDOR | {"env": env, "actors__envs": envs, "actors__steps": 16}
        log = (train(algo, **own, explore__noise="auto").path / "train.log").read_text()
        assert log.count("now explores with white noise") == (env is Sloped)


def test_auto_noise_turns_white_for_good_after_a_round_of_dense_rewards():
    own = RANDOM | {"env": Fading, "checkpoint__every": 200, "checkpoint__keep": 9}
    runs = [train("dqn", **own, explore__noise=noise) for noise in ("auto", "pink", "white")]
    auto, pink, white = map(actions_of, runs)
    assert np.array_equal(auto, np.concatenate([pink[:20], white[20:]]))
    assert np.array_equal(auto, actions_of(rlrun.resume(runs[0].path / "checkpoints/200")))


@pytest.mark.parametrize("sizes", [[40], [1] * 40, [7, 0, 20, 13]])
def test_novelty_is_the_distance_to_the_nearest_earlier_row_of_the_episode(sizes, monkeypatch):
    monkeypatch.setattr(novelty, "_ROWS_REMEMBERED", 6)
    monkeypatch.setattr(novelty, "_STEPS_IN_A_PIECE", 9)
    task, rng = plan_for(tiny("dqn", env="FrozenLake-v1")).task, np.random.default_rng(0)
    rings, cells = Rings(stored_fields(task.spec), 2, 64), rng.integers(8, size=(2, 40))
    t = np.array([np.arange(40) % 25, np.arange(40) % 11], "int32")
    for ring in range(2):
        rows = {k: np.zeros((40, *shape), dtype) for k, (shape, dtype) in rings.fields.items()}
        rings.append(ring, rows | {"observation": cells[ring], "t": t[ring]})
    measure, found, heads = Novelty(task, rings), np.zeros((2, 40)), np.zeros(2, int)
    for size in filter(None, sizes):
        new = Window(heads, heads := np.add(heads, [size, size // 2]))
        found[new.indices()] = measure(new)
    for ring, index in zip(*Window(0 * heads, heads).indices(), strict=True):
        earlier = cells[ring, index - min(t[ring, index], 6) : index]
        is_new = len(earlier) and cells[ring, index] not in earlier
        assert found[ring, index] > 0.4 if is_new else found[ring, index] < 0.01


@pytest.mark.parametrize("algo", ["ppo", "dqn"])
def test_the_bonus_finds_a_distant_reward_and_is_never_logged_or_stored(algo):
    own = CORRIDOR | {"steps": 6000, "algo__lr": 3e-3, "algo__batch_size": 64}
    own |= {"actors__envs": 4, "actors__steps": 32, "env_args": {"prize": 0.5}}
    if algo == "dqn":
        own |= {"algo__target_every": 20, "algo__updates_per_step": 0.5, "algo__gamma": 0.9}
        own |= {"algo__hidden": [64], "replay__n_step": 3}
    plain, curious = (train(algo, **own, explore__bonus=bonus) for bonus in (0, 1))
    assert curious.score == 0.5
    returns = [
        np.array([row["episode/return"] for row in metrics(run, "episode/return")])
        for run in (plain, curious)
    ]
    assert set(returns[1]) == {0, 0.5} and returns[1].mean() > 0.1 + returns[0].mean()
    assert {x for rows in stored_rows(curious) for x in rows["reward"].ravel()} <= {0, 0.5}
    assert metrics(curious, "train/novelty") and not metrics(plain, "train/novelty")


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("sac", {"replay__n_step": 3, "replay__capacity": 60, "algo__scale_rewards": True}),
        ("td3", {"env": DOCKING, "actors__envs": 4, "actors__steps": 5, "algo__recurrent": "gru"}),
        ("dqn", {"env": "rlrun/BitFlip-v0", "replay__her": "future", "replay__prioritized": True}),
        ("dqn", {"env": "rlrun/Fruit-v0", "actors__count": 2}),
        ("pqn", {"env": "Taxi-v4", "compile": True}),
        ("ppo", {"env": f"{TASKS}:Spot", "obs__frame_stack": 2}),
        ("ppo", {"env": f"{TEAMS}:Shift", "env_args": {"mixed": True}}),
    ],
)
def test_a_stopped_run_ends_on_the_same_bits_in_any_runtime(algo, settings):
    write("stop.py", STOP)
    settings = tiny(algo, **settings, **BOTH, callbacks=["stop.py:Stop"])
    settings |= {} if settings["env"] == DOCKING else {"max_episode_steps": 13}
    with pytest.raises(rlrun.Stopped):
        rlrun.train(**settings, run_dir="run")
    assert 0 < last_checkpoint("run").progress.step < 160
    rlrun.resume("run")
    calm = rlrun.train(**settings, runtime="inline")
    assert last_checkpoint("run").progress.exact and policy_bytes("run") == policy_bytes(calm)
    assert any(key.endswith("novelty") for row in metrics(calm, "step") for key in row)


def test_a_run_with_a_bonus_and_demonstrations_can_be_extended():
    source = train("dqn", runtime="inline")
    run = train("dqn", **BOTH, replay__load=source.path, replay__demo_fraction=0.5)
    assert last_checkpoint(rlrun.resume(run.path, steps=2000)).progress.step == 2000


def test_the_bonus_takes_its_size_from_loaded_rewards_too():
    def trained(prize, share):
        own = CORRIDOR | {"env_args": {"prize": prize}, "algo__scale_rewards": True}
        source = train("dqn", **own, steps=2000, algo__warmup_steps=2000, explore__noise="pink")
        assert any(row["episode/return"] for row in metrics(source, "episode/return"))
        own |= {"replay__load": source.path, "replay__demo_fraction": share}
        run = train("dqn", **own, explore__bonus=1)
        assert not any(row["episode/return"] for row in metrics(run, "episode/return"))
        return {name: values.tobytes() for name, values in weights(run).items()}

    for share in (0, 0.5):  # Powers of two scale without rounding.
        assert trained(2.0**-3, share) == trained(2.0**10, share)


@pytest.mark.parametrize("algo", ["dqn", "ppo"])
@pytest.mark.parametrize(("env", "bonus"), [(Corridor, 1), (Sloped, 0)])
def test_the_auto_bonus_is_one_unless_the_rewards_are_dense(algo, env, bonus):
    own = CORRIDOR | {"env": env, "steps": 300, "actors__steps": 60}
    auto, fixed = (train(algo, **own, explore__bonus=each) for each in ("auto", bonus))
    assert all(np.array_equal(values, weights(fixed)[k]) for k, values in weights(auto).items())
    assert bool(metrics(auto, "train/novelty")) == bool(bonus)
    assert (auto.path / "train.log").read_text().count("now gives no bonus") == 1 - bonus


def test_the_auto_bonus_stays_off_in_short_rounds_and_after_a_resume():
    own = CORRIDOR | {"env": Fading, "steps": 600, "actors__steps": 1, "algo__warmup_steps": 80}
    own |= {"checkpoint__every": 200, "checkpoint__keep": 9}
    auto, plain = (train("dqn", **own, explore__bonus=each) for each in ("auto", 0))
    assert policy_bytes(auto) == policy_bytes(plain)
    assert policy_bytes(rlrun.resume(auto.path / "checkpoints/200")) == policy_bytes(plain)


def test_an_offline_run_does_not_take_the_bonus_of_a_preset():
    online = ("env=dmc/reacher-easy", "algo=sac")
    assert config_of(*online).explore.bonus == "auto"
    assert config_of(*online, "offline=true", "replay.load=run").explore.bonus == 0


def test_the_bonus_fades_only_once_learning_has_begun():
    runs = [train("dqn", algo__warmup_steps=130, explore__bonus=bonus) for bonus in (0, 1)]
    assert policy_bytes(runs[0]) != policy_bytes(runs[1])


def test_a_run_says_that_an_actors_own_draws_stay_white():
    write(
        "jitter.py",
        """
import torch
class Jitter(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
    def forward(self, observation):
        return observation["vector"] + torch.randn(observation["vector"].shape)
""",
    )
    for noise in ("white", "pink"):
        plan = plan_for(tiny("dqn", algo__encoder="jitter.py:Jitter", explore__noise=noise))
        assert any("is white noise" in each for each in plan.notices) == (noise == "pink")


def test_settings_that_would_have_no_effect_are_refused():
    source = train("dqn", env="MountainCar-v0", runtime="inline")
    offline = {"env": "MountainCar-v0", "offline": True, "replay__load": source.path}
    for key, value, default in (("bonus", 1, 0), ("noise", "pink", "white")):
        with pytest.raises(rlrun.InputError, match=f"not explore. Set explore.{key}={default}"):
            train("dqn", **offline, explore={key: value})
    assert train("dqn", **offline, preset="auto").path
    with pytest.raises(rlrun.InputError, match="distill does not learn from rewards"):
        rlrun.train(algo={"name": "distill", "teacher": source.path}, explore={"bonus": 1})
