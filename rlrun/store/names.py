"""The names of the files in a run's folder, and in a sweep's or a study's."""

CONFIG, ORIGIN, METRICS = "config.yaml", "origin.yaml", "metrics.jsonl"
POLICY, BEST, CHECKPOINTS = "policy.safetensors", "best.safetensors", "checkpoints"
CHANGES, DEMONSTRATIONS = "changes.json", "demonstration-rows"
LOG, LOCK, GIFS = "train.log", ".lock", "gifs"
JOB_LOGS, SWEEP, STUDY = "logs", "multirun.yaml", "study.json"
