"""Writes the modules of `kubetypes` from the sandbox's OpenAPI. `make types` runs it."""

from pathlib import Path

import kubetypes
from kubesandbox import Sandbox
from kubetypes._generator.built_in import built_in_modules

with Sandbox() as sandbox, sandbox.client() as client:
    for name, source in built_in_modules(client).items():
        path = Path(kubetypes.__file__).parent / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(source)
