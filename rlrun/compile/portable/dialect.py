"""How C99 spells what the compiler's loops say in C++. The text is valid C++ too."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rlrun.compile.native.graph import View
from rlrun.compile.native.source import Dialect

# The functions of arithmetic.h that libm lacks, as their parameters and result. T is the type.
_HELPERS = {
    "sum": ("a, b", "a + b"),
    "max": ("a, b", "a > b || isnan_of(a) ? a : b"),
    "min": ("a, b", "a < b || isnan_of(a) ? a : b"),
    "isnan": ("a", "a != a"),
    "abs": ("a", "a < 0 ? -a : a"),
    "lerp": ("a, b, weight", "a + weight * (b - a)"),
    "remainder": ("a, b", "(a % b + b) % b"),
    "huber": ("a, b", "abs_of(a) < b ? a * a / 2 : b * (abs_of(a) - b / 2)"),
    "normal_pdf": ("a", "(T)0.3989422804014327 * exp_of(-a * a / 2)"),
    "normal_cdf": ("a", "erfc_of(-a * (T)0.7071067811865476) / 2"),
}
_CALLED = re.compile(r"\b(\w+)_of\b|__builtin_(\w+)")


class C99(Dialect):
    """Names all that it defines by `prefix`. `address` spells where a view begins."""

    types = {  # noqa: RUF012
        torch.float32: "float",
        torch.float64: "double",
        torch.int64: "int64_t",
        torch.int32: "int32_t",
        torch.uint8: "uint8_t",
        torch.bool: "uint8_t",
    }

    def __init__(self, prefix: str, address: Callable[[View], tuple[str, bool]]) -> None:
        self._prefix, self._address = prefix, address
        self.helpers: dict[str, str] = {}  # The definitions of those that have been called.

    def pointer(self, place: int, view: View) -> str:
        address, is_constant = self._address(view)
        return f"{'const ' * is_constant}{self.types[view.dtype]} *p{place} = {address};"

    def formula(self, text: str, dtype: torch.dtype) -> str:
        return _CALLED.sub(lambda call: self._function(call[1] or call[2], dtype), text)

    def start(self, reduction: str, dtype: torch.dtype) -> str:
        if reduction == "sum":
            return "0"
        limits = (-math.inf, math.inf) if dtype.is_floating_point else _range_of(dtype)
        return literal(limits[reduction == "min"], dtype)

    def before_innermost(self, clauses: str) -> list[str]:
        return []

    def _function(self, name: str, dtype: torch.dtype) -> str:
        if name not in _HELPERS:
            return f"{name}f" if dtype == torch.float32 else name
        kind, (parameters, result) = self.register(dtype), _HELPERS[name]
        if (own := f"{self._prefix}_{name}_{kind.removesuffix('_t')}") not in self.helpers:
            result = "(void)a, 0" if name == "isnan" and not dtype.is_floating_point else result
            result = self.formula(result, dtype).replace("(T)", f"({kind})")
            declared = ", ".join(f"{kind} {each}" for each in parameters.split(", "))
            returned = "int" if name == "isnan" else kind
            self.helpers[own] = f"static inline {returned} {own}({declared}) {{ return {result}; }}"
        return own


def literal(value: Any, dtype: torch.dtype) -> str:
    """Spell a number with the fewest digits that give it exactly."""
    if not dtype.is_floating_point:
        return "INT64_MIN" if value == -(2**63) else str(int(value))
    if not math.isfinite(value):
        return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f" if dtype == torch.float32 else repr(float(value))


def _range_of(dtype: torch.dtype) -> tuple[int, int]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max
