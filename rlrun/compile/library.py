"""Compiling a whole update into a native library.

The update is traced once, gradients and optimizer included, and built by AOTInductor. A later run
loads the library from the cache, without tracing.
"""

import functools
import logging
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rlrun.compile.cache import library_path
from rlrun.core.storage import write_bytes

Flat = Callable[[Callable[..., Any], Sequence[Tensor]], tuple[Tensor, ...]]
# Multiplications in a matrix product from which oneDNN repays its cost of setting up.
_LARGE = 8_000_000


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
        own = {name: new.detach().requires_grad_(old.requires_grad) for (name, old), new in pairs}
        call = functools.partial(torch.func.functional_call, module, own)
        return flat(lambda *arguments: call(arguments), inputs[len(state) :])

    path = library_path(module, tensors + example, identity)
    try:
        library = _load(path)
    except (RuntimeError, OSError):  # Not built yet, or damaged.
        if not build:
            raise
        if not has_compiler():
            raise RuntimeError("No C++ compiler (g++) was found.") from None
        with tempfile.TemporaryDirectory() as scratch:
            built = Path(scratch, path.name)
            _build(pure, [tensor.clone() for tensor in tensors + example], built)
            library = _load(built)
            with suppress(OSError):  # A cache that is full or unusable only costs time.
                write_bytes(path, built.read_bytes())
    return lambda inputs: library.run(tensors + inputs)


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
            with torch.no_grad():
                program = torch.export.export(graph, tuple(inputs))
                aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)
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
