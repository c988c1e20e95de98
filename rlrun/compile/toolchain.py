"""Finding this machine's C and C++ compilers, and the flags that they take."""

import functools
import os
import shlex
import shutil
import subprocess

_FLAGS = (
    *("-std=c++17", "-O2", "-ftree-vectorize", "-fPIC", "-ffp-contract=fast", "-pthread"),
    # These let loops vectorize. Unlike -ffast-math, they change no result.
    *("-fno-math-errno", "-fno-trapping-math", "-fwrapv", "-fno-strict-aliasing"),
)
# These only make the code faster, and not every compiler and processor has them.
_IF_TAKEN = (
    "-fopenmp-simd",  # It needs no OpenMP library.
    "-march=native",
    "-mprefer-vector-width=512",
    "-fno-tree-pre",  # In g++, that optimization keeps long loops from vectorizing.
)
ALL_FLAGS = (*_FLAGS, *_IF_TAKEN)


def compiler() -> list[str] | None:
    """Return the command that compiles C++. CXX may have several words, as in "ccache g++"."""
    return _find("CXX", "g++", "clang++", "c++")


def c_compiler() -> list[str] | None:
    return _find("CC", "cc", "gcc", "clang")


def compiler_version() -> str | None:
    """Return the first line of its version, with any flags in CXX, which may change the bits."""
    if (command := compiler()) is None:
        return None
    said = subprocess.run([*command, "--version"], capture_output=True, text=True, errors="replace")
    if said.returncode:  # As does macOS's stand-in for the compiler, until that is installed.
        return None
    return " ".join([said.stdout.partition("\n")[0], *(x for x in command if x.startswith("-"))])


def run_compiler(*arguments: object, source: str = "") -> None:
    command = compiler() or []
    done = _run([*command, *_flags_of(*command), *map(str, arguments)], source)
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        said = next((line for line in lines if "error" in line), "".join(lines[:1]))
        raise RuntimeError(f"{command[0]} failed with status {done.returncode}. {said}")


def _find(variable: str, *usual: str) -> list[str] | None:
    given = os.environ.get(variable, "").strip()
    commands = [[given], shlex.split(given)] if given else [[name] for name in usual]
    return next(([path, *x[1:]] for x in commands if (path := shutil.which(x[0]))), None)


@functools.cache
def _flags_of(*command: str) -> list[str]:
    trial = ("-Werror", "-fsyntax-only", "-x", "c++", "-")
    return [*_FLAGS, *(x for x in _IF_TAKEN if not _run([*command, x, *trial]).returncode)]


def _run(command: list[str], source: str = "") -> subprocess.CompletedProcess[bytes]:
    for _ in range(2):  # It may have been killed, which should not change the run.
        # In a group of its own, so that Ctrl-C is for the orchestrator to answer.
        done = subprocess.run(command, input=source.encode(), capture_output=True, process_group=0)
        if not done.returncode:
            break
    return done
