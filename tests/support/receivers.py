"""Servers on loopback that the controller calls: a real Prometheus, and a receiver of posts."""

import json
import re
import subprocess
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from kubesandbox._net import Port
from kubesandbox._programs import fetched
from tests.support.waiting import eventually


class Receiver(ThreadingHTTPServer):
    """Answers with each of `codes` in turn, and then with 200. It hangs while `awake` is clear."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.posts, self.codes, self.body, self.awake = [], [], b"", threading.Event()
        self.awake.set()

    @property
    def notices(self):
        return [json.loads(body) for _, body in self.posts]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(
            (self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        )
        self.do_GET()

    def do_GET(self):
        self.server.awake.wait()
        with suppress(OSError):
            self.send_response(self.server.codes.pop(0) if self.server.codes else 200)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.end_headers()
            self.wfile.write(self.server.body)

    def log_message(self, *_):
        pass


@contextmanager
def receiver():
    with Receiver() as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02], name="receiver")
        thread.start()
        try:
            yield server
        finally:
            server.awake.set()
            server.shutdown()
            thread.join()


@contextmanager
def prometheus(folder, target):
    """Yields its address and its process. `DiskFull` fires while `target` has `disk_full 1`."""
    rule = {"alert": "DiskFull", "expr": "disk_full == 1"}
    (folder / "rules.yaml").write_text(json.dumps({"groups": [{"name": "all", "rules": [rule]}]}))
    job = {"job_name": "node", "static_configs": [{"targets": [re.sub(".*//", "", target.url)]}]}
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": ["rules.yaml"],
        "scrape_configs": [job],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    port = Port()
    address = f"127.0.0.1:{port.number}"
    program = fetched("prometheus", "prometheus-2", ["prometheus 2.*"])
    argv = [program, f"--web.listen-address={address}", "--log.level=error"]

    def is_ready():
        with suppress(OSError), urllib.request.urlopen(f"http://{address}/-/ready"):
            return True
        return False

    with subprocess.Popen(argv, cwd=folder) as process:
        try:
            eventually(is_ready)
            yield f"http://{address}", process
        finally:
            process.kill()
            port.release()
