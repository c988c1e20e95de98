"""Network parts, the optimizer and compilation."""
