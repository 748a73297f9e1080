"""How much work each group does."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    repeats: int
    client_go_pods: int
    client_go_events: int
    scale_pods: tuple[int, int]
    compression_pods: int
    slow_link_megabits: float
    reconciled_pods: int
    timed_changes: int
    pods: int
    kopf_limit: float
    keys: int
    fan_out_nodes: int
    latency_nodes: tuple[int, ...]
    job_seconds: tuple[float, ...]
    latency_samples: int  # For each length of Job.
    cpu_samples: int
    fleet_nodes: tuple[int, int]
    max_parallel: int
    finished_objects: int
    quiet_seconds: float  # How long nothing must happen for a controller to count as idle.
    failover_nodes: tuple[int, ...]
    lease: tuple[float, float, float]  # Duration, renew deadline, retry period.
    churn_nodes: int
    churn_seconds: float
    seconds_between_faults: float
    command_nodes: int
    crash_writes: int
    operator_objects: int
    settled_objects: int
    settling_rounds: int
    maintenance_nodes: int
    workload_nodes: int
    workload_pods: int
    drained_nodes: int
    guarded_pods: int
    blocked_seconds: float
    lock_waiters: tuple[int, int]
    lock_turns: int
    real_nodes: bool  # For maintenance. The other groups always simulate theirs.
    patience: float  # The limit on any one wait.
    shares_sandbox: bool  # Otherwise each group has a fresh one, free of the others' leftovers.


FULL = Size(
    repeats=3,
    client_go_pods=10_000,
    client_go_events=3000,
    scale_pods=(15_000, 150_000),
    compression_pods=5000,
    slow_link_megabits=20,
    reconciled_pods=5000,
    timed_changes=1000,
    pods=10_000,
    kopf_limit=60,
    keys=100_000,
    fan_out_nodes=1000,
    latency_nodes=(100, 1000, 5000),
    job_seconds=(0, 0.2, 1.2),
    latency_samples=11,
    cpu_samples=60,
    fleet_nodes=(1500, 15_000),
    max_parallel=50,
    finished_objects=20,
    quiet_seconds=3,
    failover_nodes=(500, 5000),
    lease=(15, 10, 2),
    churn_nodes=30,
    churn_seconds=1800,
    seconds_between_faults=15,
    command_nodes=1000,
    crash_writes=10,
    operator_objects=2000,
    settled_objects=5000,
    settling_rounds=5,
    maintenance_nodes=3,
    workload_nodes=1000,
    workload_pods=30_000,
    drained_nodes=10,
    guarded_pods=300,
    blocked_seconds=30,
    lock_waiters=(10, 100),
    lock_turns=4,
    real_nodes=True,
    patience=1800,
    shares_sandbox=False,
)

TINY = Size(
    repeats=1,
    client_go_pods=50,
    client_go_events=10,
    scale_pods=(50, 100),
    compression_pods=50,
    slow_link_megabits=100,
    reconciled_pods=50,
    timed_changes=5,
    pods=200,
    kopf_limit=30,
    keys=2000,
    fan_out_nodes=8,
    latency_nodes=(6, 8),
    job_seconds=(0,),
    latency_samples=2,
    cpu_samples=2,
    fleet_nodes=(2, 4),
    max_parallel=3,
    finished_objects=2,
    quiet_seconds=0.3,
    failover_nodes=(30,),
    lease=(8, 7.5, 0.5),
    churn_nodes=2,
    churn_seconds=0,
    seconds_between_faults=60,
    command_nodes=2,
    crash_writes=1,
    operator_objects=5,
    settled_objects=5,
    settling_rounds=2,
    maintenance_nodes=2,
    workload_nodes=2,
    workload_pods=50,
    drained_nodes=1,
    guarded_pods=2,
    blocked_seconds=0.5,
    lock_waiters=(3, 4),
    lock_turns=1,
    real_nodes=False,
    patience=120,
    shares_sandbox=True,
)

SIZES = {"full": FULL, "tiny": TINY}
