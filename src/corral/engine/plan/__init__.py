"""The planner: where a request can go, and what must happen first."""
