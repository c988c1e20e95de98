"""Specs, batches, seeds, errors, shared memory and the file format: what every layer shares."""
