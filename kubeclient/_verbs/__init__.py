"""What can be done with a kind: get, list, watch, write and wait. Start with `verbs.py`."""
