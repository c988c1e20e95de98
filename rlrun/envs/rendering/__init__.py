"""Getting frames from a simulator."""
