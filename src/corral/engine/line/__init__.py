"""Who is tried next, and where those who cannot run wait without costing anything."""
