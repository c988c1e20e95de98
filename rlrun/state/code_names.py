"""Reading from a function's bytecode which global variables and modules it uses."""

import dis
import functools
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType

from rlrun.system import usercode


@functools.cache
def global_names(code: CodeType) -> list[str]:
    named = (each.argval for each in _instructions(code) if each.opname.endswith("_GLOBAL"))
    return [*dict.fromkeys(named)]


def imported_by(function: FunctionType) -> Iterator[ModuleType]:
    """Yield the user's modules that a function imports in its body. They are imported now."""
    for relative in _imports(function.__code__):
        with suppress(Exception):  # The function may guard its import, or never be called.
            name = importlib.util.resolve_name(relative, function.__globals__.get("__package__"))
            if usercode.would_be_users(name.partition(".")[0]):
                importlib.import_module(name)
                yield from (sys.modules[each] for each in (name, name.partition(".")[0]))


@functools.cache
def _imports(code: CodeType) -> list[str]:
    """Name each module that the code may import. A relative name keeps its dots."""
    steps, found = [each for each in _instructions(code) if each.opname != "EXTENDED_ARG"], []
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = (steps[place - back].argval for back in (2, 1))
            found.append(name := "." * level + step.argval)
            found += [f"{name}{'.' if step.argval else ''}{member}" for member in members or ()]
    return found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
