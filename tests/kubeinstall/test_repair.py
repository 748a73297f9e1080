"""A set against its own webhooks, policies and APIServices."""

import base64
import json
import threading
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from kubeclient import ApiError, Cancelled, NotFound
from kubeinstall import Hooks, ObjectError, WaitTimeout
from kuberuntime._operator.key_pairs import KeyPair
from tests.support.installing import (
    CRD,
    actions,
    config_map,
    crd,
    find,
    in_background,
    manifest,
    workload,
)
from tests.support.waiting import eventually

ADMISSION = "admissionregistration.k8s.io/v1"
VALIDATING, MUTATING = "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration"
POLICY, BINDING = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
API_SERVICE = ("apiregistration.k8s.io/v1", "APIService")


class Server(BaseHTTPRequestHandler):
    """Stands for the Pods of the Deployment `backend`. It works once `app:2` is ready."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.server.works():
            return self.send_error(500)
        request = review.pop("request")
        response = {"uid": request["uid"]}
        if "desiredAPIVersion" in request:
            version = {"apiVersion": request["desiredAPIVersion"]}
            response["convertedObjects"] = [
                {"metadata": {}} | each | version for each in request["objects"]
            ]
            response["result"] = {"status": "Success"}
        else:
            response["allowed"] = (request["object"] or {}).get("data") != {"size": "bad"}
            if request["name"] == "spoilt":
                patch = [{"op": "add", "path": "/data", "value": {"nor this": "1"}}]
                response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
                response["patchType"] = "JSONPatch"
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        return self.wfile.write(json.dumps(review | {"response": response}).encode())

    def log_message(self, *_):
        pass


class Own:
    """Makes extensions that concern only the test's namespace, and that are named after it."""

    def __init__(self, client, namespace, port, ca):
        self.client, self.name = client, namespace
        self.here = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
        service = {"namespace": namespace, "name": "backend", "port": port}
        self.client_config = {"service": service, "caBundle": base64.b64encode(ca).decode()}

    def backend(self, on, image):
        spec = {"type": "ExternalName", "externalName": "localhost", "selector": {"run": "backend"}}
        return [
            manifest("v1", "Service", "backend", spec=spec),
            workload("Deployment", "backend", on, image),
        ]

    def rules(self, resources):
        rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": list(resources)}
        return [rule | {"operations": ["CREATE", "UPDATE", "DELETE"]}]

    def webhook(self, kind=VALIDATING, resources=("configmaps",), suffix="", **fields):
        hook = {
            "name": f"check{suffix}.example.com",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "clientConfig": self.client_config,
            "namespaceSelector": self.here,
            "rules": self.rules(resources),
        }
        return manifest(ADMISSION, kind, self.name + suffix, webhooks=[hook | fields])

    def policy(self, expression, suffix="", parameters=None):
        spec = {
            "matchConstraints": {"resourceRules": self.rules(["configmaps"])},
            "validations": [{"expression": expression}],
        }
        name = self.name + suffix
        bound = {"policyName": name, "validationActions": ["Deny"]}
        bound["matchResources"] = {"namespaceSelector": self.here}
        if parameters:
            spec["paramKind"] = {"apiVersion": "v1", "kind": "ConfigMap"}
            bound["paramRef"] = {"name": parameters, "parameterNotFoundAction": "Deny"}
        return [
            manifest(ADMISSION, POLICY, name, spec=spec),
            manifest(ADMISSION, BINDING, name, spec=bound),
        ]

    def live(self, kind=VALIDATING):
        return find(self.client, ADMISSION, kind, self.name)

    def failure_policy(self):
        return ", ".join(sorted(hook["failurePolicy"] for hook in self.live()["webhooks"]))

    def refusal(self, namespace=None):
        """What the server says to a ConfigMap that no healthy extension here allows."""
        try:
            bad = config_map("probe", size="bad")
            self.client.resource("v1", "ConfigMap").create(
                bad, namespace or self.name, dry_run=True
            )
        except ApiError as error:
            return error.message
        return ""


@pytest.fixture
def own(kube_client, kube_namespace):
    def works():
        pods = kube_client.resource("v1", "Pod").list(kube_namespace)
        running = (pod for pod in pods if pod["status"]["phase"] == "Running")
        return any(pod["spec"]["containers"][0]["image"] == "app:2" for pod in running)

    keys = KeyPair.issue(f"backend.{kube_namespace}.svc", datetime.now(UTC))
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.works = works
        server.socket = keys.context().wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield Own(kube_client, kube_namespace, server.server_port, keys.ca)
        server.shutdown()
    for kind in (VALIDATING, MUTATING, BINDING, POLICY):
        for name in (kube_namespace, f"{kube_namespace}-next"):
            with suppress(NotFound):
                kube_client.resource(ADMISSION, kind).delete(name)


@pytest.fixture
def install(bundle, own):
    """Applies a set, and returns once its extension is in force."""

    def apply(given, **options):
        bundle.apply(given, **options)
        eventually(own.refusal)

    return apply


def settings(size):
    return config_map("settings", size=size)


def test_a_set_whose_webhook_is_down_stays_as_it_is_until_the_webhook_is_corrected(
    bundle, own, install, live
):
    given = [settings("1"), own.webhook()]
    install(given)
    version = own.live().resource_version
    assert {each.action for each in bundle.apply(given)} == {"unchanged"}
    with pytest.raises(ObjectError, match=r"settings: .*failed calling webhook"):
        bundle.apply([settings("2"), own.webhook()])
    corrected = [settings("2"), config_map("new"), own.webhook(failurePolicy="Ignore")]
    preview = bundle.diff(corrected)
    assert (own.live().resource_version, live("settings")["data"]) == (version, {"size": "1"})

    assert actions(bundle.apply(corrected)) == actions(preview)
    assert live("settings")["data"] == {"size": "2"}


def test_no_change_passes_for_none_while_the_webhook_is_down(bundle, own, install):
    def web(container, **spec):
        body = workload("Deployment", "web", replicas=0)
        body["spec"]["template"]["spec"] |= spec
        body["spec"]["template"]["spec"]["containers"][0] |= container
        return body

    main, on = {"args": ["a", "b"], "ports": [{"containerPort": 80}]}, {"a": "1", "b": "2"}
    webhook = own.webhook(resources=["configmaps", "deployments"])
    install([web(main, nodeSelector=on), webhook], wait=False)
    assert actions(bundle.diff([web(main, nodeSelector=on), webhook]))["web"] == "unchanged"
    for changed in (
        web(main | {"args": ["a"]}, nodeSelector=on),
        web(main | {"ports": []}, nodeSelector=on),
        web({"ports": main["ports"]}, nodeSelector=on),
        web(main, nodeSelector={"a": "1"}),
    ):
        with pytest.raises(ObjectError, match="failed calling webhook"):
            bundle.diff([changed, webhook])


def test_broken_webhooks_can_leave_the_set(new_bundle, own, install):
    install([settings("1"), config_map("old"), own.webhook(), own.webhook(MUTATING)])
    announced = []
    hooks = Hooks(before_create=announced.append, before_delete=announced.append)

    outcomes = new_bundle(hooks=hooks).apply([settings("2"), config_map("new")])

    assert sorted(each.action for each in outcomes) == ["created", *["deleted"] * 3, "updated"]
    assert (own.live(), own.live(MUTATING), len(announced)) == (None, None, 4)


def test_a_set_whose_webhook_and_policy_refuse_everything_can_be_purged(bundle, own, install):
    install([settings("1"), own.webhook(), own.webhook(MUTATING), *own.policy("false")])
    assert [each.action for each in bundle.purge()] == ["deleted"] * 5
    assert bundle.status() == []


@pytest.mark.parametrize("covered", ["configmaps", "deployments", "pods"])
def test_a_corrected_backend_comes_first_and_then_judges_the_rest(
    bundle, own, install, live, on, covered, monkeypatch
):
    monkeypatch.setattr("kubeinstall._repair._DENIAL_SECONDS", 0)
    webhook = own.webhook(resources={"configmaps", covered})
    install([settings("1"), *own.backend(on, "app:1"), webhook], wait=False)
    fixed = [*own.backend(on, "app:2"), webhook]
    before = own.live().generation

    with pytest.raises(ObjectError, match=r"settings: .*denied the request"):
        bundle.apply([settings("bad"), *fixed], timeout=120)

    assert (live("settings")["data"], own.failure_policy()) == ({"size": "1"}, "Fail")
    assert (own.live().generation == before) == (covered == "configmaps")
    assert actions(bundle.apply([settings("2"), *fixed]))["settings"] == "updated"


def test_a_backend_can_join_although_its_webhook_covers_the_inventory(bundle, own, install, on):
    install([settings("1"), own.webhook()])
    bundle.apply([settings("2"), *own.backend(on, "app:2"), own.webhook()], timeout=120)
    assert "denied the request" in own.refusal()
    assert (len(bundle.status()), own.failure_policy()) == (4, "Fail")


@pytest.mark.parametrize("killed", [False, True])
def test_an_interrupted_repair_lets_nothing_else_through(
    new_bundle, own, install, live, killed, monkeypatch, kube_sandbox
):
    other = kube_sandbox.create_namespace(f"{own.name}-other")
    both = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [own.name, other]}
    own.here = {"matchExpressions": [both]}
    nowhere, webhook = {"no": "node"}, own.webhook(resources=["configmaps", "deployments"])
    install([settings("1"), *own.backend(nowhere, "app:1"), webhook], wait=False)
    given = [settings("2"), *own.backend(nowhere, "app:2"), webhook]

    if killed:
        monkeypatch.setattr("kubeinstall._repair.Repairer.__exit__", lambda *_: None)

    with in_background(lambda cancel: new_bundle(cancel=cancel).apply(given)) as future:
        eventually(lambda: live("backend", "Deployment", "apps/v1").generation == 2)
        assert own.failure_policy() == "Fail, Ignore"
        assert not own.refusal()
        assert "failed calling webhook" in own.refusal(other)

    assert isinstance(future.exception(), Cancelled)
    if killed:
        with pytest.raises(WaitTimeout):
            new_bundle().apply(given, timeout=0)
    assert own.live().annotations == {}
    assert "matchConditions" not in own.live()["webhooks"][0]
    assert (own.failure_policy(), live("settings")["data"]) == ("Fail", {"size": "1"})


def test_a_mutation_that_makes_objects_invalid_can_leave_the_set(bundle, own, install, live, on):
    backend = own.backend(on, "app:2")
    install([*backend, own.webhook(MUTATING)])
    with pytest.raises(ObjectError, match="not a key"):
        bundle.apply([*backend, config_map("typo", **{"not a key": "1"})])
    assert own.live(MUTATING)
    bundle.apply([*backend, config_map("spoilt")])
    assert live("spoilt")


def test_a_webhook_outside_the_set_is_left_alone(bundle, own, kube_client):
    bundle.apply([settings("1")])
    theirs = kube_client.resource(ADMISSION, VALIDATING).create(own.webhook())
    eventually(own.refusal)
    with pytest.raises(ObjectError, match="failed calling webhook"):
        bundle.apply([settings("2"), own.webhook(failurePolicy="Ignore")], on_exists="ignore")
    assert own.live() == theirs


SOUND = "object == null || object.?data.?size.orValue('') != 'bad'"


def test_a_policy_that_refuses_everything_can_be_corrected(bundle, own, install):
    install([settings("1"), *own.policy("false")])
    outcomes = bundle.apply([settings("2"), config_map("new"), *own.policy(SOUND)])
    assert [each.action for each in outcomes if each.ref.kind == POLICY] == ["updated"]
    assert actions(outcomes).items() >= {"settings": "updated", "new": "created"}.items()


def test_a_policy_gets_its_missing_parameters(bundle, own, install):
    policy = own.policy(SOUND, parameters="limits")
    install([settings("1"), *policy])
    bundle.apply([settings("2"), config_map("limits"), *policy])
    assert own.live(POLICY)["spec"]["failurePolicy"] == "Fail"
    assert "failed expression" in own.refusal()


def test_a_sound_policy_holds_even_while_it_is_renamed(bundle, own, install, live):
    install([settings("1"), *own.policy(SOUND)])
    for suffix in ("", "-next"):
        with pytest.raises(ObjectError, match=f"{own.name}{suffix}' denied request"):
            bundle.apply([settings("bad"), *own.policy(SOUND, suffix)])
    assert live("settings")["data"] == {"size": "1"}


@pytest.fixture
def unconvertible(bundle, own, group, kube_client):
    """Gives a set's Widget, which is stored as v1, a v2 whose conversion webhook is down."""

    def upgrade(storage, in_set=True):
        widget = manifest(f"{group}/v1", "Widget", "w")
        bundle.apply([crd(group), widget] if in_set else [crd(group)])
        if not in_set:
            kube_client.resource(f"{group}/v1", "Widget").create(widget, own.name)
        upgraded = crd(group)
        (first,) = upgraded["spec"]["versions"]
        versions = [first | {"name": name, "storage": name == storage} for name in ("v1", "v2")]
        webhook = {"conversionReviewVersions": ["v1"], "clientConfig": own.client_config}
        conversion = {"strategy": "Webhook", "webhook": webhook}
        upgraded["spec"] |= {"versions": versions, "conversion": conversion}
        crds.patch(f"widgets.{group}", {"spec": upgraded["spec"]})
        eventually(fails)
        return upgraded

    def fails():
        try:
            kube_client.request("GET", f"/apis/{group}/v2/namespaces/{own.name}/widgets/w")
        except ApiError as error:
            return "conversion webhook" in error.message
        return False

    crds = kube_client.resource(*CRD)
    yield upgrade
    with suppress(NotFound):
        patch = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
        crds.patch(f"widgets.{group}", patch)


def test_a_conversion_webhook_gets_its_backend_first(bundle, own, unconvertible, group, on):
    widget = manifest(f"{group}/v2", "Widget", "w", spec={"size": 2})
    given = [unconvertible(storage="v2"), widget, *own.backend(on, "app:2")]
    assert actions(bundle.diff(given))["w"] == "updated"
    assert actions(bundle.apply(given, timeout=120))["w"] == "updated"


def test_objects_in_the_storage_version_are_purged_without_conversion(bundle, unconvertible):
    unconvertible(storage="v1")
    assert actions(bundle.purge(timeout=60))["w"] == "deleted"


def test_objects_that_need_conversion_are_purged_only_with_their_crd(bundle, unconvertible):
    unconvertible(storage="v2")
    with pytest.raises(ObjectError, match=r"conversion webhook fails.*--allow-destructive"):
        bundle.purge(timeout=60)
    outcomes = bundle.purge(allow_destructive=True, timeout=60)
    assert [each.action for each in outcomes] == ["deleted", "deleted"]


def test_a_crd_is_purged_although_objects_outside_the_set_need_conversion(bundle, unconvertible):
    unconvertible(storage="v2", in_set=False)
    assert [each.action for each in bundle.purge(allow_destructive=True, timeout=60)] == ["deleted"]


@pytest.mark.parametrize("correction", ["change", "purge"])
def test_an_api_service_that_is_down_can_be_changed_or_purged(
    bundle, kube_client, kube_namespace, group, correction
):
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    local = manifest(*API_SERVICE, f"v1.{group}", spec=spec)
    down = local | {"spec": spec | {"service": {"namespace": kube_namespace, "name": "absent"}}}
    widget = manifest(f"{group}/v1", "Widget", "w")
    kube_client.resource(*CRD).create(crd(group))
    eventually(lambda: find(kube_client, *API_SERVICE, f"v1.{group}"))
    ours = {"metadata": {"labels": {"kube-aggregator.kubernetes.io/automanaged": None}}}
    kube_client.resource(*API_SERVICE).patch(f"v1.{group}", ours)
    try:
        bundle.apply([local, widget], on_exists="update")
        manager = find(kube_client, *API_SERVICE, f"v1.{group}").labels["kubeinstall/set"]
        kube_client.resource(*API_SERVICE).apply(down, field_manager=f"kubeinstall-{manager}")
        eventually(
            lambda: (
                "ServiceNotFound" in str(find(kube_client, *API_SERVICE, f"v1.{group}")["status"])
            )
        )
        if correction == "change":
            outcomes = bundle.apply([local, widget | {"spec": {"size": 2}}], timeout=60)
            assert {each.action for each in outcomes} == {"updated"}
        else:
            assert bundle.purge(timeout=60)[0].action == "deleted"
            assert bundle.status() == []
    finally:
        with suppress(NotFound):
            kube_client.resource(*API_SERVICE).delete(f"v1.{group}")
