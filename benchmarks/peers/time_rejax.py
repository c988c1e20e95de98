"""Steps a second of rejax, whose environments are gymnax's and run inside its compiled loop.

Usage: time_rejax.py WORK SECONDS
"""

import sys
import time
from typing import Any

import jax
import jax.numpy as jnp
import rejax
from flax import struct
from gymnax.environments import environment, spaces
from work import WORK, Work

# It gets several times slower with a replay of a usual size, so it has this one.
CAPACITY = 2000


@struct.dataclass
class Position(environment.EnvState):
    values: jax.Array


class NoPhysics(environment.Environment):
    """Has HalfCheetah's shapes, which gymnax lacks, and costs next to nothing."""

    default_params = environment.EnvParams(max_steps_in_episode=1000)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[jax.Array, Position]:
        values = jax.random.uniform(key, (17,), minval=-1)
        return values, Position(time=0, values=values)

    def step_env(self, key: jax.Array, state: Position, action: jax.Array, params: Any) -> Any:
        values = jnp.tanh(jnp.roll(state.values, 1) + jnp.resize(action, 17))
        after = Position(time=state.time + 1, values=values)
        return values, after, values.mean(), after.time >= params.max_steps_in_episode, {}

    def action_space(self, params: Any = None) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (6,), jnp.float32)

    def observation_space(self, params: Any) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (17,), jnp.float32)


def build(work: Work) -> Any:
    common = {"env": NoPhysics() if "Cheetah" in work.env else work.env, "num_envs": work.envs}
    layers = {"hidden_layer_sizes": (work.width,) * 2}
    if work.algo == "ppo":
        return rejax.PPO.create(
            **common,
            num_steps=work.rollout,
            num_epochs=work.epochs,
            num_minibatches=work.cycle_steps // work.batch,
            ent_coef=0.0,
            max_grad_norm=0.5,
            agent_kwargs=layers | {"activation": "tanh"},
        )
    common |= {"batch_size": work.batch, "buffer_size": CAPACITY, "fill_buffer": work.warmup}
    if work.algo == "sac":
        return rejax.SAC.create(**common, **layers, polyak=0.995)
    plain = {"ddqn": False, "polyak": 0.0, "target_update_freq": 250}
    assert work.width == 64, "Its DQN has no other."
    return rejax.DQN.create(**common, **plain, agent_kwargs={"activation": "relu"})


def main(name: str, seconds: str) -> None:
    def iterate(state: Any, count: int) -> Any:
        return jax.lax.fori_loop(0, count, lambda _, each: algorithm.train_iteration(each), state)

    work = WORK[name]
    algorithm, advance = build(work), jax.jit(iterate, donate_argnums=0)
    # Each in a buffer of its own and of a settled type, so that it can be donated.
    first = algorithm.init_state(jax.random.PRNGKey(0))
    state = jax.tree.map(lambda leaf: jnp.array(leaf, jnp.asarray(leaf).dtype), first)
    count = work.untimed_steps // work.cycle_steps  # Enough that a call's own cost is lost in it.
    for _ in range(2):
        state = jax.block_until_ready(advance(state, count))
    before, started = int(state.global_step), time.perf_counter()
    while (elapsed := time.perf_counter() - started) < float(seconds):
        state = jax.block_until_ready(advance(state, count))
    print((int(state.global_step) - before) / elapsed)


if __name__ == "__main__":
    main(*sys.argv[1:])
