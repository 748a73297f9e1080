"""Stands in for the container runtime: `python container.py ARGS` runs `daemonsetjob ARGS`.

It needs no root rights. $CONTAINER_FOLDER names a folder, and three things are overridden:

- The service account's files are there, not in /var/run/secrets/kubernetes.io/serviceaccount.
- Opening a file for writing fails, as on a read-only root file system.
- The monotonic clock runs ahead by as many seconds as the file `clock` has bytes. A size changes
  atomically, and also while this process is frozen.
"""

import errno
import os
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["CONTAINER_FOLDER"])


def refuse_writes(event, args):
    if event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), args[0])


def main():
    sys.addaudithook(refuse_writes)

    from daemonsetjob.main import main as command
    from kubeclient._config import in_cluster
    from workqueue import SystemClock

    in_cluster.FOLDER = FOLDER

    clock = os.open(FOLDER / "clock", os.O_RDONLY)
    SystemClock.monotonic = lambda _: time.monotonic() + os.fstat(clock).st_size
    SystemClock.wait_until = lambda self, waitable, deadline: self.wait(
        waitable, None if deadline is None else deadline - self.monotonic()
    )
    command()


if __name__ == "__main__":
    main()
