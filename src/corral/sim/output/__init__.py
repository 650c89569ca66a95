"""Results for people: as text for a terminal, and as one HTML page."""
