"""Planning a run, its starting state, and the loop of rounds with its callbacks."""
