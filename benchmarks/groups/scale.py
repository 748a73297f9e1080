"""One informer of as many Pods as Kubernetes supports: its first list, and a relist."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from benchmarks.groups.caching import Listing
from benchmarks.processes import Contender
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Figure, Section, medians, table
from benchmarks.seeding import SeededPods, seeded_pods
from benchmarks.targets import Target, at_most, ratio
from kubesandbox import FaultProxy

_METHOD = """\
One informer with an index caches the Pods, in a process that also holds a Lease. Memory is
counted from the level after the imports. The informer is then cut off, a tenth of the Pods
change, and it lists again while a thread reads the cache every 5 ms. A relist holds both
versions of each changed Pod until it ends, so it peaks at twice the cache if all have changed."""


class Relist(Struct):
    changed: int
    cpu: float
    peak_mb: float
    longest_read: float
    longest_renewal: float  # From one renewal of the Lease to the next.


class Scale(Section):
    """The mappings are by the number of Pods."""

    retry_period: float
    listings: dict[int, list[Listing]]
    relists: dict[int, list[Relist]]

    def title(self) -> str:
        return f"Caching {max(self.listings):,} Pods"

    def paragraphs(self) -> Iterator[str]:
        rows = []
        for pods, samples in self.listings.items():
            first, again = medians(samples), medians(self.relists[pods])
            rows.append(
                (
                    f"{pods:,}",
                    f"{first.cpu:.2f} s, {first.held_mb:,.0f} MB",
                    f"{first.cpu / pods * 1e6:.0f} µs, {first.held_mb / pods * 1e3:.1f} kB",
                    f"{again.cpu:.2f} s, {again.peak_mb:,.0f} MB",
                    f"{again.longest_read * 1000:.0f} ms",
                    f"{again.longest_renewal:.2f} s",
                )
            )
        waits = (
            f"A reader's longest wait | Longest between renewals, due every {self.retry_period:g} s"
        )
        yield table(f"Pods | List: CPU, held | For each Pod | Relist: CPU, peak | {waits}", rows)
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        least, most = sorted(self.listings)
        small, large = medians(self.listings[least]), medians(self.listings[most])
        yield at_most("Memory held", 250, large.held_mb, " MB")
        for title, growth in (
            ("CPU", ratio(large.cpu, small.cpu)),
            ("Memory", ratio(large.held_mb, small.held_mb)),
        ):
            yield at_most(
                f"{title} for each Pod, over that at {least:,}", 1.2, growth * least / most
            )
        relist = medians(self.relists[most])
        yield at_most("Relist: peak over held", 1.3, ratio(relist.peak_mb, large.held_mb))
        yield at_most("Relist: a reader's longest wait", 0.1, relist.longest_read, " s")
        late = ratio(relist.longest_renewal, self.retry_period)
        yield at_most("Relist: time between renewals over their period", 1.5, late)

    def figures(self) -> Iterator[Figure]:
        pods = max(self.listings)
        held = medians(self.listings[pods]).held_mb
        yield Figure(f"Caching {pods:,} Pods with an index: memory", f"{held:,.0f} MB")

    def headline(self) -> str:
        pods = max(self.listings)
        return f"{pods:,} Pods with an index fit in {medians(self.listings[pods]).held_mb:,.0f} MB."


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
    return Scale(rig.setting("msgspec", "lz4"), rig.size.lease[2], listings, relists)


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
