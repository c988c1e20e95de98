"""A training run: setting it up, the loop of rounds, the loop's phases and its observers."""
