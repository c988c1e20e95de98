"""Naming a file of another program's that was given in place of one of rlrun's."""

import io
import zipfile
from pathlib import Path

_KINDS = {
    ("csv", "tsv"): "a table of text",
    ("json", "jsonl"): "a JSON file",
    ("pkl", "pickle"): "a pickle, which rlrun never opens",
    ("pt", "pth", "ckpt"): "a file of torch.save",
    ("onnx",): "an ONNX graph",
    ("npy",): "a single numpy array",
    ("npz", "h5", "hdf5"): "a file of arrays",
    ("parquet",): "a Parquet table",
    ("zip",): "a zip archive",
}
_WAYS_ON = {
    "replay": "Save its steps with numpy.savez, as observations, actions, rewards, terminals and "
    "timeouts, and load that file.",
    "policy": "rlrun reads only its own policies. To learn from another, record its episodes, "
    "clone them with replay.load=FILE offline=true algo=bc, and use that run.",
}


def describe(path: Path, content: bytes, wanted: str) -> str | None:
    """Say what the file is and how to go on, if that can be told. `wanted` is a kind of ours."""
    kind = next((text for ends, text in _KINDS.items() if path.suffix.lower()[1:] in ends), None)
    if zipfile.is_zipfile(file := io.BytesIO(content)) and b"_stable_baselines3_version" in content:
        kind = (
            "a model of Stable-Baselines3" if "data" in zipfile.ZipFile(file).namelist() else kind
        )
    return kind and f"{path} is {kind}, and not a {wanted} of rlrun's. {_WAYS_ON.get(wanted, '')}"
