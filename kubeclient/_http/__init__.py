"""Sending requests: connections, credentials, rate limits, retries. Start with `transport.py`."""
