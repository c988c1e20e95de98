"""Policies as C headers, against Python over whole episodes."""

import re
import subprocess
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from c_programs import WAYS, actions_in_c, run_c
from emulation import needs_qemu
from gymnasium import spaces
from helpers import ROOT, train, write
from torch import nn

import rlrun
from rlrun.cli import export


class Panel(gym.Env):
    """Every kind of observation and of action, under awkward names."""

    observation_space = spaces.Dict(
        {
            "a */ b??/": spaces.Box(-9, 9, (2, 3), np.float64),
            "dial": spaces.MultiDiscrete([3, 4], start=[-1, 5]),
            "flags": spaces.MultiBinary(2),
            "zähler": spaces.Box(0, 1000, (), np.int32),
        }
    )
    action_space = spaces.Dict(
        {"gear": spaces.Discrete(3, start=-1), "power": spaces.Box(1, 5, (2,), np.float64)}
    )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.left = 12
        return self.observation_space.sample(), {}

    def step(self, action):
        self.left -= 1
        return self.observation_space.sample(), action["power"][0], not self.left, False, {}


class Offset(gym.Env):
    """Its second reading lies near a million, and varies by 1."""

    def __init__(self, dtype, discrete=False):
        self.observation_space = spaces.Box(-np.inf, np.inf, (2,), dtype)
        self.action_space = spaces.Discrete(2) if discrete else spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(None)[0], {}

    def step(self, action):
        readings = self.np_random.normal([0, 1e6]).astype(self.observation_space.dtype)
        return readings, 1.0, False, self.np_random.random() < 0.1, {}


class Camera(gym.Env):
    """Its actions are continuous, so that any error in reading its images shows."""

    observation_space, action_space = (
        spaces.Box(0, 255, (30, 24, 3), np.uint8),
        spaces.Box(-3, 3, (2,)),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.step([0])[0], {}

    def step(self, action):
        image = self.np_random.integers(256, size=(30, 24, 3), dtype=np.uint8)
        return image, action[0], False, self.np_random.random() < 0.1, {}


def flat(value):
    parts = value.values() if isinstance(value, dict) else [value]
    return np.concatenate([np.ravel(part) for part in parts])


def assert_acts_as_the_policy(run, env, ways=("gcc",), order=flat):
    export.run([str(run.path), "out=policy.h"])
    policy, starts, seen, taken = rlrun.load_policy(run), [], [], []
    for seed in range(3):
        (observation, info), is_over, first = env.reset(seed=seed), False, len(seen)
        policy.reset()
        while not is_over:
            mask = info.get("action_mask")
            starts.append(len(seen) == first)
            seen.append(np.concatenate([flat(observation), [] if mask is None else mask]))
            taken.append(order(action := policy.act(observation, mask)))
            observation, _, terminated, truncated, info = env.step(action)
            is_over = terminated or truncated
    assert np.ptp(taken, axis=0).max() > 0.01
    for way in ways:
        np.testing.assert_allclose(actions_in_c(starts, seen, way), taken, rtol=0, atol=1e-4)


@needs_qemu
@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("sac", {"env": "Pendulum-v1", "algo__hidden": [70, 64]}),
        ("dqn", {"env": "Taxi-v4"}),
        ("ppo", {"env": "Pendulum-v1", "algo__recurrent": "lstm", "algo__prev_actions": 2}),
        ("ppo", {"env": Camera, "obs__frame_stack": 3, "obs__normalize_images": True}),
    ],
)
def test_a_header_acts_as_the_policy_with_each_compiler_and_processor(algo, settings):
    name = settings["env"]
    env = name() if callable(name) else gym.make(name)
    assert_acts_as_the_policy(train(algo, algo__lr=0.01, **settings), env, WAYS)
    build = "gcc -O0 -c main.c -o main.o && nm -u main.o"
    needed = set(re.findall(r"U (\w+)", subprocess.getoutput(build)))
    assert needed - {"fread", "fwrite", "memset", "stdin", "stdout"} <= {"expf", "tanhf", "sqrtf"}


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("td3", {"env": "Pendulum-v1", "algo__recurrent": "gru", "obs__frame_stack": 2}),
        ("drq", {"env": Camera, "obs__normalize": False}),
        ("pqn", {"env": "Acrobot-v1", "algo__prev_actions": 3}),
        (f"{ROOT}/examples/tqc.py:TQC", {"env": "Pendulum-v1"}),
    ],
)
def test_other_algorithms(algo, settings):
    run, name = train(algo, algo__lr=0.001, runtime="inline", **settings), settings["env"]
    assert_acts_as_the_policy(run, name() if callable(name) else gym.make(name))


def test_nested_spaces_have_their_offsets_in_a_comment(capsys):
    run = train(
        "ppo", env=Panel, obs__frame_stack=2, algo__prev_actions=1, algo__lr=0.01, runtime="inline"
    )
    assert_acts_as_the_policy(run, Panel(), order=lambda action: [*action["power"], action["gear"]])
    for text in (Path("policy.h").read_text(), capsys.readouterr().out):
        assert "observation[6]: observation/dial (2 values)" in text
        assert "action[2]: action/gear (1 value)" in text


class Switches(Panel):
    action_space = spaces.MultiBinary(3)

    def step(self, action):
        return super().step({"power": action})


class DialAlone(nn.Module):
    """It ignores the other keys, and notes things down as research code does."""

    def __init__(self, spec):
        super().__init__()
        self.parts = spec.parts

    def forward(self, observation):
        self.last = torch.distributions.Normal(self.parts(observation)["dial"], 1.0)
        return self.last.mean


def test_flags_as_actions_and_inputs_that_the_network_ignores():
    run = train("ppo", env=Switches, algo__encoder=DialAlone, obs__frame_stack=2, runtime="inline")
    assert_acts_as_the_policy(run, Switches())


def test_a_mask_with_no_option_left_allows_all():
    run = train("dqn", env="Taxi-v4", runtime="inline")
    export.run([str(run.path), "out=policy.h"])
    policy, states = rlrun.load_policy(run), range(0, 500, 10)
    wanted = [[policy.act(state, np.zeros(6))] for state in states]
    assert np.any(wanted)
    assert (actions_in_c(np.ones(50), [[state, *[0] * 6] for state in states]) == wanted).all()


ENCODER = """
import torch
from torch import nn

class Encoder(nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.lift = nn.Linear(1, 8)
        self.mix = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, observation):
        tokens = self.lift(observation["vector"].unsqueeze(-1))
        return self.mix(tokens).mean(1)
"""


def test_a_users_encoder_is_inside():
    write("mine.py", ENCODER)
    run = train(algo__encoder="mine.py:Encoder", algo__lr=0.01, runtime="inline")
    assert_acts_as_the_policy(run, gym.make("Pendulum-v1"))


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("tokens.sort(1).values.flatten(1)", "no C form for torch's sort .*mine.py, line"),
        ("tokens.flatten(1) * self.calls.add_(1e-9).cos().item()", "changes .*calls"),
    ],
)
def test_what_cannot_be_exported_is_named_and_an_earlier_file_stays(ending, cause):
    write("mine.py", ENCODER.replace("self.mix(tokens).mean(1)", ending))
    write("policy.h", "earlier")
    run = train(algo__encoder="mine.py:Encoder", runtime="inline")
    with pytest.raises(rlrun.RunError, match=cause):
        export.run([str(run.path), "out=policy.h"])
    assert Path("policy.h").read_text() == "earlier"


def test_a_header_that_is_wrong_is_not_kept(monkeypatch):
    run = train(runtime="inline")
    monkeypatch.setenv("CC", "gcc -D_MATH_H -fno-builtin -include wrong.h")
    write("wrong.h", "static float tanhf(float x) { return x + 0.001f; }")
    with pytest.raises(rlrun.RunError, match="wrong in 64 of 64 episodes"):
        export.run([str(run.path), "out=policy.h"])
    assert not Path("policy.h").exists()


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("way", ["out=policy.h", "no compiler", "precision=float32"])
def test_readings_that_float32_cannot_hold_are_refused_with_the_cause(way, discrete, monkeypatch):
    if way == "no compiler":
        monkeypatch.setenv("CC", "no-such-compiler")
    arguments = {"dtype": "float64", "discrete": discrete}
    run = train("ppo", env=Offset, env_args=arguments, algo__lr=0.01, runtime="inline")
    with pytest.raises(rlrun.RunError, match=r"observation\[1\] lies near 1e\+06 and varies by"):
        export.run([str(run.path), way if "=" in way else "out=policy.h"])
    assert not [*Path().rglob("*.h"), *Path().rglob("*.onnx")]


def test_such_readings_match_if_they_come_in_float32():
    run = train("ppo", env=Offset, env_args={"dtype": "float32"}, algo__lr=0.01, runtime="inline")
    assert_acts_as_the_policy(run, Offset("float32"))


def test_without_a_compiler_it_is_written_unchecked(monkeypatch, capsys):
    run = train(runtime="inline")
    export.run([str(run.path), "out=checked/policy.h"])
    assert "unchecked" not in capsys.readouterr().out
    monkeypatch.setenv("CC", "no-such-compiler")
    export.run([str(run.path), "out=policy.h"])
    assert "It is unchecked, since no C compiler was found." in capsys.readouterr().out
    assert Path("policy.h").read_text() == Path("checked/policy.h").read_text()


def test_names_begin_with_the_files_stem_so_that_two_policies_fit_in_one_program():
    run = train(runtime="inline")
    for name in ("left-arm", "Right"):
        export.run([str(run.path), f"out={name}.h"])
    run_c(
        '#include "left-arm.h"\n#include "Right.h"\n'
        "int main(void) { float x[LEFT_ARM_OBSERVATION_SIZE] = {1}, a[1], b[RIGHT_ACTION_SIZE];\n"
        "left_arm_act(x, 0, a); Right_act(x, 0, b); return a[0] != b[0]; }\n"
    )
    with pytest.raises(rlrun.InputError, match="must start with a letter"):
        export.run([str(run.path), "out=2nd.h"])


def test_the_example_program_swings_the_pendulum_as_python_does():
    run = train(algo__lr=0.01, runtime="inline")
    export.run([str(run.path), "out=policy.h"])
    said = run_c((ROOT / "examples/pendulum.c").read_text()).decode()
    env, policy, total = gym.make("Pendulum-v1"), rlrun.load_policy(run), 0.0
    env.reset()
    env.unwrapped.state, observation = np.array([3.0, 0.0]), np.float32([np.cos(3), np.sin(3), 0])
    for _ in range(200):
        observation, reward, *_ = env.step(policy.act(observation))
        total += reward
    assert float(said.split()[-1]) == pytest.approx(total, abs=0.5)
