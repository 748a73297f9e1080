"""One module for each field of `Results`. Its `measure(rig)` depends on no other group."""
