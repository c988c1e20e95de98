"""gymnasium, dm_control and users' files, behind one interface."""
