"""Writing a policy for programs that have no rlrun, and checking that it acts there as here."""
