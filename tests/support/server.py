"""A real HTTP server on loopback whose responses come from a function."""

import json
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """An HTTP response. A bytes `body` is sent unchanged, and any other value as JSON. Status 0 drops the
    connection.

    If `body` is a generator function, its chunks are streamed and the connection is then closed.
    """

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def send_reply(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request)
        reply = self.server.responder(request)
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if callable(reply.body):
            self.send_head(reply.status, {**reply.headers, "Connection": "close"})
            self.wfile.writelines(reply.body())
            return
        content = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(content), **reply.headers}
        self.close_connection = not reply.status or headers["Content-Length"] != len(content)
        if reply.status:
            self.send_head(reply.status, headers)
            self.wfile.write(content)

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = send_reply

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *args):
        pass


def create_certificate(directory, name, *extra_arguments):
    """Return a server's SSL context and its certificate path. It is self-signed unless `extra_arguments` name
    a CA.
    """
    key, certificate = directory / f"{name}.key", directory / f"{name}.pem"
    options = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
    certificate_arguments = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(
        ["openssl", *options.split(), *certificate_arguments, *extra_arguments],
        check=True,
        capture_output=True,
    )
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(certificate, key)
    return tls_context, certificate


class LoopbackServer(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False

    def __init__(self, responder, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.responder = responder
        self.requests = []
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()
