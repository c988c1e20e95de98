"""Compiling a whole update into a native library. No other module touches torch's internals.

The update is traced once, gradients and optimizer included, and built by AOTInductor. The library
is cached under a hash of all that went into it, so a later run loads it without tracing.
"""

import hashlib
import logging
import os
import platform
import shutil
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.core import userfiles
from rlrun.core.storage import replacing

Flat = Callable[[Callable[..., Any], Sequence[Tensor]], tuple[Tensor, ...]]
# Multiplications in a matrix product from which oneDNN repays its cost of setting up.
_LARGE = 8_000_000
_PACKAGE = Path(__file__).parents[1]


def has_compiler() -> bool:
    default = "clang++" if sys.platform == "darwin" else "g++"
    return shutil.which(os.environ.get("CXX", default)) is not None


def compile_in_place(
    module: nn.Module, flat: Flat, example: list[Tensor], identity: str, build: bool
) -> Callable[[list[Tensor]], Sequence[Tensor]]:
    """Compile `flat(module, inputs)`. The result changes the module's own tensors, as it would."""
    state = dict(module.named_parameters()) | dict(module.named_buffers())
    tensors = [tensor.detach() for tensor in state.values()]

    def pure(*inputs: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(state.items(), inputs, strict=False)
        swapped = {
            name: new.detach().requires_grad_(old.requires_grad) for (name, old), new in pairs
        }
        return flat(
            lambda *arguments: torch.func.functional_call(module, swapped, arguments),
            inputs[len(state) :],
        )

    path = _cache_folder() / f"{_fingerprint(module, tensors + example, identity)}.pt2"
    try:
        library = _load(path)
    except (RuntimeError, FileNotFoundError):  # Not built yet, or damaged.
        if not build:
            raise
        _build(pure, [tensor.clone() for tensor in tensors + example], path)
        library = _load(path)
    return lambda inputs: library.run(tensors + inputs)


def trace(function: Callable[..., Any], example: list[Tensor]) -> Callable[..., Any]:
    """`function` without Python between its operations: the same bits, sooner, and no compiler.

    One whose course depends on its tensors' values is returned as it is.
    """
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            warnings.simplefilter("error", torch.jit.TracerWarning)
            traced = torch.jit.trace(function, tuple(example), check_trace=False)
    except Exception:
        return function

    def run(*inputs: Tensor) -> Any:
        torch._C._set_graph_executor_optimize(False)  # It would change the bits midway.
        try:
            return traced(*inputs)
        finally:
            torch._C._set_graph_executor_optimize(True)

    return run


def _load(path: Path) -> Any:
    path.stat()
    # The public loader would import all of Inductor, which takes seconds.
    return torch._C._aoti.AOTIModelPackageLoader(str(path), "model", True, 1, -1)


def _build(function: Callable[..., Any], inputs: list[Tensor], path: Path) -> None:
    from torch._inductor import aoti_compile_and_package
    from torch.fx.experimental.proxy_tensor import make_fx

    options = {
        "cpp.threads": torch.get_num_threads(),
        "compile_threads": 1,  # No pool of processes to outlive us.
        "aot_inductor.precompile_headers": False,  # Costs more than it saves.
        "pattern_matcher": False,  # It would undo the decompositions.
        "cpp.use_decompose_tanh": True,  # Through exp, which is faster.
        "cpp.vec_isa_ok": True,  # Trying each instruction set takes as long as the build.
    }
    _lower_onednn_products()
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            graph = make_fx(function, _DECOMPOSITIONS, tracing_mode="fake")(*inputs)
            with torch.no_grad(), replacing(path) as scratch:
                program = torch.export.export(graph, tuple(inputs))
                aoti_compile_and_package(
                    program, package_path=str(scratch), inductor_configs=options
                )
    finally:
        logging.disable(logging.NOTSET)


def _matrix_product(left: Tensor, right: Tensor) -> Any:
    """Each product goes where it was measured to run fastest."""
    (rows, inner), columns = left.shape, right.shape[1]
    if min(rows, inner, columns) == 1:  # As loops, which fuse with what surrounds them.
        return (left.unsqueeze(2) * right.unsqueeze(0)).sum(1)
    large = rows * inner * columns >= _LARGE and left.dtype == torch.float32
    if large and torch.backends.mkldnn.is_available():  # MKL leaves AVX-512 unused on AMD.
        return torch.ops.mkldnn._linear_pointwise(
            left.contiguous(), right.t(), None, "none", [], ""
        )
    return NotImplemented


def _lower_onednn_products() -> None:
    """Inductor's own rule for this operation insists on constant weights."""
    from torch._inductor import ir, lowering, mkldnn_ir

    if torch.backends.mkldnn.is_available():
        operation = torch.ops.mkldnn._linear_pointwise.default
        lowering.lowerings[operation] = lambda *arguments: ir.TensorBox.create(
            mkldnn_ir.LinearUnary.create(*arguments)
        )


def _biased_product(bias: Tensor, left: Tensor, right: Tensor, **scales: float) -> Any:
    """Apart, the addition fuses with the activation that follows."""
    return NotImplemented if scales else left @ right + bias


_DECOMPOSITIONS: Any = {
    torch.ops.aten.mm.default: _matrix_product,
    torch.ops.aten.addmm.default: _biased_product,
}


def _cache_folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("RLRUN_CACHE") or home / "rlrun")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _fingerprint(module: nn.Module, inputs: list[Tensor], identity: str) -> str:
    shapes = [(tensor.shape, tensor.dtype) for tensor in inputs]
    machine = (torch.__version__, torch.get_num_threads(), platform.platform(), _processor())
    digest = hashlib.sha256(repr((identity, shapes, machine)).encode())
    for source in sorted(_sources(module)):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:32]


def _sources(module: nn.Module) -> set[Path]:
    """Every file whose change could change the update."""
    ours = {*_PACKAGE.glob("nets/*.py"), *_PACKAGE.glob("algos/*.py")}
    ours |= {_PACKAGE / "core/batches.py", _PACKAGE / "core/spec.py"}
    # A user's network may call any of the user's modules.
    built_in = all(
        type(part).__module__.startswith(("rlrun.", "torch.")) for part in module.modules()
    )
    return ours if built_in else ours | userfiles.imported()


def _processor() -> str:
    """The library is built for this processor, and a cluster's nodes may share one cache."""
    description = Path("/proc/cpuinfo")
    lines = description.read_text().splitlines() if description.exists() else []
    return next((line for line in lines if line.startswith(("flags", "Features"))), "")
