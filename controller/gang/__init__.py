"""Runs all nodes at once, as the members of a gang that succeeds or fails together."""
