"""Draining a node, so that what runs on it stays up. Start with `drainer.py`."""
