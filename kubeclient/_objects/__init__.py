"""API objects of any kind, kept as JSON, and selectors over them. Start with `object.py`."""
