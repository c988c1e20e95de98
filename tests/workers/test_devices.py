import pytest
from helpers import TASKS, plan_for, tiny

from rlrun.config.schedule import Schedule
from rlrun.run.setup.start import start_fresh
from rlrun.system.heartbeat import Heartbeat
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
    rehearsal = learner.policies[0]._updater._rehearsal
    inputs = [tensor.to("meta") for tensor in rehearsal.first_inputs()]
    outputs = rehearsal.update(inputs, learner.policies[0]._feed.update.to("meta"))
    assert {tensor.device.type for tensor in outputs} == {"meta"}
