"""The webhook server's certificate, which follows its files."""

import ssl
import threading
from pathlib import Path

from kuberuntime._errors import ManagerError
from kuberuntime._log import log
from kuberuntime._metrics import WebhookMetrics


class Certificate:
    """`tls.crt` and `tls.key` of one folder. Raises ManagerError unless they load at first."""

    def __init__(self, folder: Path, metrics: WebhookMetrics) -> None:
        self._files = (folder / "tls.crt", folder / "tls.key")
        self._metrics = metrics
        self._lock = threading.Lock()
        self._seen = self._stamp()
        self._context = self._load()

    def context(self) -> ssl.SSLContext:
        """For a new connection. Looking at two files costs far less than its handshake."""
        with self._lock:
            if (stamp := self._stamp()) != self._seen:
                self._seen = stamp
                try:
                    self._context = self._load()
                    log.info("reloaded the webhook certificate")
                except ManagerError as error:
                    # Such as a new certificate beside the old key, which will change next.
                    log.warning("keeping the previous webhook certificate", error=str(error))
            return self._context

    def _stamp(self) -> list[tuple[int, ...]] | None:
        try:
            stats = [file.stat() for file in self._files]
        except OSError:
            return None
        # The inode, because the kubelet updates a Secret's volume by swapping a link.
        return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats]

    def _load(self) -> ssl.SSLContext:
        self._metrics.certificate_reads.inc()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would ask the terminal for that of an encrypted key.
            context.load_cert_chain(*self._files, password=b"")
        except OSError as error:
            self._metrics.certificate_errors.inc()
            unusable = "they are not a PEM certificate and its unencrypted key"
            why = unusable if isinstance(error, ssl.SSLError) else error.strerror
            raise ManagerError(f"cannot load {self._files[0]} and tls.key: {why}") from None
        return context
