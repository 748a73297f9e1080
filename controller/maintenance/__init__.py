"""Takes nodes out of service for their Jobs, and puts them back.

`api/steps.py` is the table of steps, and `steps/` has a module for each.
"""
