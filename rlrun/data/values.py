"""A user's values: as arrays, and as JSON that reads back exactly. Nothing is pickled."""

import base64
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from rlrun.errors import RunError

_SEQUENCES: dict[str, Any] = {"list": list, "tuple": tuple, "set": set}


def as_array(value: Any) -> Any:
    """Convert a tensor on any device to a numpy array, and return anything else as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    return (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)


def freeze(value: Any, name: str) -> Any:
    """Return a copy that JSON can hold, or raise an error that names the part at fault."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        layout = np.lib.format.dtype_to_descr(value.dtype), value.shape
        return [kind, freeze(layout, name), base64.b64encode(value.tobytes()).decode()]
    if isinstance(value, torch.Tensor):
        return ["tensor", freeze(value.numpy(force=True), name), str(value.device)]
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Mapping):
        return ["dict", [[freeze(k, name), freeze(v, f"{name}[{k!r}]")] for k, v in value.items()]]
    if type(value) in (*_SEQUENCES.values(), deque):
        items = [freeze(item, f"{name}[{place}]") for place, item in enumerate(value)]
        return [type(value).__name__, items, getattr(value, "maxlen", None)]
    raise RunError(
        f"{name} is a {type(value).__name__}, which cannot be stored. Use numbers, strings, "
        "arrays, and lists or dicts of those."
    )


def thaw(frozen: Any) -> Any:
    match frozen:
        case ["array" | "scalar" as kind, layout, content]:
            description, shape = thaw(layout)
            dtype = np.lib.format.descr_to_dtype(description)
            array = np.ndarray(shape, dtype, bytearray(base64.b64decode(content)))
            return array if kind == "array" else array[()]
        case ["tensor", array, device]:
            return torch.from_numpy(thaw(array)).to(device)
        case ["dict", pairs]:
            return {thaw(key): thaw(value) for key, value in pairs}
        case ["deque", items, longest]:
            return deque(map(thaw, items), longest)
        case [kind, items, _]:
            return _SEQUENCES[kind](map(thaw, items))
    return frozen


def is_by_env(value: Any) -> bool:
    """Whether it holds an object for each environment, as gymnasium's own final_obs does."""
    return isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype.kind == "O")
