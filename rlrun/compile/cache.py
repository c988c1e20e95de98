"""Where a compiled update is kept: under a hash of all that went into it."""

import hashlib
import os
import platform
import sys
from pathlib import Path

import torch
from torch import Tensor, nn

from rlrun.core import usercode

_PACKAGE = Path(__file__).parents[1]


def library_path(module: nn.Module, inputs: list[Tensor], identity: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("RLRUN_CACHE") or home / "rlrun")
    folder.mkdir(parents=True, exist_ok=True)
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    machine = (torch.__version__, torch.get_num_threads(), platform.platform(), _processor())
    digest = hashlib.sha256(repr((identity, shapes, machine)).encode())
    for source in sorted(_sources(module)):
        digest.update(source.read_bytes())
    return folder / f"{digest.hexdigest()[:32]}.pt2"


def _sources(module: nn.Module) -> set[Path]:
    """Every file whose change could change the update."""
    ours = {file for name in ("algos", "compile", "nets") for file in _PACKAGE.glob(f"{name}/*.py")}
    ours |= {_PACKAGE / "core/batches.py", _PACKAGE / "core/spec.py"}
    homes = {kind.__module__ for part in module.modules() for kind in type(part).__mro__[:-1]}
    if foreign := [name for name in homes if not name.startswith(("rlrun.", "torch."))]:
        files = (getattr(sys.modules.get(name), "__file__", None) for name in foreign)
        # A user's network may be installed, and may call any of the user's modules.
        return ours | {Path(file) for file in files if file} | usercode.imported()
    return ours


def _processor() -> str:
    """The library is built for this processor, and a cluster's nodes may share one cache."""
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")
