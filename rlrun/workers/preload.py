"""What the fork server imports, once, for every worker."""

from rlrun.core.imports import import_for_good

for _name in ("backends.processes", "workers.actor", "workers.learner", "workers.evaluator"):
    import_for_good(f"rlrun.{_name}")
