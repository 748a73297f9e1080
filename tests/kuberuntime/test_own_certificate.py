"""The certificate that an operator keeps for itself, as the real API server meets it."""

import itertools
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
import yaml

from kubeclient import ApiError, Client, Forbidden, TypedObject, custom_resource
from kuberuntime import (
    Denied,
    Flags,
    Manager,
    ManagerError,
    WebhookServer,
    build_manager,
    operator_manifests,
)
from kubesandbox._net import LOOPBACK, Listener, relay
from kubetypes.core.v1 import Secret
from tests.support.waiting import eventually
from workqueue import FakeClock


class Operator(ExitStack):
    """Its manifests, with a Service that leads to replicas in this process, each in turn."""

    def __init__(self, sandbox, client):
        super().__init__()
        self.sandbox, self.client, self.namespace = sandbox, client, client.namespace
        self.clock, self.ports, turns = FakeClock(start=datetime.now(UTC)), [], itertools.count()
        self.group = f"{os.urandom(4).hex()}.example.com"
        self.v1, self.v2 = self._version("v1", "m"), self._version("v2", "cm")
        self.balancer = Listener(
            "balancer",
            lambda peer: relay(
                socket.socket, (LOOPBACK, self.ports[next(turns) % len(self.ports)]), peer
            ),
        )
        self.callback(self.balancer.close)
        self.manifests = self._manifests()
        self.apply()
        self.callback(self._delete)
        self.secret = "ropes-webhook-certificate"

    def _version(self, name, field):
        shape = msgspec.defstruct(name, [(field, int)], bases=(TypedObject,), kw_only=True)
        return custom_resource(f"{self.group}/{name}", plural="ropes", kind="Rope")(shape)

    def build(self, client):
        def check(rope, old):
            if rope.m < 0:
                raise Denied("too short")

        manager = Manager(client, "ropes", namespace=client.namespace)
        manager.validate(self.v1, check)
        manager.convert(
            self.v2, self.v1, lambda r: self.v1(m=r.cm // 100), lambda r: self.v2(cm=r.m * 100)
        )
        return manager

    def _manifests(self):
        printed = operator_manifests(self.build, "m:f", image="none", namespace=self.namespace)
        by_kind = {each["kind"]: each for each in printed if each["kind"] != "Deployment"}
        by_kind["Service"]["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        conversion = by_kind["CustomResourceDefinition"]["spec"]["conversion"]["webhook"]
        for webhook in (conversion, *by_kind["ValidatingWebhookConfiguration"]["webhooks"]):
            webhook["clientConfig"]["service"]["port"] = self.balancer.port
        return yaml.safe_dump_all(by_kind.values())

    def apply(self, *flags):
        self.sandbox.kubectl("apply", *flags, "-f-", input=self.manifests)

    def _delete(self):
        crds = self.client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
        crds.patch(
            f"ropes.{self.group}", {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
        )
        self.sandbox.kubectl("delete", "--wait=false", "-f-", input=self.manifests)

    def replica(self):
        """It has the printed rights, and no others."""
        token = self.sandbox.service_account_token(self.namespace, "ropes")
        kubeconfig = self.sandbox.write_kubeconfig(token=token, namespace=self.namespace)
        client = self.enter_context(Client.from_config(kubeconfig))
        flags = Flags(webhook_listen=f"{LOOPBACK}:0", clock=self.clock)
        manager = build_manager(self.build, client, flags)
        self.callback(manager.stop)
        return manager

    def start(self, *replicas):
        with ThreadPoolExecutor() as pool:
            list(pool.map(Manager.start, replicas))
        self.ports += [each.webhook_port for each in replicas]

    def served(self):
        return {ssl.get_server_certificate((LOOPBACK, port)).encode() for port in self.ports}

    def stored(self):
        return self.client.resource(Secret).get(self.secret).data

    def use(self):
        """Makes a request that needs both webhooks."""
        ropes = self.client.resource(self.v2).untyped
        with pytest.raises(Forbidden, match="too short"):
            ropes.create({"metadata": {"name": "a"}, "cm": -100}, dry_run=True)
        return True

    def works(self):
        try:
            return self.use()
        except (ApiError, pytest.fail.Exception):
            return False


def test_replicas_agree_on_one_and_renew_it_with_no_failed_request(
    kube_sandbox, client, monkeypatch
):
    # Every review gets a connection of its own, and so meets the certificate of that moment.
    monkeypatch.setattr("kuberuntime._webhook_server._Handler.protocol_version", "HTTP/1.0")
    with Operator(kube_sandbox, client) as operator:
        operator.start(operator.replica(), operator.replica())
        first = operator.stored()["tls.crt"]
        assert operator.served() == {first}
        eventually(operator.works)

        for flags in ([], ["--server-side"]):
            operator.apply(*flags)
            operator.use()

        for _ in range(2):
            old = operator.stored()["tls.crt"]
            operator.clock.advance(timedelta(days=250).total_seconds())

            def is_renewed(old=old):
                operator.use()
                served = operator.served()
                operator.clock.advance(3)
                return served == {operator.stored()["tls.crt"]} != {old}

            eventually(is_renewed)
            operator.use()
        assert first not in operator.stored().values()

        client.resource(Secret).patch(
            operator.secret, {"data": {"tls.key": "AAAA", "previous-ca.crt": None}}
        )
        eventually(
            lambda: (
                operator.clock.advance(10)
                or (operator.served() == {operator.stored()["tls.crt"]} and operator.works())
            )
        )


def test_manager_that_may_not_keep_the_secret_says_what_to_do(kube_sandbox, client):
    token = kube_sandbox.service_account_token(client.namespace, "default")
    with Client.from_config(kube_sandbox.write_kubeconfig(token=token)) as unprivileged:
        manager = Manager(unprivileged, "guard", webhooks=WebhookServer(listen=f"{LOOPBACK}:0"))
        manager.validate(Secret, print)
        with pytest.raises(
            ManagerError, match=r"Secret default/guard-webhook-certificate.*manifests"
        ):
            manager.start()
