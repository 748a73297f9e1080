"""The parts of `sync.py` that come before and after `decide`."""
