"""Services on real nodes, and the traffic that tells whether they stay up."""

from kubesandbox import Traffic
from tests.support.real_pods import script
from tests.support.waiting import eventually


def test_cluster_ip_is_served_across_nodes_and_traffic_counts_an_outage(fleet, pods):
    first, second = fleet.nodes.add(2)
    server = script("echo ok >/tmp/index.html; httpd -h /tmp; trap exit TERM; sleep 1d & wait")
    pods.create("server", first, containers=[server])
    pods.api.patch("server", {"metadata": {"labels": {"app": "web"}}}, fleet.namespace)
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    services = fleet.client.resource("v1", "Service")
    service = services.create({"metadata": {"name": "web"}, "spec": spec}, fleet.namespace)
    ask = f"until timeout 2 wget -qO- {service['spec']['clusterIP']}; do sleep 0.2; done"
    pods.create("client", second, containers=[script(ask)])
    pods.wait("client", "Succeeded")

    with Traffic(fleet.client, fleet.nodes, [service]) as traffic:
        eventually(lambda: traffic.counts["web"].served > 5)
        before = traffic.counts["web"]
        pods.delete("server")
        eventually(lambda: traffic.counts["web"].failed > before.failed + 5)
    assert traffic.counts["web"].longest_gap > 0.5
