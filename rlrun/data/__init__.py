"""What a run's data is made of: specs, actions, batches, and the arithmetic on them."""
