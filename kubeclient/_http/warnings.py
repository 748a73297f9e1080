"""The server's Warning headers."""

import re
import threading
from collections.abc import Iterable

from cachetools import LRUCache

from kubeclient._log import logger

# RFC 7234: a code, an agent, a quoted text and perhaps a quoted date. A proxy may join several.
_WARNING = re.compile(r'(\d{3}) \S+ "((?:[^"\\]|\\.)*)"')
_REMEMBERED = 1024


def warnings_in(headers: Iterable[str]) -> list[str]:
    """Kubernetes uses the code 299. The others are about HTTP caches."""
    return [
        re.sub(r"\\(.)", r"\1", text).encode("latin-1").decode(errors="replace")
        for header in headers
        for code, text in _WARNING.findall(header)
        if code == "299" and text
    ]


class WarningLog:
    """Logs each text once, since a controller repeats its writes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seen: LRUCache[str, bool] = LRUCache(_REMEMBERED)

    def __call__(self, text: str) -> None:
        with self._lock:
            if self._seen.get(text):
                return
            self._seen[text] = True
        logger().warning("the API server warns", warning=text)
