"""A simulated cluster at the engine's boundary, on a virtual clock."""
