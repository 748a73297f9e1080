"""The requests of maintenance: about Nodes, other people's Pods, and the lock."""
