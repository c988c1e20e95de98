"""Every call to CUDA, behind one class that tests can replace, and an update as a CUDA graph."""

import ctypes
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_WARM_UPS = 2  # Libraries choose their kernels and take their memory before a capture.
_DRIVER = "libcuda.so.1"


def _drivers_cuda() -> tuple[int, int] | None:
    """Return the newest CUDA that the driver supports. Asking starts nothing on the GPU."""
    try:
        status = ctypes.CDLL(_DRIVER).cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    except OSError:
        return None
    return (
        None if status or not version.value else (version.value // 1000, version.value % 1000 // 10)
    )


@dataclass(frozen=True)
class Gpu:
    """One CUDA device. Making this object starts nothing, so it can be sent to another process."""

    index: int

    @staticmethod
    def count() -> int:
        if Gpu.driver_problem():  # torch would only warn of it.
            return 0
        return torch.cuda.device_count() if torch.cuda.is_available() else 0

    @staticmethod
    def driver_problem() -> str | None:
        """Say so if there is a driver, but it is too old for this build of torch."""
        if not (built := torch.version.cuda) or not (served := _drivers_cuda()):
            return None
        if served[0] >= int(built.partition(".")[0]):  # Within a major version, any driver will do.
            return None
        return (
            f"the GPU's driver is too old: it supports CUDA {served[0]}.{served[1]}, and this "
            f"torch is built for CUDA {built}. Update the driver, or install a torch for CUDA "
            f"{served[0]} as https://pytorch.org/get-started/locally shows"
        )

    @property
    def place(self) -> torch.device:
        return torch.device("cuda", self.index)

    def name(self) -> str:
        return torch.cuda.get_device_name(self.place)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Make this the current device, with repeatable arithmetic. The other methods need that."""
        with repeatable_arithmetic(), torch.cuda.device(self.place):
            yield

    def seed(self, seed: int) -> None:
        torch.cuda.manual_seed(seed)

    def upload(self, tensor: Tensor) -> Tensor:
        """Queue a copy to the GPU. torch keeps the pinned memory until it has been read."""
        return tensor.pin_memory().to(self.place, non_blocking=True) if tensor.is_cpu else tensor

    def mark(self) -> Callable[[], None]:
        """Return a function that waits for the work queued so far, and for none that follows."""
        (event := torch.cuda.Event()).record()
        return event.synchronize

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Capture `work` as a CUDA graph after a few warm-up calls, and return its replay."""
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):  # Also leaves that stream if the capture fails.
            for _ in range(_WARM_UPS):
                work()
            with _refusing_to_wait():
                work()
            with torch.cuda.graph(graph, stream=stream):
                work()
        torch.cuda.synchronize()
        return graph.replay


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Raise at any call that waits for the GPU. It would spoil a capture without being named."""
    with warnings.catch_warnings(action="ignore"):  # That this mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def repeatable_arithmetic() -> Iterator[None]:
    """Use deterministic kernels in full float32. An operation that has none only warns."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was_on = torch.are_deterministic_algorithms_enabled()
    warned = torch.is_deterministic_algorithms_warn_only_enabled()
    cudnn: Any = torch.backends.cudnn
    products = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)
    wanted = [
        *((each, "fp32_precision", "ieee") for each in products),
        (cudnn, "benchmark", False),
        (cudnn, "deterministic", True),
        (torch.utils.deterministic, "fill_uninitialized_memory", False),
    ]
    with ExitStack() as undo:
        undo.callback(torch.use_deterministic_algorithms, was_on, warn_only=warned)
        torch.use_deterministic_algorithms(True, warn_only=True)
        for owner, flag, value in wanted:
            undo.callback(setattr, owner, flag, getattr(owner, flag))
            setattr(owner, flag, value)
        yield


class Graph:
    """An update as a CUDA graph, which holds the addresses of its `inputs` and `outputs`."""

    def __init__(
        self, gpu: Gpu, update: Callable[[], None], inputs: list[Tensor], outputs: list[Tensor]
    ) -> None:
        self._inputs, self._outputs, self._replay = inputs, outputs, gpu.capture(update)

    @torch.no_grad()
    def run(self, columns: Sequence[Tensor]) -> list[Tensor]:
        """Queue a call for each row of `columns`. Reading a result is what waits for them."""
        if [(x.shape[1:], x.dtype) for x in columns] != [(x.shape, x.dtype) for x in self._inputs]:
            raise ValueError("The batch has changed shape. Keep it fixed, or set compile=false.")
        results = [fixed.new_empty((len(columns[0]), *fixed.shape)) for fixed in self._outputs]
        for row in range(len(columns[0])):
            for fixed, column in zip(self._inputs, columns, strict=True):
                fixed.copy_(column[row])
            self._replay()
            for result, fixed in zip(results, self._outputs, strict=True):
                result[row].copy_(fixed)
        return results
