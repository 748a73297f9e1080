"""Names and hashes are stored in clusters, so the literals here can never change."""

import re

from hypothesis import example, given
from hypothesis import strategies as st

from api.labels import job_name, owner_label
from api.spec import Spec

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
LABEL_VALUE = re.compile(r"[a-z0-9]([-a-z0-9.]{0,61}[a-z0-9])?")

# Many dots and dashes, so that a cut often lands on one.
object_names = st.lists(st.sampled_from(["a", "0", ".a", "-a", "---0", "a" * 20]), max_size=60).map(
    lambda parts: ("a" + "".join(parts))[:253].rstrip(".-")
)


def test_job_names_are_pinned():
    assert job_name("patch", "owner-uid", "node-1", "node-uid", 1, 1) == "patch-node-1-eae470050e"
    node = "ip-10-0-12-34.eu-west-1.compute.internal"
    assert (
        job_name("rotate.the.certificates.of.kubelets", "owner-uid", node, "node-uid", 12, 3)
        == "rotate-the-certificates-ip-10-0-12-34-eu-west-be66ed28e8"
    )


def test_label_shortening_is_pinned():
    assert owner_label("a" * 63) == "a" * 63
    assert owner_label("a" * 64) == "a" * 52 + "-ffe054fe7a"
    assert owner_label("a" * 51 + "." + "b" * 20) == "a" * 51 + "-a8c1068876"


def test_revision_is_pinned_and_ignores_key_order_and_metadata():
    spec = {"template": {"spec": {"containers": [{"name": "é", "image": "x"}]}}, "backoffLimit": 2}
    assert Spec(job_template={"spec": spec}).revision == "47812970ece10c7386261a6c09c02f0f"
    reordered = {"metadata": {"labels": {"a": "b"}}, "spec": dict(reversed(spec.items()))}
    assert Spec(job_template=reordered).revision == "47812970ece10c7386261a6c09c02f0f"


@given(object_names, object_names)
@example("a" * 23 + ".b", "c" * 21 + "-.d")
def test_job_name_is_a_host_name_even_with_an_index(owner, node):
    assert DNS_LABEL.fullmatch(job_name(owner, "u", node, "v", 1, 1) + "-99999")


def test_job_names_differ_by_owner_machine_run_and_attempt():
    starts = [
        ("u", "v", 1, 11),
        ("U", "v", 1, 11),
        ("u", "V", 1, 11),
        ("u", "v", 11, 1),
        ("u", "v", 1, 1),
    ]
    names = {job_name("o" * 253, owner, "n" * 253, *rest) for owner, *rest in starts}
    assert len(names) == len(starts)


@given(object_names)
def test_owner_label_is_valid_and_tells_long_names_apart(name):
    assert LABEL_VALUE.fullmatch(owner_label(name))
    assert owner_label(name + "a") != owner_label(name + "b")
