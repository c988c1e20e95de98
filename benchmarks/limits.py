"""The most steps a second that each row of the speed benchmark could reach on this machine.

That is if every core did nothing but step environments, or multiply the hidden layers' matrices
at the best rate of torch's two libraries.
"""

import timeit
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import torch
from results import record
from work import WORK, Work

from rlrun.system.machine import cpu_allowance

# Products of a batch and a hidden layer in one update, forward and backward.
PRODUCTS = {"sac": 16, "dqn": 5, "ppo": 6}


def seconds_for(call: Callable[[], object], number: int) -> float:
    return min(timeit.repeat(call, number=number, repeat=7)) / number


def multiplications_a_second() -> float:
    matrix = torch.rand(512, 512)
    blocked = matrix.to_mkldnn()
    products = (lambda: matrix @ matrix, lambda: torch.nn.functional.linear(blocked, blocked))
    return 512**3 / min(seconds_for(product, 20) for product in products)


def multiplications_a_step(work: Work) -> int:
    if work.layers == 1:  # Its only products are with CartPole's four inputs and two actions.
        return PRODUCTS[work.algo] * work.width * (4 + 2) * work.epochs
    return PRODUCTS[work.algo] * work.width**2 * (work.epochs or work.batch)


def seconds_a_step(work: Work) -> float:
    env: Any = gym.make(work.env, disable_env_checker=True)
    if work.vectorized:
        env = gym.make_vec(work.env, work.envs, "vector_entry_point")
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(2000)]

    def play() -> None:
        for action in actions:
            ends = env.step(action)[2:4]
            if not work.vectorized and any(ends):  # A vector resets its own.
                env.reset()

    return seconds_for(play, 1) / len(actions) / (work.envs if work.vectorized else 1)


def main() -> None:
    torch.set_num_threads(1)
    cores, rate = cpu_allowance(), multiplications_a_second()
    for name, work in WORK.items():
        step, products = seconds_a_step(work), multiplications_a_step(work) / rate
        costs = {"environment": 1e6 * step, "products": 1e6 * products, "gflops": 2 * rate / 1e9}
        limit = (1 if work.by_cpu_time else cores) / (step + products)
        record("limits", name, costs | {"limit": limit})


if __name__ == "__main__":
    main()
