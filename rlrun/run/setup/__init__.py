"""Checking a run's settings and building its first state, before any worker starts."""
