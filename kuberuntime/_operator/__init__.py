"""From an author's one function to an operator on a cluster."""
