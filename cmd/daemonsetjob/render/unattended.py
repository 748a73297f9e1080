"""The warning that no controller is at work."""

from collections.abc import Mapping

from daemonsetjob.render.output import note

_NAMED = 5


def warn_unattended(absences: Mapping[str, str], consequence: str = "") -> None:
    """Prints a line for each piece of evidence, which `absences` has by the objects' keys."""
    for evidence in dict.fromkeys(filter(None, absences.values())):
        keys = [key for key, each in absences.items() if each == evidence]
        more = f" and {len(keys) - _NAMED} more" if len(keys) > _NAMED else ""
        text = f"no controller is at work on {', '.join(keys[:_NAMED])}{more}: {evidence}"
        note(f"warning: {text}; {consequence}" if consequence else f"warning: {text}", "yellow")
