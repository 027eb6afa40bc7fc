"""Serves the page of `raghelm view` to this user's browser. It needs only the standard library."""

import secrets
import webbrowser
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.marks import MarksFile
from raghelm_action.files.limits import MAX_JSON_BYTES
from raghelm_action.workflows.view.marks_file import MarksStore
from raghelm_action.workflows.view.page import Page

_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ViewerServer(ThreadingHTTPServer):
    """Listens on the loopback interface. Other users can connect to it, so the page's path is a secret."""

    def __init__(self, page: Page, store: MarksStore, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _RequestHandler)
        except OSError as error:
            raise InputError(f"cannot listen on port {port}: {error.strerror}", "Omit --port.") from None
        self.page, self.store = page, store
        self.secret_path = f"/{secrets.token_urlsafe(24)}"
        self.url = f"http://127.0.0.1:{self.server_port}{self.secret_path}"

    def open_browser(self, private_directory: Path) -> None:
        """Open the page through a redirect in `private_directory`, since a process's arguments are public."""
        redirect_path = private_directory / "raghelm.html"
        redirect_path.write_text(f'<meta http-equiv="refresh" content="0;url={self.url}">', encoding="utf-8")
        # A terminal browser blocks until it exits.
        Thread(target=webbrowser.open, args=[redirect_path.as_uri()], daemon=True).start()


class _RequestHandler(BaseHTTPRequestHandler):
    server: ViewerServer

    def do_GET(self) -> None:
        if not self._is_authorized():
            return self._send_headers(HTTPStatus.FORBIDDEN)
        parts = self.server.page.iter_html(self.server.store.read_marks())
        self._send_headers(HTTPStatus.OK)
        with suppress(ConnectionError):
            for part in parts:
                self.wfile.write(part.encode())
        return None

    def do_POST(self) -> None:
        if not self._is_authorized() or self.headers["Origin"] != f"http://{self.headers['Host']}":
            return self._send_headers(HTTPStatus.FORBIDDEN)
        try:
            if not 0 < (length := int(self.headers.get("Content-Length", 0))) <= MAX_JSON_BYTES:
                raise ValueError("Content-Length is out of range")
            update = MarksFile.model_validate_json(self.rfile.read(length))
        except ValueError:
            return self._send_headers(HTTPStatus.BAD_REQUEST)
        self.server.store.merge_marks(update)
        return self._send_headers(HTTPStatus.NO_CONTENT)

    def log_message(self, format: str, *args: object) -> None:
        """Log nothing, because the request line contains the secret path."""

    def _is_authorized(self) -> bool:
        """Check the secret path, and the host name against DNS rebinding. A tunnel may change the port."""
        is_loopback = self.headers.get("Host", "").partition(":")[0] in ("127.0.0.1", "localhost")
        return is_loopback and secrets.compare_digest(self.path.encode(), self.server.secret_path.encode())

    def _send_headers(self, status: HTTPStatus) -> None:
        self.send_response(status)
        for name, value in (_RESPONSE_HEADERS | {"Content-Type": "text/html; charset=utf-8"}).items():
            self.send_header(name, value)
        self.end_headers()
