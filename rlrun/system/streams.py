"""Standard output that cannot end a run, whether it is closed, full, or piped to `head`."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class _Forgiving(io.FileIO):
    def write(self, content: Any) -> int:
        with suppress(OSError):
            return super().write(content) or len(content)
        return len(content)


def open_closed_descriptors() -> None:
    """Fill closed standard descriptors, or else printing would go into the next file opened."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


@contextmanager
def forgiving() -> Iterator[None]:
    """Make the standard streams ignore write errors, unless a caller has replaced them."""
    before = sys.stdout, sys.stderr
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        if (stream := getattr(sys, name)) is getattr(sys, f"__{name}__"):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
            with suppress(OSError):
                raw = io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False))
                # Nor must an ASCII locale end a run.
                encoding = getattr(stream, "encoding", None)
                setattr(sys, name, io.TextIOWrapper(raw, encoding, "backslashreplace", None, True))
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        sys.stdout, sys.stderr = before
