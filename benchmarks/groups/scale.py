"""One informer of as many Pods as Kubernetes supports: its first list, and a relist."""

import msgspec

from benchmarks.processes import Contender
from benchmarks.results import Listing, Relist, Scale
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.seeding import SeededPods, seeded_pods
from kubesandbox import FaultProxy


def measure(rig: Rig) -> Scale:
    listings: dict[int, list[Listing]] = {}
    relists: dict[int, list[Relist]] = {}
    with seeded_pods(rig) as seeded:
        for count in rig.size.scale_pods:
            seeded.grow(count)
            for _ in range(rig.repeats):
                listing, relist = _run(rig, seeded)
                listings.setdefault(count, []).append(listing)
                relists.setdefault(count, []).append(relist)
                say(f"{listing}, {relist}")
    return Scale(rig.setting("msgspec"), rig.size.lease[2], listings, relists)


def _run(rig: Rig, seeded: SeededPods) -> tuple[Listing, Relist]:
    with (
        FaultProxy(rig.sandbox) as proxy,
        Contender(
            rig,
            "scale",
            "relisting:Leader",
            kubeconfig=str(proxy.kubeconfig),
            lease_kubeconfig=str(rig.sandbox.kubeconfig),
            namespace=seeded.namespace,
            lease=rig.size.lease,
        ) as ours,
    ):
        filled = ours.call("fill", pods=seeded.count, limit=rig.size.patience)
        listing = msgspec.convert(filled, Listing)
        if listing.objects != seeded.count:
            raise BenchmarkError(f"the informer cached {listing.objects} of {seeded.count} Pods")
        proxy.refuse()
        seeded.rewrite(seeded.count // 10)
        ours.call("expire")
        proxy.heal()
        return listing, msgspec.convert(ours.call("relist"), Relist)
