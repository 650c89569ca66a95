"""Taking events and timers in, and running the line."""
