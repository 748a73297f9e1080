"""What importing `kubetypes` costs."""

from benchmarks.processes import Contender
from benchmarks.results import Types
from benchmarks.rig import Rig


def measure(rig: Rig) -> Types:
    samples = []
    for _ in range(rig.repeats + 1):
        with Contender(rig, "importer", "importer:Importer") as importer:
            samples.append(importer.call("measure"))
    # The first may have had to write the bytecode.
    seconds, megabytes = zip(*samples[1:], strict=True)
    return Types(rig.setting("msgspec", cluster=False), list(seconds), list(megabytes))
