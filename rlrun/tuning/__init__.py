"""A study: a search for good settings, in which each trial is an ordinary run."""
