"""The command line: flags and rendering. Its contract is docs/reference/commands.md.

A command imports what it works with inside its function, so `--help` loads no Kubernetes client.
"""
