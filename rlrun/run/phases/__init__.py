"""The phases that the training loop calls between rounds. Each one owns its state."""
