"""What importing `kubetypes` costs."""

from collections.abc import Iterator
from statistics import median

from benchmarks.processes import Contender
from benchmarks.rig import Rig
from benchmarks.section import Section
from benchmarks.targets import Target, at_most

_METHOD = """\
A new process that has imported `kubeclient` imports `kubetypes.core.v1` and `kubetypes.apps.v1`,
with bytecode cached."""


class Types(Section):
    seconds: list[float]
    megabytes: list[float]

    def title(self) -> str:
        return "Importing `kubetypes`"

    def paragraphs(self) -> Iterator[str]:
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        yield at_most("Added time", 60, median(self.seconds) * 1000, " ms")
        yield at_most("Added memory", 8, median(self.megabytes), " MB")


def measure(rig: Rig) -> Types:
    samples = []
    for _ in range(rig.repeats + 1):
        with Contender(rig, "importer", "importer:Importer") as importer:
            samples.append(importer.call("measure"))
    # The first may have had to write the bytecode.
    seconds, megabytes = zip(*samples[1:], strict=True)
    return Types(rig.setting("msgspec", cluster=False), list(seconds), list(megabytes))
