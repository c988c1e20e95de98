"""From `key=value` as people type it to Hydra's grammar. Most of it goes through as it is."""

import functools
import os
import re
from collections.abc import Iterable
from typing import Any

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from hydra.types import RunMode

from rlrun.config.fields import Key, Role, keys
from rlrun.config.schema import Config
from rlrun.errors import InputError

_TEXT = Role.TEXT | Role.PATH | Role.CODE
_FOLDER = Key(None, "", {}, Role.PATH | Role.INCIDENTAL)
_KEYS = keys(Config) | {"algo": keys(Config)["algo.name"]}
_KEYS |= dict.fromkeys(("hydra.run.dir", "hydra.sweep.dir"), _FOLDER)


def translate(typed: list[str], primary: str, is_sweep: bool) -> tuple[str, ...]:
    """Use it inside `hydra_in`."""
    loader, overrides = GlobalHydra.instance().config_loader(), dict[int, str]()
    searchpath = [text for text in typed if key_of(text) == "hydra.searchpath"]
    options_of = functools.partial(
        loader.get_group_options, config_name=primary, overrides=searchpath
    )
    sources = loader.get_sources()
    may_search_elsewhere = searchpath or any(source.provider == "user" for source in sources)

    def has_options(name: str) -> bool:
        # Hydra copies all its configs for each such question, so it is asked only if need be.
        may_have = may_search_elsewhere or any(source.is_group(name) for source in sources)
        return bool(may_have and options_of(name, results_filter=None))

    # A file that is added may list a group that another override then changes.
    for place, text in sorted(enumerate(typed), key=lambda pair: not pair[1].startswith("+")):
        if text.startswith("~"):
            overrides[place] = _deletion(text)
            continue
        if "=" not in text:
            raise InputError(f"Settings are written key=value, and {text} is not.")
        name, value = key_of(text), _value(text, is_sweep)
        if is_mapping(text):
            overrides[place] = f"++{name}={value}"
        elif name == "algo":
            is_group = value.startswith("glob(") or _values(value) <= {*options_of(name)}
            overrides[place] = f"algo={value}" if is_group else f"algo.name={value}"
        elif name.startswith(("hydra.", "hydra/")) or "@" in name:
            overrides[place] = f"{text.partition('=')[0]}={value}"
        elif has_options(name):
            earlier = [*searchpath, *(each for each in overrides.values() if not is_swept(each))]
            try:  # It needs a + unless a defaults list has the group, whichever was typed.
                trial = [*earlier, f"{name}={min(options_of(name) or _values(value))}"]
                loader.compute_defaults_list(primary, trial, RunMode.MULTIRUN)
                overrides[place] = f"{name}={value}"
            except HydraException:
                overrides[place] = f"+{name}={value}"
        elif name == "experiment":
            raise InputError(f"There is no file experiment/{value}.yaml in --config-dir.")
        else:  # A wrong key is let in, for `parse` to name the nearest right one.
            is_known = name.partition(".")[0] in Config.__dataclass_fields__
            overrides[place] = f"{'' if is_known else '++'}{name}={value}"
    return tuple(overrides[place] for place in range(len(typed)))


def parse_value(text: str, key: Key | None) -> Any:
    """Read a value in Hydra's grammar, for the commands that compose no config."""
    parsed = None if _is_text(key, text) else _parse(text)
    return text if parsed is None or parsed.is_sweep_override() else parsed.value()


def for_draft(overrides: Iterable[str]) -> list[str]:
    """Return the overrides without deletions, since the deleted value may come from a preset."""
    return [text for text in overrides if not text.startswith("~") or is_choice(text)]


def is_choice(override: str) -> bool:
    """Whether an override chooses files, as against setting a value."""
    name = key_of(override)
    if name == "hydra.searchpath":
        return True
    is_setting = "." in name or is_mapping(override) or override.startswith("++")
    has_options = GlobalHydra.instance().config_loader().get_group_options(name.partition("@")[0])
    return not is_setting and (name not in Config.__dataclass_fields__ or bool(has_options))


def is_mapping(override: str) -> bool:
    return override.partition("=")[2].startswith("{")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


@functools.cache  # A sweep asks it for each of its jobs.
def is_swept(override: str) -> bool:
    return OverridesParser.create().parse_override(override).is_sweep_override()


def quoted(text: str) -> str:
    """Quote the text if Hydra would read it as anything else."""
    is_plain = (parsed := _parse(text)) is not None and parsed.value() == text
    return text if is_plain else QuotedString(text, Quote.single).with_quotes()


def _value(override: str, is_sweep: bool) -> str:
    key, value = _KEYS.get(key_of(override)), override.partition("=")[2]
    parsed = _parse(value)
    is_several = parsed is not None and parsed.is_sweep_override()
    is_grammar = (is_several and value.endswith(")")) or is_mapping(override)
    if key and _is_text(key, value) and not is_grammar:
        # Hydra's grammar would choke on many a path. One that says where to run is never swept.
        names_a_file = os.path.exists(value) or os.path.exists(value.rpartition(":")[0])
        swept = is_sweep and Role.INCIDENTAL not in key.roles and not names_a_file
        return ",".join(map(quoted, re.split(r",(?![^{]*})", value) if swept else [value]))
    if is_several and not is_sweep:
        raise InputError(f"{override} is several values. Add -m for a sweep, or write [{value}].")
    return quoted(value) if parsed is None else value


def _deletion(override: str) -> str:
    """Rewrite the deletions that Hydra cannot make: of a null value, or of the algorithm."""
    if override == "~algo.name":
        return "algo.name=auto"
    key = _KEYS.get(override[1:])
    return f"{override[1:]}=null" if key and key.default is None else override


def _values(value: str) -> set[str]:
    parsed = _parse(value)
    assert parsed is not None
    values = parsed.sweep_string_iterator() if parsed.is_choice_sweep() else [value]
    return {each.strip("'\"") for each in values}


def _is_text(key: Key | None, value: str) -> bool:
    in_quotes = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return bool(key and key.roles & _TEXT) and value != "null" and not in_quotes


def _parse(value: str) -> Override | None:
    try:
        return OverridesParser.create().parse_override(f"key={value}")
    except HydraException:
        return None
