"""Finds a repository's API and the user's token outside a workflow, by the conventions of the `gh` CLI."""

import os
import re
import subprocess
from contextlib import suppress
from typing import NamedTuple

from raghelm_action.contracts.errors import InputError

_PUBLIC_HOST = "github.com"
_GH_TIMEOUT_SECONDS = 30
# An HTTP URL, an SSH URL, scp's syntax, or `[HOST/]OWNER/NAME`.
_REPOSITORY_PATTERN = re.compile(
    r"(?:(?P<scheme>https?)://(?:[^/]*@)?(?P<http_host>[\w.:-]+)/"
    r"|ssh://(?:[^/]*@)?(?:ssh\.)?(?P<ssh_host>[\w.-]+)(?::\d+)?/"
    r"|(?:[^/]*@)?(?P<host>\w[\w.-]*)[:/])?"
    r"(?P<name>\w[\w.-]*/[\w.-]+?)(?:\.git)?/?"
)
REPOSITORY_HINT = "Pass --repo [HOST/]OWNER/NAME."


class RemoteRepository(NamedTuple):
    host: str
    name: str
    api_url: str


def parse_repository(location: str) -> RemoteRepository:
    """Return the repository at `location`, which is a git remote's URL or `[HOST/]OWNER/NAME`."""
    if not (match := _REPOSITORY_PATTERN.fullmatch(location)):
        # `location` is not quoted, because a remote's URL may contain a password.
        raise InputError("neither --repo nor the remote `origin` names a GitHub repository", REPOSITORY_HINT)
    host = (
        match["http_host"] or match["ssh_host"] or match["host"] or os.environ.get("GH_HOST") or _PUBLIC_HOST
    )
    host = host.lower().removeprefix("www.")
    api_url = (
        f"https://api.{host}" if _is_cloud_host(host) else f"{match['scheme'] or 'https'}://{host}/api/v3"
    )
    return RemoteRepository(host, match["name"], os.environ.get("GITHUB_API_URL", "").rstrip("/") or api_url)


def read_token(host: str) -> str:
    """Return the user's token for `host`, from the environment or from `gh auth token`."""
    # A remote may be on any server, which must not receive a token for github.com.
    suffix = "TOKEN" if _is_cloud_host(host) or os.environ.get("GITHUB_API_URL") else "ENTERPRISE_TOKEN"
    token = os.environ.get(f"GH_{suffix}") or os.environ.get(f"GITHUB_{suffix}") or _read_gh_token(host)
    if not token.strip():
        hint = f"Run `gh auth login`, or export GH_{suffix}. If that is not the GitHub host, pass --repo."
        raise InputError(f"there is no token for {host}", hint)
    return token.strip()


def _read_gh_token(host: str) -> str:
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["gh", "auth", "token", "--hostname", host]
        return subprocess.check_output(
            argv, text=True, stderr=subprocess.DEVNULL, timeout=_GH_TIMEOUT_SECONDS
        )
    return ""


def _is_cloud_host(host: str) -> bool:
    return host == _PUBLIC_HOST or host.endswith(".ghe.com")
