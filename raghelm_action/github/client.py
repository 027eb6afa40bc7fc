"""A client for one repository's REST API, on github.com or GitHub Enterprise Server."""

import ssl
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Any, NoReturn, cast

import requests
from requests.adapters import HTTPAdapter, Retry

from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.files.limits import MAX_ARCHIVE_BYTES, MIB
from raghelm_action.github.event import Json
from raghelm_action.metrics.formatting import format_count
from raghelm_action.transport.network import create_tls_context, get_ca_bundle_path, get_proxy_url
from raghelm_action.version import __version__

_CHECK_URL_HINT = "Check GITHUB_API_URL and any proxy."
TIMEOUT = (10, 60)
_MAX_PAGES = 30
# The total time that one step may wait for rate limits.
_RATE_LIMIT_WAIT_BUDGET_SECONDS = 300
# A POST that got a 5xx response may have taken effect, so it is never retried.
_RETRY = Retry(
    total=3,
    backoff_factor=0.5,
    status_forcelist=(500, 502, 503, 504),
    allowed_methods=("GET", "PATCH"),
    respect_retry_after_header=False,
    raise_on_status=False,
)
# Used from the start of an outage until GitHub responds again, so that every request does not repeat the
# backoff.
_NO_RETRY = _RETRY.new(total=0)


class GitHubError(RaghelmError):
    def __init__(self, message: str, hint: str, *, status: int = 0, detail: str = "") -> None:
        super().__init__(message, hint, detail=detail)
        self.status = status


class _ResponseObject(Json):
    """A JSON object in a response. A missing key raises GitHubError, like any other API failure."""

    def __missing__(self, key: str) -> NoReturn:
        raise GitHubError(f"GitHub's response has no field `{key}`", _CHECK_URL_HINT)


class Adapter(HTTPAdapter):
    """An adapter that trusts a private CA in addition to the public CAs, since the private CA may apply only
    to the target.
    """

    def build_connection_pool_key_attributes(self, *args: Any, **options: Any) -> Any:
        host_parameters, pool_options = super().build_connection_pool_key_attributes(*args, **options)
        # urllib3 loads the CA file in `verify` into this context.
        return host_parameters, {**pool_options, "ssl_context": self._ssl_context} if host_parameters[
            "scheme"
        ] == "https" else pool_options

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        context = create_tls_context()
        context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
        return context


class Session(requests.Session):
    """A session with the same proxy and CA settings as raghelm's other HTTP clients."""

    def __init__(self, adapter: Adapter) -> None:
        super().__init__()
        self.trust_env = False
        self.headers["User-Agent"] = f"raghelm/{__version__}"
        for scheme in ("https://", "http://"):
            self.mount(scheme, adapter)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        proxy = get_proxy_url(request.url or "")
        options.update(proxies={"all": proxy} if proxy else {}, verify=get_ca_bundle_path() or True)
        return super().send(request, **options)


class Client:
    """A GitHub REST client for one repository.

    `path` is relative to the repository. `permission` names the token permission that the request requires,
    for error messages.
    """

    def __init__(self, api_url: str, repository: str, token: str) -> None:
        self._api_url, self._repository, self._token = api_url, repository, token
        self._rate_limit_wait_budget: float = _RATE_LIMIT_WAIT_BUDGET_SECONDS
        self._adapter = Adapter(max_retries=_RETRY)
        self._session = Session(self._adapter)
        self._session.headers["Accept"] = "application/vnd.github+json"

    def close(self) -> None:
        self._session.close()

    def get(self, path: str, permission: str, **query: object) -> Json:
        return _parse_object(self._send_request("GET", self._build_url(path), permission, params=query))

    def iter_items(
        self, path: str, permission: str, /, key: str | None = None, **query: object
    ) -> Iterator[Json]:
        """Yield the items of a paginated list.

        `key` names the list when the response wraps it in an object.
        """
        response = self._send_request(
            "GET", self._build_url(path), permission, params=query | {"per_page": 100}
        )
        for _ in range(_MAX_PAGES):
            yield from _parse_object(response)[key] if key else _parse_json(response, list)
            next_url = response.links.get("next", {}).get("url")
            if not next_url:
                return
            if not next_url.startswith(f"{self._api_url}/"):
                raise GitHubError("GitHub's next page is on another host", _CHECK_URL_HINT)
            response = self._send_request("GET", next_url, permission)
        # A truncated list could omit the review that withdraws an approval.
        raise GitHubError(f"{path} has over {_MAX_PAGES} pages", "raghelm does not read further pages.")

    def send_json(self, method: str, path: str, permission: str, body: Json) -> Json:
        response = self._send_request(method, self._build_url(path), permission, json=body)
        return _parse_object(response) if response.content else {}

    @cached_property
    def token_login(self) -> str | None:
        """The login of the token's user or app, or None if the request fails. REST has none for an app."""
        url = self._api_url.removesuffix("/v3") + "/graphql"
        with suppress(GitHubError, TypeError):
            response = self._send_request("POST", url, "", json={"query": "{viewer{login}}"})
            return str(_parse_object(response)["data"]["viewer"]["login"])
        return None

    def upload_asset(self, url: str, permission: str, name: str, archive: Path) -> None:
        headers = {"Content-Type": "application/zip"}
        self._send_request(
            "POST", url, permission, params={"name": name}, data=archive.read_bytes(), headers=headers
        )

    def download_file(self, path: str, permission: str, destination: Path, accept: str | None = None) -> None:
        options = {"headers": {"Accept": accept} if accept else {}, "stream": True, "allow_redirects": False}
        response = self._send_request("GET", self._build_url(path), permission, **options)
        if response.is_redirect:
            # The redirect URL is signed, so the token is not sent to it, even on GitHub's own host.
            response.close()
            response = self._send_request(
                "GET", response.headers["Location"], permission, auth=None, stream=True
            )
        try:
            with response, destination.open("wb") as stream:
                for chunk in response.iter_content(MIB):
                    stream.write(chunk)
                    if stream.tell() > MAX_ARCHIVE_BYTES:
                        message = f"the download is over the limit of {MAX_ARCHIVE_BYTES // MIB} MiB"
                        raise GitHubError(message, "Upload the bundle alone.")
        except requests.RequestException:
            raise GitHubError("a download from GitHub was interrupted", "Run the job again.") from None

    def _build_url(self, path: str) -> str:
        if not (self._api_url and self._repository):
            raise GitHubError(
                "the GitHub API URL or repository is not set", "Set GITHUB_API_URL and GITHUB_REPOSITORY."
            )
        return f"{self._api_url}/repos/{self._repository}/{path}"

    def _add_authorization(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """Add the Authorization header to `request`. requests strips it on a redirect to another host."""
        if self._token:
            request.headers["Authorization"] = f"Bearer {self._token}"
        return request

    def _send_request(self, method: str, url: str, permission: str, **options: Any) -> requests.Response:
        options.setdefault("auth", self._add_authorization)
        retry_count = 0
        while True:
            try:
                response = self._session.request(method, url, timeout=TIMEOUT, **options)
            except requests.RequestException as error:
                self._adapter.max_retries = _NO_RETRY
                # The exception's message may contain a signed URL.
                message = f"GitHub cannot be reached ({type(error).__name__})"
                raise GitHubError(message, "Run the job again.") from None
            self._adapter.max_retries = _RETRY if response.status_code < 500 else _NO_RETRY
            if response.ok:
                return response
            wait_seconds = _get_rate_limit_wait(response, retry_count)
            if wait_seconds is None:
                raise _build_http_error(response, permission)
            if wait_seconds > self._rate_limit_wait_budget:
                hint = f"Run the job again in {format_count(max(1, ceil(wait_seconds / 60)), 'minute')}."
                raise GitHubError("GitHub's rate limit is exhausted", hint, status=429)
            self._rate_limit_wait_budget -= max(wait_seconds, 1)
            retry_count += 1
            time.sleep(wait_seconds)


def _parse_json(response: requests.Response, expected_type: type) -> Any:
    with suppress(ValueError):
        if isinstance(parsed := response.json(object_hook=_ResponseObject), expected_type):
            return parsed
    raise GitHubError("GitHub's response is not JSON of the expected type", _CHECK_URL_HINT)


def _parse_object(response: requests.Response) -> Json:
    return cast(Json, _parse_json(response, dict))


def _get_rate_limit_wait(response: requests.Response, retry_count: int) -> float | None:
    """Return the seconds to wait before a retry, or None if `response` is not a rate-limit error."""
    if response.status_code not in (403, 429):
        return None
    retry_after, reset_time = (
        response.headers.get(name, "") for name in ("retry-after", "x-ratelimit-reset")
    )
    if retry_after.isdecimal():
        return int(retry_after)
    if response.headers.get("x-ratelimit-remaining") == "0" and reset_time.isdecimal():
        return max(0, int(reset_time) + 1 - time.time())
    is_rate_limited = response.status_code == 429 or "rate limit" in response.text.lower()
    return 60 << retry_count if is_rate_limited else None


def _build_http_error(response: requests.Response, permission: str) -> GitHubError:
    status = response.status_code
    permission_hint = (
        f"Give the job `{permission}`. A fork's pull request gets a read-only token whatever it asks for."
    )
    hints = {401: "Check the `token` input.", 403: permission_hint, 404: permission_hint}
    hint = hints.get(status, "Run the job again." if status >= 500 else "The job log has the response body.")
    return GitHubError(f"GitHub answered {status}", hint, status=status, detail=response.text[:500])
