"""The rules of a run as a whole: what begins and ends it, which nodes start, and its status."""
