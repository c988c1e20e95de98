"""The run folder, and the checkpoints and metrics in it."""
