"""Proxy and CA settings from the environment, shared by every HTTP client."""

import os
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from raghelm_action.contracts.errors import InputError


def get_proxy_url(url: str) -> str | None:
    """Return the proxy for `url`, or None to connect directly.

    `NO_PROXY` may contain host names, IP addresses and CIDR ranges.
    """
    url_parts, proxies = urlsplit(url), getproxies()
    proxy = proxies.get(url_parts.scheme)
    if not proxy or proxy_bypass(url_parts.netloc.rpartition("@")[2]):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(url_parts.hostname or "") in ip_network(entry.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def get_ca_bundle_path() -> str | None:
    """Return the file or directory of private CA certificates that the environment names, or None."""
    for name in ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"):
        if path := os.environ.get(name):
            if not Path(path).exists():
                raise InputError(f"{name} names a file that does not exist", f"Correct or unset {name}.")
            return path
    return None


def create_tls_context() -> ssl.SSLContext:
    """Return an SSL context that trusts the system's CAs. The caller loads `get_ca_bundle_path()` into it."""
    context = ssl.create_default_context()
    if get_ca_bundle_path():
        # A CA certificate from `openssl req -x509` lacks extensions that only strict verification requires.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
