"""The scheduler on a simulated cluster that is always busy, for `corral demo`."""
