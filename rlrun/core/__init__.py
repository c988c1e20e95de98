"""Settings, specs, seeds, the schedule and the other things that every layer shares."""
