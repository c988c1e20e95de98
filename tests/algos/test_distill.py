"""A student that learns a teacher's actions."""

import os
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, cli, metrics, policy_bytes, stored_rows, tiny, write

import rlrun
from rlrun import algos, parts
from rlrun.trees import merge


def train(algo, **changes):
    return rlrun.train(**tiny(algo, **{"runtime": "inline"} | changes))


def distill(teacher, name="distill", **changes):
    settings = tiny("ppo", **{"runtime": "inline"} | changes)
    return rlrun.train(**merge(settings, {"algo": {"name": name, "teacher": teacher}}))


class Watching(algos.Distill):
    rollouts = []

    @classmethod
    def data_view(cls, config):
        return parts.Rollouts(teacher=config.teacher, raw=True)

    def prepare(self, rollout, behaviour):
        self.rollouts.append(rollout)
        return super().prepare(rollout, behaviour)


def test_the_labels_are_the_teachers_own_actions_along_the_students_episodes():
    env = {"env": "Pendulum-v1", "max_episode_steps": 7}
    teacher = train("ppo", **env, algo__recurrent=True, obs__frame_stack=3, algo__lr=0.03)
    distill(teacher, Watching, **env, actors__envs=2, actors__steps=5, steps=40)
    rollouts, policy = Watching.rollouts[-4:], rlrun.load_policy(teacher)
    for env_id in range(2):
        wanted, given = [], torch.cat([each.columns["teacher"][env_id] for each in rollouts])
        for rollout in rollouts:
            seen = parts.raw(rollout.observation)["observation"][env_id, :, -1]
            for observation, is_first in zip(seen, rollout.first[env_id], strict=True):
                if is_first:
                    policy.reset()
                wanted.append(policy.act(observation) / 2)
        np.testing.assert_allclose(given.clamp(-1, 1), wanted, atol=1e-5)
        assert np.ptp(wanted) > 0.05


@pytest.mark.parametrize(("algo", "env"), [("sac", "Pendulum-v1"), ("dqn", "Taxi-v4")])
def test_a_student_comes_to_act_as_its_teacher(algo, env):
    teacher = train(algo, env=env, algo__lr=0.01)
    own = {
        "steps": 6000,
        "actors__envs": 4,
        "algo__hidden": [64],
        "algo__lr": 0.01,
        "compile": True,
    }
    student = distill(teacher, env=env, max_episode_steps=10, **own)
    policies, rows = [*map(rlrun.load_policy, (teacher, student))], stored_rows(teacher)[0]
    masks = rows.get("action_mask")
    wanted, taken = (each.act_batch(rows["observation"], masks) for each in policies)
    assert np.ptp(wanted) > 0.2
    assert (taken == wanted).mean() > 0.8 if algo == "dqn" else abs(taken - wanted).mean() < 0.1


def test_a_student_with_memory_makes_up_for_what_only_the_teacher_sees():
    write(
        "blind.py",
        "import gymnasium as gym\n"
        "def make():\n"
        "    env = gym.make('CartPole-v1')\n"
        "    half = gym.spaces.Box(-9, 9, (2,))\n"
        "    split = lambda x: {'sensors': x[::2], 'privileged': x[1::2]}\n"
        "    space = gym.spaces.Dict(sensors=half, privileged=half)\n"
        "    return gym.wrappers.TransformObservation(env, split, space)\n",
    )
    own = {"env": "blind.py:make", "gif": {"enabled": False}, "eval": {"every": 0}, "threads": 1}
    teacher = rlrun.train(**own, obs={"actor": "all"}, steps=60_000)
    scores = [
        rlrun.train(
            **own, algo={"name": "distill", "teacher": teacher, "recurrent": x}, steps=60_000
        ).score
        for x in (True, False)
    ]
    assert teacher.score > 450 and scores[0] > 400 and scores[1] < 100


def test_it_resumes_and_plays_after_the_teacher_and_its_code_are_gone():
    write(
        "lab/nets.py",
        "from torch import nn\nclass Encoder(nn.Linear):\n"
        "    def __init__(self, spec):\n        super().__init__(spec.vector_size, 4)\n"
        "    def forward(self, seen):\n        return super().forward(seen['vector'])\n",
    )
    env = {"env": f"{ROOT}/tests/robots.py:Push", "actors__envs": 3, "actors__steps": 5}
    own = {"algo__recurrent": True, "algo__prev_actions": 2, "obs__frame_stack": 2}
    teacher = train(
        "ppo",
        **env,
        **own,
        obs__actor="all",
        algo__encoder="lab/nets.py:Encoder",
        run_dir="lab/run",
    )
    run = distill(teacher, **env, algo__recurrent=True, checkpoint__every=75, checkpoint__keep=9)
    whole = policy_bytes(run)
    shutil.rmtree("lab")
    os.rename(run, "student")
    cli("resume", "student/checkpoints/75", "runtime=processes")
    assert policy_bytes("student") == whole and metrics("student", "train/action_error")
    shutil.rmtree("student/teacher")
    cli("eval", "student", "episodes=1")
    cli("export", "student", "out=policy.h")


def test_a_teacher_that_does_not_fit_is_refused():
    teacher = train("sac")
    with pytest.raises(rlrun.InputError, match="does not fit this environment"):
        distill(teacher, env="CartPole-v1")
    with pytest.raises(rlrun.InputError, match="was trained with action_repeat=1"):
        distill(teacher, env="Pendulum-v1", action_repeat=2)
    with pytest.raises(rlrun.InputError, match=r"Add algo\.teacher=RUN"):
        distill(None)
