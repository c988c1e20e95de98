"""Settings: their schema, composing them with Hydra, checking and comparing them."""
