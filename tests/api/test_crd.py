"""The CRD, as the real API server enforces it."""

import msgspec
import pytest

from api import API_VERSION, KIND
from api.schedule import _MACROS
from api.types import read
from api.validation import validate
from kubeclient import Invalid
from tests.support.fleet import job_template
from tests.support.simulation import Simulation


@pytest.fixture(scope="module")
def api(kube_sandbox):
    with kube_sandbox.client(qps=None) as client:
        yield client.resource(API_VERSION, KIND)


def manifest(**spec):
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": "schema-check"},
        "spec": {"jobTemplate": job_template(), **spec},
    }


def dry_run(api, **spec):
    return api.create(manifest(**spec), "default", dry_run=True, field_validation="Strict")


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"maintenance": {}}, "maxParallel"),
        ({"maintenance": {"reboot": {"byJob": True}}, "maxParallel": 1}, "maintenance.verify"),
        ({"maintenance": {"reboot": {}}, "maxParallel": 1}, "maintenance.reboot.command"),
        (
            {"maintenance": {"verify": {"command": []}}, "maxParallel": 1},
            "maintenance.verify.command",
        ),
        ({"stages": [{"name": "a"}, {"name": "a"}]}, "stages[1]"),
        ({"windows": [{"start": "1:00", "end": "2"}]}, "windows[0].end"),
        (
            {"windows": [{"days": ["So"], "start": "1:00", "end": "2:00"}]},
            "windows[0].days[0]",
        ),
        *(({"maxParallel": bad}, "maxParallel") for bad in (0, "0%", "101%", "5", "1.5%", "ten")),
        *(({"maxFailed": bad}, "maxFailed") for bad in (-1, "101%", "%")),
        *(({"schedule": bad}, "schedule") for bad in ("daily", "* * * *", "@every 5m", "@often")),
        ({"schedule": "TZ=UTC 0 0 * * *"}, "schedule"),
        ({"schedule": "@daily", "ttlSecondsAfterFinished": 0}, "ttlSecondsAfterFinished"),
        ({"activeDeadlineSeconds": -1}, "activeDeadlineSeconds"),
        ({"stuckTimeoutSeconds": 2**31}, "stuckTimeoutSeconds"),
        ({"gang": {}, "maxParallel": 1}, "maxParallel"),
        ({"gang": {}, "startIntervalSeconds": 1}, "startIntervalSeconds"),
        ({"gang": {}, "stages": [{"name": "a"}]}, "stages"),
        ({"gang": {}, "topologyKey": "zone"}, "topologyKey"),
        ({"gang": {}, "maintenance": {}, "maxParallel": 1}, "maintenance"),
        ({"gang": {"podGroup": {}}}, "gang.podGroup.scheduler"),
        (
            {"gang": {"podGroup": {"scheduler": "Coscheduling", "queue": "a"}}},
            "gang.podGroup.queue",
        ),
        ({"historyLimit": -1}, "historyLimit"),
        ({"newNodes": "run"}, "newNodes"),
        ({"rerun": {"failedOnly": True}}, "rerun.id"),
        ({"jobTemplate": {}}, "jobTemplate.spec"),
    ],
)
def test_bad_value_is_refused_with_the_fields_name(api, spec, field):
    with pytest.raises(Invalid) as refusal:
        dry_run(api, **spec)
    assert f"spec.{field}" in [cause.field for cause in refusal.value.causes]


@pytest.mark.parametrize(
    "spec",
    [
        {"maxParallel": 1, "maxFailed": 0},
        {"gang": {"podGroup": {"scheduler": "Volcano", "queue": "a"}}, "startIntervalSeconds": 0},
        {"maxParallel": "1%", "maxFailed": "0%"},
        {"maxParallel": "100%", "maxFailed": "100%"},
        {"schedule": " */15  1-5 ? JAN mon-fri ", "timeZone": "Asia/Tokyo"},
        {"schedule": "", "ttlSecondsAfterFinished": 0},
        {"metadata": {"name": "from-the-go-controller"}},
        *({"schedule": macro} for macro in _MACROS),
    ],
)
def test_good_value_is_stored_as_written_and_the_controller_agrees(api, spec):
    obj = dry_run(api, **spec)
    assert obj["spec"] == manifest(**spec)["spec"]
    assert validate(read(obj).spec) == ""


def test_status_reads_back_as_planned_so_an_idle_pass_writes_nothing(api, kube_namespace):
    name = api.create(manifest(), kube_namespace).name
    assert api.get(name, kube_namespace)["status"] == {"observedGeneration": -1}
    sim = Simulation(schedule="@hourly").advance(3600.25).finish("a", exit_code=1).complete()
    statuses = [sim.status, sim.edit(schedule="", runId="next").settle().status]
    for status in statuses:
        stored = api.patch_status(name, msgspec.to_builtins(status), kube_namespace)
        assert read(stored).status == status
    api.delete(name, kube_namespace)
