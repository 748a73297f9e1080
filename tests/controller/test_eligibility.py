"""Eligibility, as the DaemonSet controller decides it."""

import pytest

from controller.cache.facts import NodeFacts, Taint
from controller.nodes.eligibility import ELIGIBLE, placement
from tests.support.simulation import make_owner, template

LABELS = {"zone": "a", "cores": "8", "kubernetes.io/hostname": "another-name"}


def fit(taints=(), selector=None, **pod):
    spec = make_owner(jobTemplate=template(**pod), nodeSelector=selector).spec
    node = NodeFacts("node", "uid", "id", labels=LABELS, taints=tuple(taints))
    return placement(spec)(node)


def label(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def name(operator, value):
    return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [value]}]}


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({}, True),
        ({"matchLabels": {"zone": "a"}}, True),
        ({"matchLabels": {"zone": "b"}}, False),
        (label("zone", "NotIn", "a"), False),
        ({"matchLabels": {"zone": "a"}, **label("gpu", "Exists")}, False),
    ],
)
def test_node_selector_includes_expressions(selector, selected):
    assert fit(selector=selector).selected is selected


@pytest.mark.parametrize(
    ("pod", "reason"),
    [
        ({"nodeName": "node", "nodeSelector": {"zone": "a"}}, ""),
        ({"nodeName": "another-name"}, "NodeName"),
        ({"nodeSelector": {"zone": "a", "gpu": ""}}, "NodeSelector"),
    ],
)
def test_template_can_skip_a_selected_node(pod, reason):
    result = fit(**pod)
    assert (result.selected, result.reason, result.keeps) == (True, reason, not reason)


@pytest.mark.parametrize(
    ("terms", "eligible"),
    [
        ([label("zone", "In", "b"), label("zone", "In", "a")], True),
        ([{**label("zone", "In", "a"), **name("NotIn", "node")}], False),
        ([name("In", "node")], True),
        ([name("In", "another-name")], False),
        ([label("cores", "Gt", "4")], True),
        ([label("cores", "Lt", "8")], False),
        ([label("gpu", "NotIn", "yes")], True),
        ([], False),
        ([{}], False),
        ([label("cores", "Gt", "many")], False),
        ([label("cores", "Gt", "many"), label("zone", "Exists")], True),
    ],
)
def test_node_must_match_all_of_one_required_term(terms, eligible):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    result = fit(affinity={"nodeAffinity": required})
    assert result.reason == ("" if eligible else "NodeAffinity")


def test_preferred_affinity_excludes_no_node():
    wish = [{"weight": 1, "preference": label("zone", "In", "b")}]
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": wish}
    assert fit(affinity={"nodeAffinity": preferred}) is ELIGIBLE


@pytest.mark.parametrize(
    ("toleration", "eligible"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "gpu", "operator": "Exists"}, True),
        ({"key": "gpu", "value": "yes"}, True),
        ({"key": "gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}, True),
        ({"key": "gpu"}, False),
        ({"key": "gpu", "operator": "Gt", "value": "yes"}, False),
        ({"key": "other", "operator": "Exists"}, False),
        ({"operator": "Exists", "effect": "NoExecute"}, False),
    ],
)
def test_taint_needs_a_matching_toleration(toleration, eligible):
    result = fit([Taint("gpu", "yes", "NoSchedule")], tolerations=[toleration])
    assert (result is ELIGIBLE) is eligible


@pytest.mark.parametrize(
    ("key", "effect", "eligible"),
    [
        ("unschedulable", "NoSchedule", True),
        ("disk-pressure", "NoSchedule", True),
        ("memory-pressure", "NoSchedule", True),
        ("pid-pressure", "NoSchedule", True),
        ("not-ready", "NoExecute", True),
        ("unreachable", "NoExecute", True),
        ("anything", "PreferNoSchedule", True),
        ("not-ready", "NoSchedule", False),
        ("unreachable", "NoSchedule", False),
        ("network-unavailable", "NoSchedule", False),
    ],
)
def test_a_daemonsets_own_tolerations_are_added(key, effect, eligible):
    assert (fit([Taint(f"node.kubernetes.io/{key}", "", effect)]) is ELIGIBLE) is eligible


@pytest.mark.parametrize(
    ("taint", "operator", "value", "eligible"),
    [
        ("950", "Gt", "900", True),
        ("900", "Gt", "900", False),
        ("1000", "Gt", "900", True),
        ("850", "Lt", "900", True),
        ("900", "Lt", "900", False),
        ("0", "Gt", "-1", True),
        ("0950", "Gt", "900", False),
        ("950", "Gt", "+900", False),
        ("9.5", "Lt", "900", False),
        ("", "Lt", "900", False),
        (str(2**63), "Gt", "900", False),
    ],
)
def test_gt_and_lt_compare_the_taints_number_with_the_tolerations(taint, operator, value, eligible):
    toleration = {"key": "sla", "operator": operator, "value": value}
    result = fit([Taint("sla", taint, "NoSchedule")], tolerations=[toleration])
    assert (result is ELIGIBLE) is eligible


def test_host_network_tolerates_a_missing_network():
    taint = Taint("node.kubernetes.io/network-unavailable", "", "NoSchedule")
    assert fit([taint], hostNetwork=True) is ELIGIBLE


def test_only_no_execute_takes_a_job_away():
    taints = [Taint("first", "", "NoSchedule"), Taint("second", "", "NoExecute")]
    assert (fit(taints[:1]).keeps, fit(taints).keeps) == (True, False)


def test_broken_selector_neither_starts_nor_removes_anything():
    result = fit(selector=label("zone", "In"))
    assert (result.reason, result.keeps) == ("InvalidSpec", True)
