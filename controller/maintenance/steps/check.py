"""`Check` asks whether the node needs its maintenance. One that does not stays in service."""

from typing import Any

from api.labels import PRIVATE_OUTPUT_ANNOTATION
from api.reasons import Reason
from api.spec import Maintenance
from controller.cache.facts import NodeFacts
from controller.maintenance.job_step import CommandStep, failure_of, output_of
from controller.maintenance.step import go_on
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class CheckStep(CommandStep):
    def adapt_job(self, job: dict[str, Any], node: NodeFacts, settings: Maintenance) -> None:
        """Has a command that fails leave its output in its Pod's status, to tell if it has any."""
        super().adapt_job(job, node, settings)
        pod = job["spec"]["template"]
        container = pod["spec"]["containers"][0]
        if not _own_code(settings) and container["terminationMessagePolicy"] == "File":
            container["terminationMessagePolicy"] = "FallbackToLogsOnError"
            pod["metadata"]["annotations"][PRIVATE_OUTPUT_ANNOTATION] = "true"

    def result(self, node: NodeView) -> NodeRecord | None:
        failure, code = failure_of(node), _own_code(node.settings)
        has_the_code = failure and (failure.reason, failure.exit_code) == (Reason.ERROR, code or 1)
        # A command that breaks mostly exits with 1 too, but it says what is wrong.
        if has_the_code and (code is not None or not output_of(node)):
            return go_on(node, not_needed=True)
        return super().result(node)


def _own_code(settings: Maintenance) -> int | None:
    return settings.needed.not_needed_exit_code if settings.needed else None


DEFINITION = CheckStep(lambda settings: settings.needed)
