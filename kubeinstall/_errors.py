"""The package's errors. `str()` of each gives one line for a person."""


class InstallError(Exception):
    """The base of every error of this package."""


class ManifestError(InstallError):
    """The input cannot be used. `line` is 0 when the fault is not on one line."""

    def __init__(self, problem: str, source: str = "", line: int = 0) -> None:
        place = f"{source}:{line}" if line else source
        super().__init__(f"{place}: {problem}" if place else problem)
        self.source = source
        self.line = line
