"""Adds `paths` to a build. They are two folders up in a checkout, and right here in an sdist."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Sources(BuildHookInterface):
    def initialize(self, version, build_data):
        here = Path(self.root)
        tree = here if (here / "PKG-INFO").exists() else here.parents[1]
        build_data["force_include"] |= {str(tree / path): path for path in self.config["paths"]}
