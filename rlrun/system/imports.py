"""Importing torch and its like without the garbage collector's toll."""

import gc
import importlib
from types import ModuleType


def import_for_good(name: str) -> ModuleType:
    """Import a module, and exempt what it creates from all later garbage collections.

    In a forked worker that walk would also copy every page that it touched.
    """
    gc.disable()
    try:
        return importlib.import_module(name)
    finally:
        gc.freeze()
        gc.enable()
