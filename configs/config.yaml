# Later entries win. Your own files follow `algo`, and overrides come last.
defaults:
  # Every key with its default, from rlrun/config/schema.py and the algorithm's Config.
  - /rlrun_schema
  # The files in algo/defaults/ and presets/ that fit the algorithm and the environment.
  - /rlrun_presets
  # With none chosen, Box actions get sac and others ppo.
  - /algo: null
  - /hydra/no_subdir
  - _self_
  - override /hydra/output: rlrun
  - override /hydra/launcher: side_by_side
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none
