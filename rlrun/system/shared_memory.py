"""Memory and a lock that can be handed to other processes, and that vanish with the last one."""

import ctypes
import fcntl
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Mapping
from multiprocessing.reduction import DupFd
from typing import Any

import numpy as np
import torch

from rlrun.data.columns import Field
from rlrun.data.spec import Arrays
from rlrun.system.platforms import IS_LINUX

_ALIGNMENT, _CLOSE_ON_EXEC = 64, 1


class _Descriptor:
    """An open file that is duplicated, not copied, when pickled for another process."""

    def __init__(self, number: int) -> None:
        self.number = number
        weakref.finalize(self, os.close, number)

    def __reduce__(self) -> tuple[Any, ...]:
        return _receive_descriptor, (DupFd(self.number),)


def _receive_descriptor(duplicate: Any) -> _Descriptor:
    return _Descriptor(duplicate.detach())


def _nameless_file() -> _Descriptor:
    if IS_LINUX:
        # conda's Python lacks os.memfd_create, since it is built against an old C library.
        number = ctypes.CDLL(None, use_errno=True).memfd_create(b"rlrun", _CLOSE_ON_EXEC)
        if number < 0:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        return _Descriptor(number)
    with tempfile.TemporaryFile() as file:
        return _Descriptor(os.dup(file.fileno()))


class SharedArrays:
    """Named, zeroed arrays in one block of shared memory, which takes one file descriptor.

    The block is a torch shared tensor, committed at once. If it is `lazy`, or /dev/shm is too
    small for it (Docker's is 64 MB), it is a nameless file whose pages cost nothing until written.
    """

    def __init__(self, fields: Mapping[str, Field], lazy: bool = False) -> None:
        self._layout, size = {}, 0
        for name, field in fields.items():
            self._layout[name] = (size, field)
            size += -(-field.nbytes // _ALIGNMENT) * _ALIGNMENT
        size = max(size, 1)
        self._block: torch.Tensor | _Descriptor
        # On macOS, torch would give the block a name, and need a process of its own to remove it.
        if lazy or not (IS_LINUX and _fits_in_dev_shm(size)):
            self._block = _nameless_file()
            os.ftruncate(self._block.number, size)
        else:
            self._block = torch.from_numpy(np.zeros(size, "uint8")).share_memory_()
        self._attach()

    def _attach(self) -> None:
        # Rows go through numpy views, which index many times faster than tensors do.
        block = self._block
        self._memory: Any = (
            block.numpy() if isinstance(block, torch.Tensor) else mmap.mmap(block.number, 0)
        )
        self.arrays: Arrays = {
            name: np.ndarray(field.shape, field.dtype, self._memory, offset)
            for name, (offset, field) in self._layout.items()
        }

    def release(self, start: int, stop: int) -> None:
        """Give a lazy block's pages between these page-aligned bytes back to the system."""
        if IS_LINUX and stop > start:
            self._memory.madvise(mmap.MADV_REMOVE, start, stop - start)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._layout, self._block  # The views would be pickled as copies.

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._layout, self._block = state
        self._attach()


def _fits_in_dev_shm(size: int) -> bool:
    return os.access("/dev/shm", os.W_OK) and 2 * size < shutil.disk_usage("/dev/shm").free


class SharedLock:
    """A lock between processes and threads that the kernel frees when its holder dies.

    `lockf` locks belong to a process, so an inherited descriptor excludes others (with `flock`
    it would not). Closing any descriptor of the file drops the lock, so a process keeps one copy.
    """

    def __init__(self, file: _Descriptor | None = None) -> None:
        self._file = file or _nameless_file()
        self._threads = threading.Lock()

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            fcntl.lockf(self._file.number, fcntl.LOCK_EX)
        except BaseException:
            self._threads.release()
            raise

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self._file.number, fcntl.LOCK_UN)
        self._threads.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedLock, (self._file,)
