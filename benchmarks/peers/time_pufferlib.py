"""Steps a CPU-second of PufferLib, with its CartPole in C and its default policy without memory.

Usage: time_pufferlib.py WORK SECONDS THREADS
"""

import ast
import configparser
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from work import WORK


def defaults(package: Path) -> dict[str, Any]:
    parser = configparser.ConfigParser()
    parser.read(package / "config" / "default.ini")
    settings: dict[str, Any] = dict(parser["train"])
    for name, text in settings.items():
        with suppress(ValueError):
            settings[name] = ast.literal_eval(text)
    return settings


def main(name: str, seconds: str, threads: str) -> None:
    import pufferlib  # It leaves a link in the working directory, which is a scratch one by now.
    import torch
    from pufferlib import models, pufferl
    from pufferlib.ocean.cartpole.cartpole import Cartpole

    work = WORK[name]
    torch.set_num_threads(int(threads))
    settings = defaults(Path(pufferlib.__file__).parent)
    settings |= {"env": name, "device": "cpu", "optimizer": "adam", "use_rnn": False}
    settings |= {"bptt_horizon": work.rollout, "minibatch_size": work.batch}
    settings |= {"update_epochs": work.epochs, "total_timesteps": 10**9}
    pufferl.PuffeRL.print_dashboard = lambda *_, **__: None
    envs = Cartpole(work.envs, report_interval=work.rollout)
    trainer = pufferl.PuffeRL(settings, envs, models.Default(envs, work.width))

    def train_until(deadline: float) -> tuple[int, float]:
        while time.perf_counter() < deadline:
            trainer.evaluate()
            trainer.train()
        return trainer.global_step, time.process_time()

    first_step, first_time = train_until(time.perf_counter() + 1)
    last_step, last_time = train_until(time.perf_counter() + float(seconds))
    print((last_step - first_step) / (last_time - first_time), flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*sys.argv[1:])
    os._exit(0)  # Its thread that watches the machine never ends.
