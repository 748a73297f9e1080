"""Exec and port forwarding, which reach into a Pod over a WebSocket."""
