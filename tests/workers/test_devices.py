import numpy as np
import pytest
import torch
from helpers import TASKS, plan_for, tiny, train
from torch.utils._pytree import tree_map

import rlrun
from rlrun.config.schedule import Schedule
from rlrun.core.heartbeat import Heartbeat
from rlrun.nets.noise import DrawnNoise
from rlrun.training.start import start_fresh
from rlrun.workers.learner import Learner

CASES = [
    tiny("sac"),
    tiny("td3"),
    tiny("drq", env=f"{TASKS}:Spot", env_args={"discrete": False}),
    tiny("dqn", env="Taxi-v4"),
    tiny("ppo", algo__recurrent="lstm"),
]


@pytest.mark.parametrize("settings", CASES, ids=lambda settings: settings["algo"]["name"])
def test_no_update_names_a_device(settings):
    plan = plan_for(settings | {"device": "cpu"})
    state, exchange = start_fresh(plan)
    learner = Learner(Heartbeat(), exchange, plan.task, Schedule.of(plan.config), state.learner)
    inputs = (
        learner._feed.example(),
        tuple(learner._updater._noise.draw(np.random.default_rng(0))),
        torch.zeros(()),
    )
    batch, noise, progress = tree_map(lambda tensor: tensor.to("meta"), inputs)
    reported = learner._feed.update.to("meta")(batch, DrawnNoise(noise), progress)
    assert {tensor.device.type for tensor in reported.values()} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("algo", ["sac", "dqn", "ppo"])
def test_a_run_moves_between_devices(algo):
    run = rlrun.resume(train(algo, device="cuda"), steps=240, device="cpu")
    assert rlrun.resume(run, steps=320, device="cuda").steps == 320
