"""What this process may use of the machine, container limits included."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
import torch

_CGROUPS = Path("/sys/fs/cgroup")


def cpu_allowance() -> int:
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cpus, math.ceil(quota[0] / quota[1])) if quota else cpus


def free_memory() -> int:
    limit = _numbers("memory.max") or _numbers("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limit])


def keep_freed_memory() -> None:
    """Stop glibc from returning each update's temporaries to the kernel and faulting them back."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        trim_threshold, mmap_threshold = -1, -3
        mallopt(trim_threshold, 1 << 29)
        mallopt(mmap_threshold, 1 << 25)


@contextmanager
def one_thread() -> Iterator[None]:
    """Results, such as orthogonal weights, would otherwise depend on the machine's size."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def format_bytes(count: float) -> str:
    exponent = min(4, int(math.log10(max(count, 1)) // 3))
    return f"{count / 1000**exponent:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[exponent]}"


def _numbers(*files: str) -> list[int]:
    """The numbers in cgroup files; none where a file is absent or says that there is no limit."""
    try:
        words = " ".join((_CGROUPS / file).read_text() for file in files).split()
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []
