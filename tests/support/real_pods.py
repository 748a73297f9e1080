"""Pods that run a shell script on real nodes."""

import io
import json
import tarfile

from kubesandbox._images import busybox_archive
from kubesandbox._node_programs import find_node_programs
from kubesandbox._programs import kubernetes_version

BUSYBOX = "busybox:1.37"
NOTE_BOOT = "cat /proc/sys/kernel/random/boot_id >> /node/boots"


def shell(text):
    return {"command": ["sh", "-c", text]}


def script(text, name="main", **container):
    return {"name": name, "image": BUSYBOX, **shell(text), **container}


def on_the_node(text):
    """The fields of a PodSpec whose script has every privilege, and the node's files at /node."""
    mounts = [{"name": "node", "mountPath": "/node"}]
    return {
        "hostPID": True,
        "containers": [script(text, securityContext={"privileged": True}, volumeMounts=mounts)],
        "volumes": [{"name": "node", "hostPath": {"path": "/"}}],
    }


def busybox():
    return find_node_programs(kubernetes_version(None))["busybox"]


def busybox_named(image, path):
    """Writes an archive of the sandbox's busybox image under another name."""
    with (
        tarfile.open(fileobj=io.BytesIO(busybox_archive(busybox()))) as source,
        tarfile.open(path, "w") as copy,
    ):
        for entry in source:
            content = source.extractfile(entry).read()
            if entry.name == "manifest.json":
                content = json.dumps([json.loads(content)[0] | {"RepoTags": [image]}]).encode()
            entry.size = len(content)
            copy.addfile(entry, io.BytesIO(content))
    return path
