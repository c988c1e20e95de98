"""Building a native library from its kernels' source, unless the cache holds it."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from rlrun.compile import cache
from rlrun.system import machine

_SOURCES = Path(__file__).with_name("native")
_KERNELS_IN_A_PART = 12
_FLAGS = [
    *("-std=c++17", "-O2", "-ftree-vectorize", "-fopenmp-simd", "-fPIC", "-ffp-contract=fast"),
    "-pthread",
    # These let loops vectorize. Unlike -ffast-math, they change no result.
    *("-fno-math-errno", "-fno-trapping-math", "-fwrapv", "-fno-strict-aliasing"),
    *(["-march=native", "-mprefer-vector-width=512"] * (platform.machine() == "x86_64")),
]


def compiler() -> str | None:
    return shutil.which(os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++"))


def compiler_version() -> str | None:
    if (command := compiler()) is None:
        return None
    said = subprocess.run([command, "--version"], capture_output=True, text=True, errors="replace")
    return said.stdout.partition("\n")[0]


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
        if compiler() is None:
            raise RuntimeError("No C++ compiler (g++) was found.")
        with self._entry.locked():
            if found := self.load():
                return found
            with tempfile.TemporaryDirectory(prefix="rlrun-") as scratch:
                self._built, path = [], Path(scratch, "library.so")
                objects = [Path(scratch, f"{number}.o") for number in range(len(self._parts))]
                with ThreadPoolExecutor(machine.cpu_allowance()) as pool:
                    list(pool.map(self._build_part, self._parts, objects))
                self._call_compiler("-shared", *objects, "-o", path)
                self._entry.store(path.read_bytes())
                return self.load() or ctypes.CDLL(str(path))

    def verdict(self, settings: str) -> cache.Entry:
        """Return the cache's note that this library agrees with torch, under these settings."""
        return self._entry_for([*self._parts, settings], ".ok")

    def _entry_for(self, sources: list[str], ending: str) -> cache.Entry:
        # It is built for this processor, and a cluster's nodes may share one cache.
        host = (machine.processor(), machine.instruction_sets(), platform.libc_ver())
        return cache.Entry(repr((sources, _FLAGS, host)), self._version, ending)

    def _build_part(self, source: str, path: Path) -> None:
        """Compile one part. The first is cached, since it is the slowest and never differs."""
        entry = self._entry_for([source], ".o") if source is self._parts[0] else None
        if entry and (found := entry.find()):
            shutil.copyfile(found, path)
        else:
            self._call_compiler("-c", "-x", "c++", "-", "-o", path, source=source)
            if entry:
                entry.store(path.read_bytes())
        self._built.append(path)

    def _call_compiler(self, *arguments: str | Path, source: str = "") -> None:
        # In g++, this optimization makes branches that keep long loops from vectorizing.
        own = [] if "clang" in str(self._version) else ["-fno-tree-pre"]
        command = [str(compiler()), *_FLAGS, *own, *map(str, arguments)]
        for _ in range(2):  # It may have been killed, which should not change the run.
            # In a group of its own, so that Ctrl-C is for the orchestrator to answer.
            done = subprocess.run(
                command, input=source.encode(), capture_output=True, process_group=0
            )
            if not done.returncode:
                return
        lines = done.stderr.decode(errors="replace").splitlines()
        said = next((line for line in lines if "error" in line), "".join(lines[:1]))
        raise RuntimeError(f"{command[0]} failed with status {done.returncode}. {said}")
