"""The requests that carry out a plan."""
