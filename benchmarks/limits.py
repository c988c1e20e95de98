"""The most steps a second that each row of the speed benchmark could reach on this machine.

That is if every core did nothing but step environments, or multiply the hidden layers' matrices
at the best rate of torch's two libraries.
"""

import timeit
from collections.abc import Callable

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
    return PRODUCTS[work.algo] * work.width**2 * (work.epochs or work.batch)


def seconds_a_step(name: str) -> float:
    env = gym.make(name, disable_env_checker=True)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(2000)]

    def play() -> None:
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    return seconds_for(play, 1) / len(actions)


def main() -> None:
    torch.set_num_threads(1)
    cores, rate = cpu_allowance(), multiplications_a_second()
    for name, work in WORK.items():
        if work.vectorized:
            continue
        step, products = seconds_a_step(work.env), multiplications_a_step(work) / rate
        costs = {"environment": 1e6 * step, "products": 1e6 * products, "gflops": 2 * rate / 1e9}
        record("limits", name, costs | {"limit": cores / (step + products)})


if __name__ == "__main__":
    main()
