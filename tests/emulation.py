"""Generated code on aarch64, under qemu."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from rlrun.compile.library import Library
from rlrun.compile.native.function import NativeFunction

QEMU = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
needs_qemu = pytest.mark.skipif(
    not all(map(shutil.which, ("qemu-aarch64", "aarch64-linux-gnu-g++"))),
    reason="scripts/install-system.sh test installs qemu and the cross compiler.",
)
# It takes a memory image, mends the addresses in it, makes the calls, and gives the image back.
_RUNNER = r"""
#include <dlfcn.h>
#include <cstdio>
#include <cstdlib>
#include <string>
int main(int, char** given) {
  void* library = dlopen(given[1], RTLD_NOW);
  long sizes[5];  // Of the image, of its addresses and of its functions; the calls; the threads.
  if (!library || !fread(sizes, sizeof sizes, 1, stdin)) return 1;
  char* image = (char*)aligned_alloc(64, sizes[0]);
  if (!fread(image, sizes[0], 1, stdin)) return 1;
  for (long i = 0, place; i < sizes[1] + sizes[2] && fread(&place, 8, 1, stdin); i++) {
    long& word = *(long*)(image + place);
    const std::string name = word < 0 ? "product" : "kernel_" + std::to_string(word);
    word = i < sizes[1] ? (long)(image + word) : (long)dlsym(library, name.c_str());
  }
  ((void (*)(char*, long, char*, long, long, long))dlsym(library, "run"))(
      image + sizes[3], sizes[4], nullptr, 0, 0, 1);
  fwrite(image, sizes[0], 1, stdout);
}
"""


@functools.cache
def _runner():
    folder = tempfile.TemporaryDirectory()
    build = ["aarch64-linux-gnu-g++", "-x", "c++", "-", "-o", f"{folder.name}/runner"]
    subprocess.run(build, input=_RUNNER.encode(), check=True)
    return folder


class EmulatedLibrary(Library):
    """Builds with CXX, and keeps the file, which this process cannot load."""

    def load(self):
        return self._entry.find()


class EmulatedFunction(NativeFunction):
    """Runs each stretch between torch's calls under qemu, on a copy of all its memory."""

    def link(self, library, kernels=None):
        self._library = library
        numbers = {f"kernel_{n}": n for n in range(len(self.kernels))} | {"product": -1}
        stand_in = type("Addresses", (), {k: ctypes.c_void_p(n + 2) for k, n in numbers.items()})
        self._names = {body: f"kernel_{n}" for n, body in enumerate(self.kernels)}
        self._tables, self._stages = [], []
        for step in self._steps:
            if hasattr(step, "op"):
                self._stages.append(self._torch_call(step))
            elif self._stages and isinstance(self._stages[-1], list):
                self._stages[-1] += self._calls(stand_in, step)
            else:
                self._stages.append(self._calls(stand_in, step))

    def run(self, columns):
        for fixed, column in zip(self._inputs, columns, strict=True):
            fixed.detach().copy_(column[0])
        for stage in self._stages:
            self._emulate(stage) if isinstance(stage, list) else stage()
        return [fixed[None].clone() for fixed in self._outputs]

    def _emulate(self, stage):
        calls = np.array([*stage, (0, 0, 0, 0)], "int64")
        buffers = {view.buffer for step in self._steps for view in (*step.reads, *step.writes)}
        data = [self._arena, *(each.memory for each in buffers if each.memory is not None)]
        data, tables = [each.numpy() for each in data], [*self._tables, calls]
        blocks = [each.view("uint8").ravel() for each in (*data, *tables)]
        starts = np.cumsum([0, *(-(-each.size // 64) * 64 for each in blocks)])
        image = np.zeros(starts[-1], "uint8")
        for block, start in zip(blocks, starts, strict=False):
            image[start : start + block.size] = block
        words, here = image.view("int64"), np.array([each.ctypes.data for each in blocks])
        # In the tables, any number that lies within a block is an address.
        places = np.arange(starts[len(data)] // 8, len(words))
        places, order = places[words[places] >= here.min()], here.argsort()
        owners = order[here[order].searchsorted(words[places], "right") - 1]
        words[places] += starts[owners] - here[owners]
        functions = starts[-2] // 8 + 4 * calls[:, 0].nonzero()[0]
        words[functions] -= 2
        sizes = np.array([image.size, len(places), len(functions), starts[-2], self._threads])
        given = b"".join(x.tobytes() for x in (sizes, image, 8 * places, 8 * functions))
        command = [*QEMU, Path(_runner().name, "runner"), self._library]
        result = subprocess.run(command, input=given, capture_output=True, check=True).stdout
        for block, start in zip(blocks[: len(data)], starts, strict=False):
            block[:] = np.frombuffer(result, "uint8", block.size, start)
