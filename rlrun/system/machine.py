"""What this process may use of the machine, container limits included."""

import ctypes
import math
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from rlrun.system.platforms import IS_LINUX

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def cpu_allowance() -> int:
    cpus = len(os.sched_getaffinity(0)) if IS_LINUX else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cpus, *(math.ceil(quota / period) for quota, period in quotas)])


def free_memory() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for (limit,) in limits)])


def processor() -> str:
    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return _about_processor("model name") or platform.machine()


def instruction_sets() -> str:
    return _about_processor("flags", "Features")


def _about_processor(*keys: str) -> str:
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith(keys)), "")


def keep_freed_memory() -> None:
    """Stop glibc from returning each update's temporaries to the kernel and faulting them back."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 1 << 29)
        mallopt(mmap_threshold, 1 << 25)


@contextmanager
def one_thread() -> Iterator[None]:
    """Compute on one thread, since results such as orthogonal weights depend on the count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for our cgroup and for each above it that sets a limit."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents) if controller in controllers.split(",") else ():
                paths = [_CGROUPS / controller / folder / file for file in files]
                words = " ".join(path.read_text() for path in paths if path.exists()).split()
                if words and all(word.isdigit() for word in words):
                    yield [int(word) for word in words]
