"""`auth`: a bearer token that is fetched on first use, and renewed when the server rejects it."""

import asyncio
from base64 import b64encode
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import quote_plus, urlencode

from raghelm_action.contracts.auth import AuthConfig, OAuth2Config
from raghelm_action.contracts.errors import CallError, UnavailableError
from raghelm_action.transport.http import open_http_client
from raghelm_action.transport.http_errors import AUTH_STATUSES
from raghelm_action.transport.process import Program, run_background_process
from raghelm_action.transport.rate_limiter import AdaptiveRateLimiter
from raghelm_action.transport.secrets import Secrets

_MAX_RETRIES = 3
_RESUME_HINT = "Fix the error above. `raghelm run --resume` then continues a run where it stopped."


class BearerTokenProvider:
    def __init__(
        self,
        config_key: str,
        config: AuthConfig,
        timeout: float,
        secrets: Secrets,
        build_program: Callable[[Sequence[str]], Program],
    ) -> None:
        """`config_key` is the location of `config`, for error messages."""
        self._config_key, self._config, self._timeout = config_key, config, timeout
        self._secrets, self._build_program = secrets, build_program
        self._lock = asyncio.Lock()
        self._token = ""
        self._token_generation = 0

    async def send_authorized[T](self, send: Callable[[dict[str, str]], Awaitable[T]]) -> T:
        """Call `send` with the Authorization header, and return its result.

        Each call refreshes the token at most once; a 401 or 403 after that is raised.
        """
        rejected_generation, has_refreshed = 0, False
        while True:
            async with self._lock:
                # When concurrent calls are rejected for the same token, only the first refreshes it.
                if self._token_generation == rejected_generation:
                    self._token, has_refreshed = await self._fetch_token(), rejected_generation > 0
                    self._token_generation += 1
            request_generation = self._token_generation
            try:
                return await send({"authorization": f"Bearer {self._token}"})
            except CallError as error:
                if error.status not in AUTH_STATUSES or has_refreshed:
                    raise
                rejected_generation = request_generation

    async def _fetch_token(self) -> str:
        oauth2 = self._config.oauth2
        try:
            token = await AdaptiveRateLimiter(1, _MAX_RETRIES).call(
                lambda: self._request_oauth2_token(oauth2) if oauth2 else self._run_token_command()
            )
            if not (isinstance(token, str) and token.isascii() and token.isprintable() and token):
                raise CallError("invalid_response", "the token is missing, not ASCII, or more than one line")
        except CallError as error:
            raise UnavailableError(
                f"`{self._config_key}` returned no token", _RESUME_HINT, detail=str(error)
            ) from None
        token = token.removeprefix("Bearer ")
        self._secrets.add(token)
        return token

    async def _request_oauth2_token(self, config: OAuth2Config) -> object:
        secrets = self._secrets
        url, client_id, client_secret = map(
            secrets.expand, (config.token_url, config.client_id, config.client_secret)
        )
        basic_credentials = b64encode(
            f"{quote_plus(client_id)}:{quote_plus(client_secret)}".encode()
        ).decode()
        for encoded_secret in (client_secret, quote_plus(client_secret), basic_credentials):
            secrets.add(encoded_secret)
        optional_fields = {"scope": config.scope, "audience": config.audience}
        form = {"grant_type": "client_credentials"} | {
            name: secrets.expand(value) for name, value in optional_fields.items() if value
        }
        headers = {"content-type": "application/x-www-form-urlencoded", "accept": "application/json"}
        async with open_http_client(url, headers, self._timeout, secrets) as client:
            try:
                body = urlencode(form | {"client_id": client_id, "client_secret": client_secret})
                reply = await client.request("POST", url, body.encode())
            except CallError as error:
                if error.transient:
                    raise
                # OAuth 2 allows client credentials in the body or in a Basic header, and a server may accept
                # only one.
                reply = await client.request(
                    "POST", url, urlencode(form).encode(), {"authorization": f"Basic {basic_credentials}"}
                )
        return document.get("access_token") if isinstance(document := reply.json(), dict) else None

    async def _run_token_command(self) -> object:
        lines: list[bytes] = []
        argv = [self._secrets.expand(argument) for argument in self._config.command or ()]
        async with run_background_process(self._build_program(argv), lines.append) as process:
            try:
                await asyncio.wait_for(process.exited.wait(), self._timeout)
            except TimeoutError:
                raise CallError("timeout", f"the command timed out after {self._timeout:g} s") from None
        if process.returncode:
            raise process.build_crash_error()
        return b"\n".join(lines).decode(errors="replace").strip()
