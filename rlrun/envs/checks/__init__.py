"""Trying an environment, to learn its spaces and to find its faults before a run does."""
