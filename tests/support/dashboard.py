"""`raghelm serve` on a loopback port, in a thread."""

import html
import re
import socket
import threading
from contextlib import contextmanager

import requests
import uvicorn

from raghelm_action.server.access import AccessControl
from raghelm_action.server.app import create_app
from raghelm_action.storage.location import Location

# JavaScript that returns the text of each element that overflows the viewport or is only a few characters
# wide.
FIND_OVERFLOW_SCRIPT = """\
[...document.querySelectorAll("nav a, main td, main p, main li, main pre")].filter(element => {
    const box = element.getBoundingClientRect();
    return box.right > innerWidth || (box.width < 45 && box.height > 50 && element.innerText.length > 8);
}).map(element => element.innerText)"""


def fetch_page_text(url, path):
    """Return the text of the page at `path`, without tags, on one line."""
    response = requests.get(url + path, headers={"Accept": "text/html"})
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())


@contextmanager
def serve_dashboard(location, **access):
    """Yield the server's URL. It listens on loopback regardless of the `host` in `access`."""
    app = create_app(Location.parse(location), AccessControl(**access))
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
