"""The steps that ask a command whether something is needed: `Check` and `RebootCheck`."""

from collections.abc import Callable
from typing import Any

from api.labels import PRIVATE_OUTPUT_ANNOTATION
from api.reasons import Reason
from api.spec import Check, Maintenance
from controller.cache.facts import NodeFacts
from controller.maintenance.job_step import CommandStep, failure_of, output_of
from controller.nodes.view import NodeView
from controller.store.records import NodeRecord


class CheckStep(CommandStep):
    """Goes on after exit code 0. `if_not_needed` gives the record after the other answer."""

    def __init__(
        self,
        field: Callable[[Maintenance], Check | None],
        if_not_needed: Callable[[NodeView], NodeRecord],
    ) -> None:
        super().__init__(field)
        self._check, self._if_not_needed = field, if_not_needed

    def adapt_job(self, job: dict[str, Any], node: NodeFacts, settings: Maintenance) -> None:
        """Has a command that fails leave its output in its Pod's status, to tell if it has any."""
        super().adapt_job(job, node, settings)
        pod = job["spec"]["template"]
        container = pod["spec"]["containers"][0]
        if not self._own_code(settings) and container["terminationMessagePolicy"] == "File":
            container["terminationMessagePolicy"] = "FallbackToLogsOnError"
            pod["metadata"]["annotations"][PRIVATE_OUTPUT_ANNOTATION] = "true"

    def result(self, node: NodeView) -> NodeRecord | None:
        failure, code = failure_of(node), self._own_code(node.settings)
        has_the_code = failure and (failure.reason, failure.exit_code) == (Reason.ERROR, code or 1)
        # A command that breaks mostly exits with 1 too, but it says what is wrong.
        if has_the_code and (code is not None or not output_of(node)):
            return self._if_not_needed(node)
        return super().result(node)

    def _own_code(self, settings: Maintenance) -> int | None:
        return (self._check(settings) or Check()).not_needed_exit_code
