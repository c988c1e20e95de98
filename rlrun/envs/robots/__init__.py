"""The base of a batched task on a MuJoCo model of the user's."""
