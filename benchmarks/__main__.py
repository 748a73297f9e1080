"""The command line of the benchmark."""

import argparse
import shutil
import signal
import sys
from importlib import import_module
from pathlib import Path

from benchmarks import publish
from benchmarks.results import GROUPS
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.sizes import SIZES
from informers import NotSynced
from kubeclient import KubeError
from kubesandbox import SandboxError


def parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measure on a local control plane, and update docs/performance.* and README.",
    )
    add = parser.add_argument
    add("--only", action="append", choices=GROUPS, help="run this group; can be repeated")
    add("--size", choices=SIZES, default="full", help="tiny only shows that the benchmark works")
    add("--repeats", type=int, metavar="N", help="3 at full size; the longest groups run once")
    add("--output", type=Path, metavar="DIR", help="write there, and leave the docs alone")
    add("--profile", type=Path, metavar="DIR", help="record each process there, with py-spy")
    add("--render", action="store_true", help="measure nothing; only write the page again")
    options = parser.parse_args(argv)
    options.output = options.output or options.profile  # A profiler distorts the figures.
    if options.size != "full" and (options.output or publish.DOCS).resolve() == publish.DOCS:
        parser.error(f"--size {options.size} needs an --output other than the docs")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")
    if options.profile and not shutil.which("py-spy"):
        parser.error("--profile needs py-spy on the PATH")
    if sys.platform != "linux" and not options.render:
        parser.error("measuring needs Linux, for /proc")
    return options


def run(options: argparse.Namespace) -> int:
    for folder in filter(None, (options.output, options.profile)):
        folder.mkdir(parents=True, exist_ok=True)
    publish.update(options.output)  # What cannot be stored must fail before the long part.
    names = [name for name in GROUPS if name in (options.only or GROUPS) and not options.render]
    failed = []
    for batch in [names] if SIZES[options.size].shares_sandbox else [[name] for name in names]:
        with Rig(options.size, options.repeats, options.profile) as rig:
            for name in batch:
                say(f"{name}: starting")
                try:
                    result = import_module(f"benchmarks.groups.{name}").measure(rig)
                except (BenchmarkError, KubeError, NotSynced, SandboxError) as error:
                    say(f"{name} failed: {error}")
                    failed.append(name)
                else:
                    publish.update(options.output, **{name: result})
                    say(f"{name}: stored")
    print(publish.verdicts(options.output))
    if failed:
        say(f"no new figures for {', '.join(failed)}")
    return 1 if failed else 0


def main() -> int:
    options = parse(sys.argv[1:])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwinding ends the processes.
    try:
        return run(options)
    except (BenchmarkError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        say("interrupted; the groups that had ended are stored")
        return 130


if __name__ == "__main__":
    sys.exit(main())
