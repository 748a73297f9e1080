"""One module for each row of `api/steps.py`, named after it. Each has a `DEFINITION`."""
