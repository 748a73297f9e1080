"""Fixtures that give a test the sandbox."""
