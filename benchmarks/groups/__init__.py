"""Each module is one group: its `measure(rig)`, and the `Section` which that returns.

To add a group, write such a module and give `Results` a field of the same name.
"""
