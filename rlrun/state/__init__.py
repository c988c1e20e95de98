"""The state of an algorithm, wherever a user's code keeps it: finding, saving and restoring it.

contents (one object) → snapshot (all that a module leads to) → encoding → module_state
"""
