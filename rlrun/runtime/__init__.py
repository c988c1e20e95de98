"""The orchestrator, and the places where workers can run."""
