"""Opening a stored policy, with the user's code wherever its run now finds that."""

import sys
from contextlib import suppress
from pathlib import Path

from rlrun import algos
from rlrun.config import relocation
from rlrun.config.recipes import with_objects
from rlrun.data.spec import Spec
from rlrun.data.values import thaw
from rlrun.errors import InputError
from rlrun.formats import storage
from rlrun.policy.policy import Policy, StoredPolicy
from rlrun.store import code_copy
from rlrun.store.folder import RunFolder
from rlrun.system.process_state import torch_defaults
from rlrun.trees import Tree


@torch_defaults()
def read_policy(path: Path, code: Tree | None = None, agent: str | None = None) -> Policy:
    return read_stored(path, code).of(agent)


def read_stored(path: Path, code: Tree | None = None) -> StoredPolicy:
    """Read a policy's file. `code` has the Python objects that were given for its settings."""
    weights, header = storage.read(path, "policy")
    settings = header["config"]
    if relocation.places_in(settings):
        with suppress(InputError):  # The file need not lie in a run.
            folder = RunFolder.find(path.resolve().parent)[0]
            settings = relocation.placed_like(settings, code_copy.usable_settings(folder))
            if notice := code_copy.edits(folder, settings):
                print(notice, file=sys.stderr)
    config = algos.to_config(with_objects(settings, code or {}))
    examples = thaw(header.get("examples")) or {}
    return StoredPolicy(config, Spec.from_tree(header["spec"]), weights, header["step"], examples)
