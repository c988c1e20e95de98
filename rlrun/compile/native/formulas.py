"""torch's elementwise operations as C++, over the names that their schemas give the arguments.

`T` is the type that the arguments have been converted to. arithmetic.h has the functions.
"""

from typing import Any

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGISTIC = "(1 / (1 + exp_of(-{self})))"
_ERROR = "({self} - {target})"
_FORMULAS = {
    **dict.fromkeys(("clone", "_to_copy"), "{self}"),
    **{name: f"{{self}} {sign} {{other}}" for name, sign in COMPARISONS.items()},
    **{name: f"{name}_of({{self}})" for name in ("exp", "expm1", "log", "log1p", "tanh", "sqrt")},
    **{name: f"__builtin_{name}({{self}})" for name in ("sin", "cos")},
    "gelu": "{self} * normal_cdf_of({self})",
    "gelu_backward": "{grad_output} * (normal_cdf_of({self}) + {self} * normal_pdf_of({self}))",
    **dict.fromkeys(("zeros_like", "new_zeros", "zeros", "zero"), "0"),
    **dict.fromkeys(("ones_like", "new_ones", "ones"), "1"),
    **dict.fromkeys(("full_like", "new_full", "full"), "{fill_value}"),
    "scalar_tensor": "{s}",
    "fill": "{value}",
    "copy": "{src}",
    "add": "{self} + {alpha} * {other}",
    "sub": "{self} - {alpha} * {other}",
    "rsub": "{other} - {alpha} * {self}",
    "mul": "{self} * {other}",
    "div": "{self} / {other}",
    "addcmul": "{self} + {value} * {tensor1} * {tensor2}",
    "addcdiv": "{self} + {value} * {tensor1} / {tensor2}",
    "lerp": "lerp_of({self}, {end}, {weight})",
    "neg": "-{self}",
    "abs": "abs_of({self})",
    **dict.fromkeys(("sgn", "sign"), "({self} > 0) - ({self} < 0)"),
    "reciprocal": "1 / {self}",
    "rsqrt": "1 / sqrt_of({self})",
    "maximum": "max_of({self}, {other})",
    "minimum": "min_of({self}, {other})",
    "clamp": "min_of(max_of({self}, {min}), {max})",
    "clamp_min": "max_of({self}, {min})",
    "clamp_max": "min_of({self}, {max})",
    "where": "{condition} != 0 ? {self} : {other}",
    "masked_fill": "{mask} != 0 ? {value} : {self}",
    "logical_not": "{self} == 0",
    "logical_and": "({self} != 0) & ({other} != 0)",
    "logical_or": "({self} != 0) | ({other} != 0)",
    "bitwise_and": "{self} & {other}",
    "bitwise_or": "{self} | {other}",
    "isnan": "{self} != {self}",
    "relu": "{self} < 0 ? 0 : {self}",
    "threshold_backward": "{self} <= {threshold} ? 0 : {grad_output}",
    "leaky_relu": "{self} > 0 ? {self} : {self} * {negative_slope}",
    "leaky_relu_backward": "{self} > 0 ? {grad_output} : {grad_output} * {negative_slope}",
    "tanh_backward": "{grad_output} * (1 - {output} * {output})",
    "sigmoid": _LOGISTIC,
    "sigmoid_backward": "{grad_output} * (1 - {output}) * {output}",
    "silu": "{self} * " + _LOGISTIC,
    "silu_backward": f"{{grad_output}} * {_LOGISTIC} * (1 + {{self}} * (1 - {_LOGISTIC}))",
    "elu": "{scale} * ({self} > 0 ? {self} : {alpha} * expm1_of({input_scale} * {self}))",
    "softplus": (
        "{self} * {beta} > {threshold} ? {self} : log1p_of(exp_of({self} * {beta})) / {beta}"
    ),
    "softplus_backward": (
        "{self} * {beta} > {threshold} ? {grad_output} "
        ": {grad_output} / (1 + exp_of(-{self} * {beta}))"
    ),
    # Losses before their reduction.
    "mse_loss": f"{_ERROR} * {_ERROR}",
    "mse_loss_backward": f"2 * {_ERROR} * {{grad_output}}",
    "huber_loss": f"huber_of({_ERROR}, {{delta}})",
    "huber_loss_backward": f"min_of(max_of({_ERROR}, -{{delta}}), {{delta}}) * {{grad_output}}",
}
_POWERS = {1: "{self}", 2: "{self} * {self}", 3: "{self} * {self} * {self}", 0.5: "sqrt_of({self})"}
_POWERS |= {-power: f"1 / ({formula})" for power, formula in _POWERS.items()}


def formula_for(name: str, arguments: dict[str, Any]) -> str | None:
    """Return the C++ formula of an elementwise operation, or None if there is none."""
    match name, arguments:
        case _, {"rounding_mode": str()} | {"reduction": 1 | 2} | {"approximate": "tanh"}:
            return None
        case "add" | "sub" | "rsub", {"alpha": 1}:
            return _FORMULAS[name].replace("{alpha} * ", "")
        case "clamp", {"min": None}:
            return _FORMULAS["clamp_max"]
        case "clamp", {"max": None}:
            return _FORMULAS["clamp_min"]
        case "pow", {"exponent": int(exponent) | float(exponent)}:
            return _POWERS.get(exponent)
        case "bitwise_not", {"self": values}:
            return "{self} ^ 1" if str(values.dtype) == "torch.bool" else "~{self}"
        case "remainder", {"self": values, "other": int()} if not values.is_floating_point():
            return "remainder_of({self}, {other})"
        case "elu_backward", {"is_result": False}:
            slope = "{alpha} * {input_scale} * exp_of({input_scale} * {self_or_result})"
            return f"{{grad_output}} * {{scale}} * ({{self_or_result}} > 0 ? 1 : {slope})"
    return _FORMULAS.get(name)
