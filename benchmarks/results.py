"""The contents of performance.json."""

from msgspec import Struct
from msgspec.structs import asdict

from benchmarks.groups.caching import Caching
from benchmarks.groups.churn import Churn
from benchmarks.groups.client_go import ClientGo
from benchmarks.groups.commands import Commands
from benchmarks.groups.compressed_cache import CompressedCache
from benchmarks.groups.compression import Compression
from benchmarks.groups.contention import Contention
from benchmarks.groups.crashes import Crashes
from benchmarks.groups.failover import Failover
from benchmarks.groups.fan_out import FanOut
from benchmarks.groups.fleet import Fleet
from benchmarks.groups.latency import Latency
from benchmarks.groups.maintenance import Maintenance
from benchmarks.groups.queues import Queues
from benchmarks.groups.reconciling import Reconciling
from benchmarks.groups.scale import Scale
from benchmarks.groups.settling import Settling
from benchmarks.groups.types import Types
from benchmarks.groups.whole_operator import WholeOperator
from benchmarks.groups.workloads import Workloads
from benchmarks.section import Section


class Results(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A field for each module of `groups`, in the order of the page."""

    whole_operator: WholeOperator | None = None
    client_go: ClientGo | None = None
    scale: Scale | None = None
    compressed_cache: CompressedCache | None = None
    caching: Caching | None = None
    reconciling: Reconciling | None = None
    settling: Settling | None = None
    compression: Compression | None = None
    queues: Queues | None = None
    types: Types | None = None
    crashes: Crashes | None = None
    fleet: Fleet | None = None
    fan_out: FanOut | None = None
    latency: Latency | None = None
    failover: Failover | None = None
    churn: Churn | None = None
    maintenance: Maintenance | None = None
    workloads: Workloads | None = None
    contention: Contention | None = None
    commands: Commands | None = None

    def sections(self) -> dict[str, Section]:
        """Those that have been measured, by group."""
        return {name: section for name, section in asdict(self).items() if section}


GROUPS = Results.__struct_fields__
