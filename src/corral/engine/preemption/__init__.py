"""Taking room back from pods that run beyond their guarantee. Start at `preemptor.py`."""
