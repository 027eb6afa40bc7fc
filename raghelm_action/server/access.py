"""Access control: host and origin checks, and the read and admin tokens."""

import os
import re
import secrets
import time
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass, field
from hmac import compare_digest
from ipaddress import IPv4Address, IPv6Address, ip_address

from fastapi import HTTPException, Request

from raghelm_action.contracts.errors import InputError
from raghelm_action.files.limits import MIB

READ_TOKEN_VARIABLE = "RAGHELM_READ_TOKEN"
ADMIN_TOKEN_VARIABLE = "RAGHELM_ADMIN_TOKEN"
BADGE_PATHS = ("/badge.svg", "/badge.json")
# The paths that the sign-in page needs. None of them reads the store.
_PUBLIC_PATHS = ("/style.css", "/icon.svg", "/sign-in", "/sign-out")
_COOKIE_NAME = "raghelm_session"
_SESSION_SECONDS = 12 * 3600
_MIN_TOKEN_LENGTH = 16
_MAX_BODY_MIB = 4
_GENERATE_TOKEN_HINT = "`openssl rand -hex 24` generates one"
_HOST_PATTERN = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::\d+)?")


@dataclass(frozen=True)
class AccessControl:
    host: str = "127.0.0.1"
    allowed_hosts: Sequence[str] = ()
    public_badge: bool = False
    read_token: str | None = field(default=None, repr=False)
    admin_token: str | None = field(default=None, repr=False)

    # The expiry time of each admin session, by cookie value.
    sessions: dict[str, float] = field(default_factory=dict, repr=False)

    @classmethod
    def from_environment(cls, host: str, allowed_hosts: Sequence[str], public_badge: bool) -> AccessControl:
        hostnames = [_parse_hostname(allowed_host) for allowed_host in allowed_hosts]
        if not all(hostnames):
            raise InputError("--allow-host takes a hostname", "Write it as in evidence.example.com.")
        access = cls(
            host, hostnames, public_badge, _read_token(READ_TOKEN_VARIABLE), _read_token(ADMIN_TOKEN_VARIABLE)
        )
        if access.requires_read_token and not (access.read_token or access.admin_token):
            raise InputError(
                "serving beyond loopback needs a token",
                f"Export {READ_TOKEN_VARIABLE}; {_GENERATE_TOKEN_HINT}.",
            )
        return access

    @property
    def requires_read_token(self) -> bool:
        # A non-loopback name for a loopback server implies a proxy that forwards remote requests to it.
        return bool(self.read_token) or not all(map(_is_loopback, [self.host, *self.allowed_hosts]))

    def check_request(self, request: Request) -> None:
        """Check the host, origin, body size and read access of every `request`. Raises HTTPException."""
        if not self.is_allowed_host(request.headers.get("host", "")):
            raise HTTPException(400, "The Host header is not allowed. Add its hostname with --allow-host.")
        if request.method not in ("GET", "HEAD") and _is_cross_site(request):
            raise HTTPException(403, "Requests from another site are refused.")
        if "transfer-encoding" in request.headers:
            raise HTTPException(411, "Send the body with a Content-Length.")
        if int(request.headers.get("content-length", 0)) > _MAX_BODY_MIB * MIB:
            raise HTTPException(413, f"The request body must be at most {_MAX_BODY_MIB} MiB.")
        is_public = request.scope["path"] in (*_PUBLIC_PATHS, *(BADGE_PATHS if self.public_badge else ()))
        if not self.requires_read_token or is_public or self.is_signed_in(request):
            return
        provided_token = _get_bearer_token(request) or _get_basic_password(request)
        if not (
            _is_matching_token(provided_token, self.read_token)
            or _is_matching_token(provided_token, self.admin_token)
        ):
            detail = "Send the token as `Authorization: Bearer TOKEN`, or as the password with any user name."
            raise HTTPException(401, detail, {"WWW-Authenticate": 'Basic realm="raghelm", charset="UTF-8"'})

    def is_signed_in(self, request: Request) -> bool:
        session = getattr(request.state, "new_session", None) or request.cookies.get(_COOKIE_NAME, "")
        return self.sessions.get(session, 0) > time.time()

    def is_admin(self, request: Request) -> bool:
        """Return whether `request` may read what only the admin may. A write needs `authorize_admin`."""
        return self.is_signed_in(request) or _is_matching_token(_get_bearer_token(request), self.admin_token)

    def authorize_admin(self, request: Request, form_token: str = "") -> None:
        """Raise HTTPException unless `request` is from the admin.

        A valid `form_token` also starts a session.
        """
        if not self.admin_token:
            raise HTTPException(403, f"This server is read-only. Start it with {ADMIN_TOKEN_VARIABLE} set.")
        if _is_matching_token(form_token, self.admin_token):
            request.state.new_session = secrets.token_urlsafe()
            self.sessions[request.state.new_session] = time.time() + _SESSION_SECONDS
            return
        # A browser sends the cookie automatically, so the request must also declare its origin.
        has_origin = "origin" in request.headers or "sec-fetch-site" in request.headers
        if not (
            _is_matching_token(_get_bearer_token(request), self.admin_token)
            or (has_origin and self.is_signed_in(request))
        ):
            detail = "That is not the admin token." if form_token else "This needs the admin token."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})

    def sign_out(self, request: Request) -> None:
        """End every session if `request` has one. They all belong to the one admin token."""
        if self.is_signed_in(request):
            self.sessions.clear()

    def is_allowed_host(self, host_header: str) -> bool:
        hostname = _parse_hostname(host_header)
        # Another site can point its own hostname at this server (DNS rebinding), but not an IP address.
        is_allowed_address = _parse_ip_address(hostname) is not None and not _is_loopback(self.host)
        return (
            is_allowed_address
            or _is_loopback(hostname)
            or hostname in (self.host.lower(), *self.allowed_hosts)
        )


def require_admin(request: Request) -> None:
    request.app.state.access.authorize_admin(request)


def build_session_cookie_header(request: Request) -> dict[str, str]:
    """Return the Set-Cookie header if `request` has just signed in, otherwise an empty dict."""
    if not (session := getattr(request.state, "new_session", None)):
        return {}
    secure = "; Secure" if request.headers.get("origin", "").startswith("https:") else ""
    return {"Set-Cookie": f"{_COOKIE_NAME}={session}; Path=/; HttpOnly; SameSite=Strict{secure}"}


def _read_token(variable: str) -> str | None:
    token = os.environ.get(variable, "").strip()
    if token and not re.fullmatch(rf"[!-~]{{{_MIN_TOKEN_LENGTH},}}", token):
        hint = f"Use {_MIN_TOKEN_LENGTH} or more ASCII characters with no space; {_GENERATE_TOKEN_HINT}."
        raise InputError(
            "this token is too short, or has a character that is invalid in an HTTP header",
            hint,
            where=variable,
        )
    return token or None


def _is_matching_token(provided_token: object, expected_token: str | None) -> bool:
    return bool(
        expected_token
        and isinstance(provided_token, str)
        and provided_token.isascii()
        and compare_digest(provided_token, expected_token)
    )


def _get_credentials(request: Request, scheme: str) -> str:
    provided_scheme, _, value = request.headers.get("authorization", "").partition(" ")
    return value.strip() if provided_scheme.lower() == scheme else ""


def _get_bearer_token(request: Request) -> str:
    return _get_credentials(request, "bearer")


def _get_basic_password(request: Request) -> str:
    try:
        return b64decode(_get_credentials(request, "basic")).decode().partition(":")[2]
    except ValueError:
        return ""


def _is_cross_site(request: Request) -> bool:
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] != request.headers["host"]


def _parse_hostname(header: str) -> str:
    match = _HOST_PATTERN.fullmatch(header.lower())
    return (match[1] or match[2]) if match else ""


def _parse_ip_address(hostname: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(hostname)
    except ValueError:
        return None


def _is_loopback(hostname: str) -> bool:
    address = _parse_ip_address(hostname)
    return address.is_loopback if address else hostname.lower() == "localhost"
