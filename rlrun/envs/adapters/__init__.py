"""One adapter for each family of simulators that needs more than gymnasium gives."""
