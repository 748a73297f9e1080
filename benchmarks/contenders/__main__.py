"""Makes one contender, then runs the methods named on standard input, a JSON line each."""

import json
import os
import sys
import traceback
from importlib import import_module


def serve(target: str, arguments: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    module, _, name = target.partition(":")
    kind = getattr(import_module(f"benchmarks.contenders.{module}"), name)
    contender = kind(**json.loads(arguments))
    print(json.dumps("ready"), file=answers, flush=True)
    for line in sys.stdin:
        method, keywords = json.loads(line)
        print(json.dumps(getattr(contender, method)(**keywords)), file=answers, flush=True)


# Not every peer can stop its threads promptly, so the process leaves without waiting for them.
try:
    serve(*sys.argv[1:])
except BaseException:
    traceback.print_exc()
    os._exit(1)
os._exit(0)
