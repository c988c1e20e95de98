# @package hydra
run:
  dir: ""  # run_dir, or else a new folder under outputs/.
sweep:
  dir: outputs/sweep-${now:%Y%m%d-%H%M%S-%f}
  subdir: .  # Named by the job's swept values.
