"""Where a compiled update is kept: under a hash of all that went into it."""

import hashlib
import os
import platform
import sys
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn

from rlrun.core import machine, usercode, userfile

_PACKAGE = Path(__file__).parents[1]


def library_path(module: nn.Module, inputs: list[Tensor], identity: str) -> Path:
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    # The library is built for this processor, and a cluster's nodes may share one cache.
    host = (
        torch.__version__,
        torch.get_num_threads(),
        platform.platform(),
        machine.instruction_sets(),
    )
    digest = hashlib.sha256(repr((identity, shapes, host)).encode())
    for source in sorted(_sources(module)):
        digest.update(source.read_bytes())
    name = f"{digest.hexdigest()[:32]}.pt2"
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("RLRUN_CACHE") or home / "rlrun")
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def _sources(module: nn.Module) -> set[Path]:
    """Every file whose change could change the update."""
    ours = {file for name in ("algos", "compile", "nets") for file in _PACKAGE.glob(f"{name}/*.py")}
    ours |= {_PACKAGE / "core/batches.py", _PACKAGE / "core/spec.py"}
    homes = {kind.__module__ for part in module.modules() for kind in type(part).__mro__[:-1]}
    known = {name for name in homes if name.startswith(("rlrun.", "torch."))}
    if foreign := [name for name in homes if name not in known or name.startswith(userfile.PREFIX)]:
        files = (getattr(sys.modules.get(name), "__file__", None) for name in foreign)
        # A user's network may be installed, and may call any of the user's modules.
        return ours | {Path(file) for file in files if file} | usercode.imported()
    return ours
