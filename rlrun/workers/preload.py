"""What the fork server imports, once, for every worker."""

import warnings

from rlrun.backends import descendants
from rlrun.system.imports import import_for_good

descendants.adopt_orphans()
warnings.filterwarnings("ignore", "forkserver: waitpid returned unexpected pid")

for _name in ("backends.serving", "workers.actor", "workers.learner", "workers.evaluator"):
    import_for_good(f"rlrun.{_name}")
