# Runs as many jobs at once as the CPU allowance holds.
_target_: hydra_plugins.rlrun.SideBySide
