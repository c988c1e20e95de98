"""rlrun's one file format: safetensors with a versioned, checksummed JSON header."""

import fcntl
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rlrun.data.spec import Arrays
from rlrun.errors import DamagedFileError, InputError
from rlrun.formats import foreign_files, migrations

Header = dict[str, Any]

# safetensors refuses a header of 100 MB, so a long one is stored as an array of this name.
_HEADER, _LONGEST_HEADER = "(header)", 1_000_000


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path, then sync it and rename it to `path`, so that no reader sees half."""
    scratch = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
        sync(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if hasattr(fcntl, "F_FULLFSYNC"):  # On macOS, the data may still be in the drive's cache.
            with suppress(OSError):  # Not every file system has it.
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    finally:
        os.close(descriptor)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def encode(kind: str, arrays: Arrays, header: Header) -> bytes:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    envelope = {"kind": kind, "version": migrations.FORMAT_VERSION, "header": header}
    envelope["checksum"] = _checksum(arrays, header)
    if len(text := json.dumps(header)) > _LONGEST_HEADER:
        arrays[_HEADER], envelope["header"] = np.frombuffer(text.encode(), "uint8"), None
    # One key, because safetensors orders several at random and equal files should be equal bytes.
    return safetensors.numpy.save(arrays, {"rlrun": json.dumps(envelope)})


def write(path: Path, kind: str, arrays: Arrays, header: Header) -> None:
    write_bytes(path, encode(kind, arrays, header))


def read(path: Path, kind: str, settings: Header | None = None) -> tuple[Arrays, Header]:
    """Read a file's arrays and header, migrated to today's version.

    A checkpoint needs `settings`.
    """
    try:
        return decode(path.read_bytes(), path, kind, settings)
    except OSError as error:
        raise DamagedFileError(f"Cannot read {path}: {error.strerror}.") from None


def decode(
    content: bytes, path: Path, kind: str, settings: Header | None = None
) -> tuple[Arrays, Header]:
    try:
        arrays = safetensors.numpy.load(content)
        length = int.from_bytes(content[:8], "little")
        metadata = json.loads(content[8 : 8 + length]).get("__metadata__") or {}
        if "rlrun" not in metadata:
            raise DamagedFileError(f"{path} was not written by rlrun.")
        envelope = json.loads(metadata["rlrun"])
        pending = migrations.since(envelope["version"], path)
        if envelope["kind"] != kind:
            raise DamagedFileError(f"{path} holds a {envelope['kind']}, not a {kind}.")
        if _HEADER in arrays:
            envelope["header"] = json.loads(arrays.pop(_HEADER).tobytes())
        if envelope["checksum"] != _checksum(arrays, envelope["header"]):
            raise DamagedFileError(f"{path} is damaged: its checksum does not match.")
    except (safetensors.SafetensorError, json.JSONDecodeError, UnicodeError, KeyError) as error:
        if foreign := foreign_files.describe(path, content, kind):
            raise InputError(foreign) from None
        raise DamagedFileError(f"{path} is damaged, or is no rlrun file ({error}).") from None
    header = envelope["header"]
    for migration in pending:
        if kind in ("policy", "checkpoint", "normalizer"):
            arrays = migration.weights(arrays)
        if kind == "policy":
            header["config"] = migration.settings(header["config"])
        if kind == "checkpoint":
            header = migration.header(header)
        if kind == "checkpoint" and settings:
            arrays = migration.state(arrays, settings)
            if made_with := header.get("made_with"):
                made_with["settings"] = migration.settings(made_with["settings"])
    return arrays, header


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {k.removeprefix(start): array for k, array in arrays.items() if k.startswith(start)}


def _checksum(arrays: Arrays, header: Header) -> int:
    layout = [(name, array.dtype.name, array.shape) for name, array in sorted(arrays.items())]
    checksum = zlib.crc32(json.dumps([header, layout]).encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).view("uint8").data, checksum)
    return checksum
