"""From `key=value` as people type it to Hydra's grammar."""

import os
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from rlrun.cli.hydra_bridge.files import UserFiles
from rlrun.core.errors import InputError

# Their values are taken as typed, for Hydra's grammar would choke on many a path.
_NEVER_SWEPT = {"run_dir", "hydra.sweep.dir", "out", "save", "csv", "env_folder", "ray_address"}
_TEXT = _NEVER_SWEPT | {"env", "algo", "algo.name", "algo.encoder", "init_from", "replay.load"}


def translate(override: str, files: UserFiles, is_sweep: bool) -> str:
    """The config starts out empty, so every key is added whether or not it came with a +."""
    key, has_value, value = override.partition("=")
    name = key.lstrip("+")
    if key.startswith("~"):
        return override
    if not has_value:
        raise InputError(f"Settings are written key=value, and {override} is not.")
    if files.holds(name, value):
        return f"{'' if files.has_default_for(name) else '+'}{name}={value}"
    if _is_text(name, value):
        names_a_file = os.path.exists(value) or os.path.exists(value.rpartition(":")[0])
        swept = is_sweep and name not in _NEVER_SWEPT and not names_a_file
        value = ",".join(map(quoted, value.split(",") if swept else [value]))
    elif (parsed := _parse(value)) is None:
        value = quoted(value)
    elif parsed.is_sweep_override() and not is_sweep:
        raise InputError(f"{override} is several values. Add -m for a sweep, or write [{value}].")
    if name.startswith(("hydra.", "hydra/")):
        return f"{key}={value}"
    return f"++{'algo.name' if name == 'algo' else name}={value}"


def parse_value(key: str, text: str) -> Any:
    parsed = None if _is_text(key, text) else _parse(text)
    return text if parsed is None or parsed.is_sweep_override() else parsed.value()


def unswept_keys(overrides: list[str]) -> set[str]:
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {override.get_key_element() for override in parsed if not override.is_sweep_override()}


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_text(key: str, value: str) -> bool:
    in_quotes = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return key in _TEXT and value != "null" and not in_quotes


def _parse(value: str) -> Any:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None
