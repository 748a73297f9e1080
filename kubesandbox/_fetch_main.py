"""Installs conda-forge packages: `_fetch_main.py FOLDER SPEC...` fills FOLDER/prefix.

A process of its own keeps rattler's native threads and event loop out of the host program, and
makes a download interruptible. A failure is written to standard output.
"""

import asyncio
import os
import sys
import threading
from pathlib import Path

import rattler


async def _install(folder: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=folder / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, folder / "prefix", cache_dir=folder / "packages", show_progress=True
    )


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_exit_with_parent, name="parent-watch", daemon=True).start()
    status = 0
    try:
        asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        print(" ".join(str(error).split()) or type(error).__name__, flush=True)
        status = 1
    # rattler's threads may still call into an interpreter that is being finalised.
    os._exit(status)


if __name__ == "__main__":
    main()
