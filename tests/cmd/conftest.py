import json
import sys
import uuid

import pytest
import structlog

from tests.support import commands


class Commands:
    """The command line, with a context whose namespace is the fleet's."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.kubeconfig = fleet.sandbox.write_kubeconfig(namespace=fleet.namespace)
        self.selector = ",".join(f"{key}={value}" for key, value in fleet.nodes.labels.items())

    def __call__(self, *args, code=0, **options):
        result = commands.invoke(*args, **{"kubeconfig": self.kubeconfig} | options)
        assert result.returncode == code, result.stdout + result.stderr
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "-o", "json", **options).stdout)

    def error(self, *args, code=1, **options):
        """The one line that it prints."""
        result = self(*args, code=code, **options)
        assert result.stdout == ""
        [line] = result.stderr.splitlines()
        return line

    def account(self, *rules):
        """A kubeconfig with these rights alone, as flags of `kubectl create clusterrole`."""
        fleet, name = self.fleet, f"user-{uuid.uuid4().hex[:8]}"
        fleet.kubectl("create", "serviceaccount", name)
        fleet.kubectl("create", "clusterrole", name, *rules)
        subject = f"--serviceaccount={fleet.namespace}:{name}"
        fleet.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", subject)
        fleet.callback(fleet.kubectl, "delete", "clusterrole,clusterrolebinding", name)
        token = fleet.sandbox.service_account_token(fleet.namespace, name)
        return fleet.sandbox.write_kubeconfig(token=token, namespace=fleet.namespace)

    def background(self, *args, **options):
        return commands.background(*args, **{"kubeconfig": self.kubeconfig} | options)


@pytest.fixture
def dsj(request):
    # Unconfigured, a controller in this process would log into the command's standard output.
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    yield Commands(request.getfixturevalue("fleet"))
    structlog.reset_defaults()
