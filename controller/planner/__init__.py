"""Decides what should happen. Nothing here does I/O or reads a clock."""
