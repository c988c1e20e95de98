"""Placing workers and carrying calls to them. Nothing here knows of learning."""
