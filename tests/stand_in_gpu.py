"""Stand-ins for rlrun's calls to CUDA, which compute on the CPU and note what they are asked.

They test rlrun's choices, fallbacks and order of work. They say nothing about CUDA.
"""

import os
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode

from rlrun.compile.gpu import Gpu


class StandIn(Gpu):
    place = torch.device("cpu")

    @staticmethod
    def count():
        return 2

    def name(self):
        return "Stand-in"

    @contextmanager
    def in_use(self):
        yield

    def seed(self, seed):
        torch.default_generator.manual_seed(seed)
        self.note(f"seed {seed}")

    def upload(self, tensor):
        self.note("upload")
        return tensor.clone()

    def mark(self):
        number = self.note("mark")
        return lambda: self.note(f"wait {number}")

    def capture(self, work):
        work()  # As a warm-up does, it changes the weights.

        def replay():
            self.note("replay")
            with torch.enable_grad():
                work()

        return replay

    def note(self, event):
        with Path(f"gpu{self.index}.log").open("a") as file:
            file.write(f"{event}\n")
            return file.tell()


class Dropped(StandIn):
    def in_use(self):
        raise RuntimeError("no kernel image is available for execution on the device")


class Crashing(StandIn):
    def in_use(self):
        os._exit(139)


class Miscalculating(StandIn):
    """Its first gradient points the wrong way."""

    @contextmanager
    def in_use(self):
        with _Flip():
            yield


class _Flip(TorchFunctionMode):
    def __init__(self):
        self.calls = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if func is torch.autograd.grad:
            self.calls += 1
            return [-part if self.calls == 1 else part for part in result]
        return result


class Uncapturing(StandIn):
    def capture(self, work):
        work()
        raise RuntimeError("operation not permitted when stream is capturing")


class Stale(StandIn):
    """Its graph does nothing, and so reports what it did when it was captured."""

    def capture(self, work):
        work()
        return lambda: None
