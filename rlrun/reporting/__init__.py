"""What people look at: the console, curves and videos."""
