"""What a run was made with, so that "exact" can be checked: settings, code, packages, processor."""

import hashlib
import platform
import re
import sys
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from types import ModuleType

from rlrun.compile.toolchain import compiler_version
from rlrun.config.recipes import code_in
from rlrun.config.schema import Config
from rlrun.system import machine, usercode
from rlrun.system.fingerprint import fingerprint
from rlrun.trees import Tree, to_tree

# Those that do a run's arithmetic, if they are in use. A user's own are added.
_PACKAGES = (
    *("rlrun", "torch", "numpy", "scipy", "cv2", "gymnasium", "gymnasium_robotics", "mujoco"),
    *("dm_control", "ale_py", "envpool", "Box2D", "minigrid", "minatar"),
)
# The processor's flags that choose kernels. Others come and go with updates of its microcode.
_ARITHMETIC = re.compile(r"s?sse|avx|fma|f16c|amx|asimd|sve|sme|bf16|i8mm")


def describe(config: Config) -> Tree:
    """Describe what a run is made with. Try the environment first, since that imports its code."""
    code = code_in(config)
    sources = {}
    for key, name in code.items():
        if parts := usercode.split(name):
            sources[f"file of {key}"] = _hash(parts[0])
        elif isinstance(name, usercode.Reference) and ":" not in name:
            target = name.target
            if isinstance(name, usercode.Instance):  # Whose state changes as it runs.
                target = type(target), getattr(target, "_built_with", None)
            sources[f"definition of {key}"] = fingerprint(target)
    named = {parts[0] for name in code.values() if (parts := usercode.split(name))}
    script = Path(getattr(sys.modules["__main__"], "__file__", "")).resolve()
    for file, relative in usercode.files_of(code.values(), config.env_folder).items():
        if file not in (script, *named):
            sources[f"file {relative}"] = _hash(file)
    own = [name.partition(":")[0].partition(".")[0] for name in code.values() if ":" in name]
    modules = (sys.modules.get(name) for name in (*_PACKAGES, *own, config.env_package or ""))
    packages = {each.__name__: _version(each) for each in modules if each}
    packages |= {"Python": platform.python_version()}
    if config.compile and (compiler := compiler_version()):
        packages["the compiler"] = compiler
    return {
        "settings": to_tree(config) | {"run_dir": None},
        "sources": sources,
        "packages": packages,
        "processor": machine.processor(),
        "instructions": sorted(filter(_ARITHMETIC.match, machine.instruction_sets().split())),
    }


def changes(old: Tree, new: Tree) -> list[str]:
    """List what has changed besides the settings, among the things that both descriptions have."""
    sources, packages = old["sources"], old["packages"]
    found = [
        f"the {k} has changed" for k, now in new["sources"].items() if sources.get(k, now) != now
    ]
    versions = [(k, packages.get(k, now), now) for k, now in new["packages"].items()]
    versions.append(("the processor", old["processor"], new["processor"]))
    # Cloud machines give one name to several generations of a processor.
    sets = {*(old.get("instructions") or new["instructions"])} ^ {*new["instructions"]}
    if sets and old["processor"] == new["processor"]:
        found.append(f"the processor's instruction sets differ ({', '.join(sorted(sets)[:4])})")
    return found + [f"{name} was {was} and is {now}" for name, was, now in versions if was != now]


def _hash(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else "missing"


def _version(module: ModuleType) -> str:
    try:
        return str(getattr(module, "__version__", None) or version(module.__name__))
    except PackageNotFoundError:
        return "unknown"
