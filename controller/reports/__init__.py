"""Keeps a DaemonSetJobReport of each run."""
