"""What a sweep's fork server does once, so that its jobs need not."""

from rlrun import algos
from rlrun.store.folder import installed_packages
from rlrun.system.imports import import_for_good

for _name in ("rlrun.cli.job", "tensorboard.compat.proto.event_pb2"):
    import_for_good(_name)
installed_packages()
algos.to_config({"algo": {"name": "sac", "lr": 1.0}})  # pydantic sets itself up at its first use.
