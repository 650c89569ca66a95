"""The shadow: its speed, and what it finds beside Corral and beside the real YuniKorn."""
