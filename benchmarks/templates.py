"""Pod templates as different teams write them, drawn from a seeded random source."""

from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any

_WORDS = """
    account audit basket billing cache catalog checkout coupon delivery email export feed fraud
    gateway geo identity image index invoice ledger login media metrics notify order payment pricing
    profile queue quota rating refund report review route search session shipping stock tax
""".split()  # noqa: SIM905
_SETTINGS = ("URL", "HOST", "TIMEOUT", "ENABLED", "POOL_SIZE", "REGION", "KEY_ID", "LOG_LEVEL")
#: Those that Kubernetes puts in generated names.
_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


@dataclass(frozen=True)
class Workload:
    name: str
    replica_set: str
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: dict[str, Any]


@lru_cache(maxsize=256)
def workload(number: int) -> Workload:
    """One to three containers, 2 to 12 variables, and up to three volumes."""
    random = Random(f"workload {number}")
    team, name = random.choice(_WORDS), f"{_phrase(random)}-{number}"
    template_hash = letters(random, 10)
    labels = {
        "app.kubernetes.io/name": name,
        "app.kubernetes.io/part-of": team,
        "pod-template-hash": template_hash,
    }
    annotations = {
        f"{team}.example.com/{word}": _value(random)
        for word in random.sample(_WORDS, random.randint(0, 3))
    }
    if random.random() < 0.5:
        annotations["checksum/config"] = random.randbytes(32).hex()
    volumes = [_volume(random, word) for word in random.sample(_WORDS, random.randint(0, 3))]
    containers = [_container(random, "app", f"{team}/{name}", random.randint(2, 12), volumes)]
    for sidecar in ("proxy", "log-shipper")[: random.choice((0, 0, 0, 0, 1, 1, 2))]:
        containers.append(_container(random, sidecar, f"platform/{sidecar}", 2, volumes[:1]))
    spec = {"containers": containers, "volumes": volumes}
    return Workload(name, f"{name}-{template_hash}", labels, annotations, spec)


def letters(random: Random, count: int) -> str:
    return "".join(random.choices(_LETTERS, k=count))


def _container(
    random: Random, name: str, image: str, variables: int, volumes: list[dict[str, Any]]
) -> dict[str, Any]:
    version = ".".join(str(random.randrange(30)) for _ in range(3))
    container: dict[str, Any] = {
        "name": name,
        "image": f"images.example.com/{image}:{version}",
        "args": [f"--{_phrase(random)}={_value(random)}" for _ in range(random.randint(0, 3))],
        "env": [_variable(random, word) for word in random.sample(_WORDS, variables)],
        "resources": {
            "requests": {"cpu": f"{random.randint(1, 40) * 25}m", "memory": "128Mi"},
            "limits": {"memory": f"{random.randint(1, 8)}Gi"},
        },
        "volumeMounts": [
            {"name": volume["name"], "mountPath": f"/etc/{volume['name']}"} for volume in volumes
        ],
    }
    if name == "app":
        container["ports"] = [{"name": "http", "containerPort": random.randint(3000, 9999)}]
        for probe in random.sample(("readinessProbe", "livenessProbe"), random.randint(0, 2)):
            container[probe] = {"httpGet": {"path": f"/{random.choice(_WORDS)}", "port": "http"}}
    if random.random() < 0.4:
        container["securityContext"] = {"runAsUser": random.randint(1000, 65_000)}
    return container


def _variable(random: Random, word: str) -> dict[str, Any]:
    name = f"{word.upper()}_{random.choice(_SETTINGS)}"
    if random.random() < 0.2:
        return {"name": name, "valueFrom": {"secretKeyRef": {"name": _phrase(random), "key": word}}}
    return {"name": name, "value": _value(random)}


def _volume(random: Random, name: str) -> dict[str, Any]:
    sources: tuple[dict[str, Any], ...] = (
        {"configMap": {"name": f"{name}-{letters(random, 10)}"}},
        {"secret": {"secretName": _phrase(random)}},
        {"emptyDir": {}},
    )
    return {"name": name} | random.choice(sources)


def _value(random: Random) -> str:
    return random.choice(
        (
            str(random.randrange(10_000)),
            random.choice(("true", "false", *_WORDS)),
            f"https://{_phrase(random)}.example.com/v{random.randint(1, 3)}",
            random.randbytes(12).hex(),
        )
    )


def _phrase(random: Random) -> str:
    return "-".join(random.sample(_WORDS, 2))
