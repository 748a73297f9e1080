"""A loopback HTTP server, for the faults that a real API server cannot be made to produce."""

import contextlib
import json
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from kubeclient import Client

DISCOVERY = {"resources": [{"name": "configmaps", "kind": "ConfigMap", "namespaced": True}]}


def write_kubeconfig(path, server, *, user=None, cluster=None, namespace="home"):
    user = user or ({"token": "t0ken"} if server.startswith("https:") else {})
    context = {"cluster": "test", "user": "test", "namespace": namespace}
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": context}],
        "clusters": [{"name": "test", "cluster": {"server": server, **(cluster or {})}}],
        "users": [{"name": "test", "user": user}],
    }
    path.write_text(json.dumps(config))
    return path


def item(name, version="1", uid=None, **fields):
    metadata = {"name": name, "namespace": "ns", "uid": uid or name, "resourceVersion": version}
    return {"metadata": metadata, **fields}


def line(kind, body):
    return json.dumps({"type": kind, "object": body}, ensure_ascii=False).encode() + b"\n"


def answer(body, code=200, headers=None):
    def respond(request):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        request.send_response(code)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            request.send_header(name, str(value))
        request.end_headers()
        request.wfile.write(data)

    return respond


def page(version, *items, token=""):
    return answer({"metadata": {"resourceVersion": version, "continue": token}, "items": items})


def status(code, message="", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return answer({"code": code, "message": message}, code, headers)


def hang_up(request):
    request.close_connection = True


def silence(request):
    """Says nothing until the client leaves."""
    request.rfile.read()
    hang_up(request)


def tunnel(server):
    """What a proxy does with CONNECT, but always to `server`."""

    def respond(request):
        with socket.create_connection(server.server_address) as upstream:
            request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {request.connection: upstream, upstream: request.connection}
            with contextlib.suppress(OSError):
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)
        hang_up(request)

    return respond


def end(request):
    request.wfile.write(b"0\r\n\r\n")


def stream(*steps, then=silence):
    """Sends each `bytes` as a chunk, and calls any other step."""

    def respond(request):
        request.send_response(200)
        request.send_header("Transfer-Encoding", "chunked")
        request.end_headers()
        for step in steps:
            if callable(step):
                step()
            else:
                request.wfile.write(b"%x\r\n%b\r\n" % (len(step), step))
        then(request)

    return respond


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        address = urlsplit(self.path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if address.path.endswith("/api/v1"):
            return answer(DISCOVERY)(self)
        # In this order: once a test sees the request, it may add answers for later ones.
        respond = self.server.script.pop(0) if self.server.script else self.server.default
        self.server.requests.append(Seen(self, dict(parse_qsl(address.query))))
        return respond(self)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = serve

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


class Seen:
    def __init__(self, request, query):
        self.method, self.path, self.headers = request.command, request.path, request.headers
        self.query = query


class ScriptedServer(ThreadingHTTPServer):
    """Gives the answers in `script` in turn, and then `default`. Discovery is always answered."""

    daemon_threads = False

    def __init__(self, folder, tls=None):
        super().__init__(("127.0.0.1", 0), _Request)
        if tls:
            self.socket = tls.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )
        self.script, self.requests, self.default = [], [], silence
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.kubeconfig = write_kubeconfig(folder / f"kubeconfig-{self.server_port}", self.url)
        self._connections = []
        self._cleanup = contextlib.ExitStack()
        self._thread = threading.Thread(target=self.serve_forever, args=[0.01], name="scripted")
        self._thread.start()

    def client(self, kubeconfig=None, **options):
        client = Client.from_config(kubeconfig or self.kubeconfig, **{"qps": None, **options})
        return self._cleanup.enter_context(client)

    def process_request(self, request, client_address):
        self._connections.append(request)
        super().process_request(request, client_address)

    def __exit__(self, *_):
        self._cleanup.close()
        self.shutdown()
        self._thread.join()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.server_close()
