"""Tracing the acting network."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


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
