"""The commands: their flags, and what each of them calls."""
