"""What the engine does not remember, and the web layer shows: events, counts and usage."""
