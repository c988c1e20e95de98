"""Building a native library from its kernels' source, unless the cache holds it."""

import ctypes
import platform
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from rlrun.compile import cache
from rlrun.compile.toolchain import ALL_FLAGS, compiler_version, run_compiler
from rlrun.system import machine

_SOURCES = Path(__file__).with_name("native")
_KERNELS_IN_A_PART = 12


class Library:
    """A compiled C++ library, which exports `run`, `product`, and each kernel as `kernel_N`."""

    def __init__(self, kernels: list[str]) -> None:
        functions = [
            f'extern "C" void kernel_{number}(char* const* p) {{\n{body}\n}}\n'
            for number, body in enumerate(kernels)
        ]
        header, *fixed = (
            (_SOURCES / name).read_text("utf-8")
            for name in ("arithmetic.h", "products.cpp", "threads.cpp", "runtime.cpp")
        )
        self._parts = ["\n".join(fixed)] + [
            "\n".join([header, *functions[first : first + _KERNELS_IN_A_PART]])
            for first in range(0, len(functions), _KERNELS_IN_A_PART)
        ]
        self._built, self._version = list[Path](), compiler_version()
        self._entry = self._entry_for(self._parts, ".so")

    @property
    def progress(self) -> float:
        """The fraction that has been built."""
        return len(self._built) / len(self._parts)

    def load(self) -> ctypes.CDLL | None:
        with suppress(OSError):
            return ctypes.CDLL(str(path)) if (path := self._entry.find()) else None
        return None

    def build(self) -> ctypes.CDLL:
        """Load the library, compiling it if need be.

        If another process is doing so, wait for it.
        """
        if found := self.load():
            return found
        if self._version is None:
            raise RuntimeError("No C++ compiler (g++ or clang++) was found.")
        with self._entry.locked():
            if found := self.load():
                return found
            with tempfile.TemporaryDirectory(prefix="rlrun-") as scratch:
                self._built, path = [], Path(scratch, "library.so")
                objects = [Path(scratch, f"{number}.o") for number in range(len(self._parts))]
                with ThreadPoolExecutor(machine.cpu_allowance()) as pool:
                    list(pool.map(self._build_part, self._parts, objects))
                run_compiler("-shared", *objects, "-o", path)
                self._entry.store(path.read_bytes())
                return self.load() or ctypes.CDLL(str(path))

    def verdict(self, settings: str) -> cache.Entry:
        """Return the cache's note that this library agrees with torch, under these settings."""
        return self._entry_for([*self._parts, settings], ".ok")

    def _entry_for(self, sources: list[str], ending: str) -> cache.Entry:
        # It is built for this processor, and a cluster's nodes may share one cache.
        host = (machine.processor(), machine.instruction_sets(), platform.libc_ver())
        return cache.Entry(repr((sources, ALL_FLAGS, host)), self._version, ending)

    def _build_part(self, source: str, path: Path) -> None:
        """Compile one part. The first is cached, since it is the slowest and never differs."""
        entry = self._entry_for([source], ".o") if source is self._parts[0] else None
        if entry and (found := entry.find()):
            shutil.copyfile(found, path)
        else:
            run_compiler("-c", "-x", "c++", "-", "-o", path, source=source)
            if entry:
                entry.store(path.read_bytes())
        self._built.append(path)
