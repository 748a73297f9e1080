"""The requests about reports."""
