"""Measures the library and the controller on a real control plane: `python -m benchmarks`.

`groups` take the measurements, each contender in a process of its own (`contenders`). `results`
is what they store, and `publish` turns that, and nothing else, into the page and its chart.
"""
