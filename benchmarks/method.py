"""The page's prose: what is measured, and how. It holds no figure that a run could change."""

INTRODUCTION = """\
`make bench` measures the library and the controller on the [sandbox](authors/testing.md), a real
control plane with simulated nodes, and writes this page from [performance.json](performance.json).
That file has every sample. The tables have medians. A MB is a million bytes."""

CLIENT_GO = """\
The client-go side is `kube-controller-manager --controllers=pod-garbage-collector-controller`,
which is little more than a Pod informer. Each side is a whole process, measured from outside, less
its own cost with no Pods. In brackets is the cost over client-go's in the same repeat. Memory is
resident memory, with whatever garbage has not been collected. The sides list one after the other,
and then all watch the same changes of status.

| Side | Reads | Decodes | Keeps |
|---|---|---|---|
| client-go | protobuf | Every field | Go structs |
| Left encoded | JSON | Part of the metadata, and the indexed field | JSON |
| A typed class | JSON | Every field, to check that it fits, and again for the handler | JSON |
| Held as structs | JSON | Every field, with `view` in a `transform` | Instances of the same class |
| Held as dicts | JSON | Every field, with `to_dict` as the `transform` | Dicts |

All ask for gzip and drop `managedFields`. This library's sides call a handler that only counts, and
read a busy watch in batches; the Go side has no handler. The class is `kubetypes`' own `Pod`.
Decoding JSON into Python objects costs more than decoding protobuf in Go, so the CPU that this
library saves is that of the fields that nobody reads. Making an instance of a typed class also
checks its JSON for fields that the class lacks, so that a write can keep them. With
dicts, about half of the list's CPU goes to Python's garbage collector, which visits every one."""

START_UP = """\
Python's figures include the interpreter, with bytecode cached. The largest part is urllib3, with
the standard library's HTTP and TLS. structlog is loaded when an informer starts or the client first
logs, and the official package only for its models, `exec`, port forwarding and `gcp` tokens."""

SCALE = """\
One informer with an index caches the Pods, in a process that also holds a Lease. Memory is above
the level after the imports. The informer is then cut off, a tenth of the Pods get a new version,
and it lists again while a thread reads the cache every 5 ms. A relist keeps the cached object
wherever the version is the same, and holds both versions of the others until it ends: if every Pod
has changed, it peaks at twice the cache. A reader waits while the changes are applied, which is
done in one step, and during a full pass of Python's garbage collector.

Here and in the groups `client_go`, `compression` and `reconciling`, the API server stores one Pod
of each 50, and the benchmark copies it in etcd with another name, UID, node and container ID."""

COMPRESSION = """\
The client reads pages of 500. The slow link is a proxy that limits the bandwidth and adds no
latency. gzip makes little difference on loopback and a large one on a slow link, so it is the
default. These Pods are much alike, and a mixed list shrinks less. This server compresses no watch,
and so no streamed list."""

RECONCILING = """\
Each controller runs alone, with its defaults. A reconcile reads an annotation and writes nothing,
since writes would measure the API server. For the rate, the process is stopped while every Pod
changes, and the time runs from when it is continued. A delay runs from just before a patch is sent
until the reconcile, so it includes the write. The bare loop handles each event as this library's
client reads it, with no cache or queue; its rate is about the most that the server sends. kopf has
an `on.event` handler, its cheapest kind. With `async def`, each key also costs a task on the event
loop. No controller can lead kopf by much more than the bare loop does."""

LISTING = """\
Each contender lists the same Pods in a new process, one after the other, until a handler has seen
them all. CPU is the whole process's, and wall time includes the server's work. Memory is resident
memory above the level after the imports. Held memory is read after a collection and `malloc_trim`.
The imports column includes the interpreter and, except for kopf, connecting and reading one Pod.

The contenders do not do the same work, and that is where the difference comes from:

- This library decodes part of the metadata, keeps the rest as JSON until it is read, and drops
  `managedFields`. Other rows show it keeping them, and its worst case, with every Pod as dicts.
- The official informer builds a model of every field, from one unpaged list.
- lightkube has no informer. It gets pages of 500, its default lazy models and a plain dict.
- kopf is a whole framework, with a task for each object. It fills one index, with peering, Events
  and cluster scanning off. It has a time limit; once it has hit that, it is not run again."""

EVENTS = """\
The stream is live, since the server's watch cache is too short to replay it. Every Pod's status is
written once in each repeat, as fast as the server goes. All contenders watch at once, each with a
full cache and a handler that only counts. The writers wait for the slowest every 1,000 events, so
the rate is the server's and only CPU is compared. kopf does not take part. The first repeat gives
the Pods their first status, so the caches grow during it.

By default this library reads a busy stream at intervals, which delays an event by up to `gather`
seconds. `gather=0` reads at once, as the peers do. A slower stream gains less from it."""

LOOKUPS = """\
Both caches are asked for the same keys, in random order. `by_index` returns the 20 Pods of a node.
A scan would take ten times as long in the larger cache."""

QUEUES = """\
One thread adds distinct keys to a `RateLimitingQueue` without metrics while the workers call `get`
and `done`. `queue.Queue` gets `put`, `get` and `task_done`."""

FAN_OUT = """\
The time runs from the request that creates the DaemonSetJob until a watch has shown every Job. The
loop posts copies of those Jobs from 16 threads, with the same client and limit. The controller
manager and the scheduler are stopped for both: no Pod runs, and no Job's status changes.

Without a limit, both are bound by the cores that they share with the API server. The controller
then pays for what the loop leaves out: the server sends it each Job again, to decode and cache."""

LATENCY = """\
With `maxParallel: 1`, the time runs from a watch showing a Job complete until it shows the next
Job, as a median of the run's last nodes. The controller has two writes to make in that time: the
status, and the Job. The bare writes are the same two, back to back. With the controller manager
stopped, the benchmark itself makes each Job's Pod and ends both. The controller has no rate limit.

CPU is the controller's whole process. For an end alone, the run is suspended and Jobs end 20 ms
apart, so each gets a pass and their status writes, which are included, are coalesced. A start
rewrites the whole record, so its cost grows with the fleet. The last column also has the idle
process's CPU while those Jobs ran."""

FLEET = """\
Each row is one run of a new `daemonsetjob controller`, with default flags and a namespace of its
own. Nodes report 50 images each. Kubernetes' own Job controller and scheduler run the Pods, which
succeed at once. They share the cores with the controller, so the wall time is mostly theirs, and
each pace has a fresh control plane. The slower they are, the fewer events a pass finds, and the
more CPU a node costs. Start-up is the imports and the first lists; the run is from then to
`Complete`. Memory is the whole process's. The object is at its largest, as JSON with
`managedFields`."""

WRITTEN = """\
These are the bytes that the controller has etcd store, apart from one Job for each node and a few
Events: the JSON of every version of the DaemonSetJob and of its reports, as a watch shows them. A
start must be stored before its Job is made, and that rewrites the record of all nodes. A paced run
stores as many starts as have a free slot. An unpaced run stores 500 at a time, so its bytes for
each node also grow with the fleet, though far less. Storing all its starts at once would leave more
nodes in doubt after a crash. The rest is progress, which is
[written at a bounded rate](reference/architecture.md#what-a-pass-costs) for as long as the run
takes.

During each unpaced run, a one-node DaemonSetJob is created when a tenth, four tenths and seven
tenths of the Jobs exist. Their cost counts toward the run."""

HEARTBEATS = """\
A restarted controller holds the last rollout, with its Jobs and Pods, and one-node objects for the
rest. Each node posts its status once. Syncs and writes are read from the controller's metrics. A
taint must then cause a sync, which shows that the watch was alive."""

FAILOVER = """\
Two replicas run a rollout with `maxParallel: 2%`. Once a twentieth of the nodes have a Job and the
standby is ready, the leader is signalled just after it creates a Job. The first write is the first
new Job or status that the server stores after the Lease has changed hands. SIGKILL is sent once."""

CHURN = """\
In each round a DaemonSetJob is created, completes and is deleted, the nodes send heartbeats, and
one node is replaced. In mid-rollout, a proxy drops the controller's connections; every other time
it first refuses them or goes silent for 2 s. Each round ends with a sample, and the first fifth of
them is warm-up. Start and end are the lowest values in the first and last fifth of the rest, since
pools of threads and connections swell and shrink, while a leak raises the floor. The slope is a
least-squares fit. Sockets are all descriptors other than files and the standard streams.

The controller has the `MALLOC_` variables of the [Dockerfile](../Dockerfile). Without them, glibc
spreads the threads over many heaps, which large buffers fragment, so resident memory rises while
the bytes in use do not. Two bounded caches fill early on: the client's shared label sets, of which
each Job adds one, and the Event recorder's memory of the last 10 minutes."""

MAINTENANCE = """\
Only this group uses [real nodes](authors/testing.md#real-nodes). One at a time, each is checked,
drained, patched, rebooted, verified and uncordoned. The script does that with kubectl and the
same four Jobs, and polls for the new boot five times a second. The two take turns on one cluster.
The
commands do no work and a sandbox node boots in seconds, so any delay of the controller's counts for
much more than it would on machines.

Each application is a Deployment of HTTP servers that have a readiness probe, and go on serving for
2 s after SIGTERM. The slow one takes 15 s to start, and the budget has `minAvailable: 1`. Each
ClusterIP gets a request 0.1 s after its last one has ended, from a node that is in service, until
the patching is over and the applications are ready. A request fails if it is refused, or has no
answer after 2 s. A gap is the time between two served requests."""

COMMANDS = """\
Each command is a new process, timed from its start to its exit, and shares the cores with the
control plane. `run` reads one line from every node. It takes turns with the rollout alone, which is
the same manifest from its creation until a watch shows it complete. `status` and `history` read a
run in which every node failed, each with 2 KiB of output of its own."""

TYPES = """\
Each sample is a new process that has imported `kubeclient`, with bytecode cached. The figures
are what importing `kubetypes.core.v1` and `kubetypes.apps.v1` adds to that. `kubeclient` and
`informers` load no part of `kubetypes`, and `kuberuntime` loads none of its groups."""

SETTLING = """\
A typed operator with 8 workers and no rate limit gives each object a ConfigMap, a Secret and a
ServiceAccount through `apply_children`, and a status. Every round changes each object's spec,
and so all four. Pending writes are those that a cache has yet to show, sampled ten times a
second. After the last round the operator is started again, with leader election, and reconciles
every object. The API server counts its requests, without lists, watches and the Lease. This
group runs once."""

CRASHES = """\
The operator is a `Manager` that creates one Secret with each write. The time is that of one call of
[`crash_test`](authors/crash-tests.md) with its default options, on a sandbox that is already
running. It includes the clean trial, every start of the operator, and the wait for quiet in each
trial."""

RUNNING = """\
```sh
make bench                                     # every group
make bench ARGS="--only caching --repeats 5"   # one group; the others keep their figures
make bench PYTHON=python3.13                   # with the image's Python
make bench ARGS="--size tiny --output out"     # only shows that it works, as the tests do
make bench ARGS="--only fleet --profile out"   # folded stacks of each process, with py-spy
```

It needs Linux and an otherwise idle machine. With `--output` or `--profile`, the docs stay as they
are."""
