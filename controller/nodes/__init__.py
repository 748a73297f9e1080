"""The state of each node: from its record and what is observed on it, to what is due there."""
