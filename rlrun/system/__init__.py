"""What rlrun needs of the machine: shared memory, signals, process state and users' code."""
