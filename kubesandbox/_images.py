"""The images that every real node starts with, made from one static busybox."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from collections.abc import Mapping
from pathlib import Path

PAUSE = "localhost/pause:1"

_IMAGES = {
    "docker.io/library/busybox:1.37": ["sh"],
    PAUSE: ["sleep", "2147483647"],
}


def busybox_archive(busybox: Path) -> bytes:
    """In the format of `docker save`."""
    listed = subprocess.run([busybox, "--list"], capture_output=True, text=True, check=True)
    layer = _tar(
        {"bin/busybox": busybox.read_bytes(), "etc/passwd": b"root:x:0:0::/:/bin/sh\n"},
        links={f"bin/{name}": "busybox" for name in listed.stdout.split() if name != "busybox"},
        folders={"bin": 0o755, "etc": 0o755, "tmp": 0o1777},
    )
    files, manifest = {"layer.tar": layer}, []
    for index, (name, command) in enumerate(_IMAGES.items()):
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine()),
            "os": "linux",
            "config": {"Env": ["PATH=/usr/sbin:/usr/bin:/sbin:/bin"], "Cmd": command},
            "rootfs": {
                "type": "layers",
                "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"],
            },
        }
        files[f"{index}.json"] = json.dumps(config).encode()
        manifest.append({"Config": f"{index}.json", "RepoTags": [name], "Layers": ["layer.tar"]})
    return _tar(files | {"manifest.json": json.dumps(manifest).encode()}, links={}, folders={})


def _tar(
    files: Mapping[str, bytes], *, links: Mapping[str, str], folders: Mapping[str, int]
) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, mode in folders.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = tarfile.DIRTYPE, mode
            archive.addfile(entry)
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name, target in links.items():
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, target
            archive.addfile(entry)
    return buffer.getvalue()
