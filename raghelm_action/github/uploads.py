"""Artifact upload to the runner's results service, using the protocol of actions/upload-artifact."""

import base64
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

import requests
from pydantic.alias_generators import to_snake
from requests.adapters import Retry

from raghelm_action.github.client import TIMEOUT, Adapter, GitHubError, Session
from raghelm_action.github.event import Json

BLOCK_BYTES = 8 << 20
_SERVICE_PATH = "/twirp/github.actions.results.api.v1.ArtifactService/"
_BACKEND_ID_FIELDS = ("workflow_run_backend_id", "workflow_job_run_backend_id")
_MIME_TYPE = "application/zip"
_MAX_MESSAGE_LENGTH = 200
_QUOTA_HINT = "Delete old artifacts or raise the Actions budget. GitHub recalculates usage within hours."
_RETRY_HINT = "Run the job again."
_RETRY = Retry(
    total=3,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504),
    allowed_methods=None,
    respect_retry_after_header=False,
    raise_on_status=False,
)


@dataclass
class ResultsService:
    url: str
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> ResultsService | None:
        """Return this job's results service, or None. The runner sets its variables for a container action,
        but not for a composite action's commands.
        """
        url, token = os.environ.get("ACTIONS_RESULTS_URL"), os.environ.get("ACTIONS_RUNTIME_TOKEN")
        return cls(url, token) if url and token else None

    def upload_artifact(self, name: str, archive: Path, retention_days: int | None) -> None:
        """Upload `archive`, overwriting this run's artifact called `name`. If `retention_days` is None, the
        repository's retention period applies.
        """
        try:
            size_and_hash = _upload_blob(
                self._create_artifact(name, retention_days)["signed_upload_url"], archive
            )
            if not self._call_method("FinalizeArtifact", name=name, **size_and_hash).get("ok"):
                raise GitHubError("the results service refused the artifact", _RETRY_HINT)
        except LookupError, ValueError, TypeError, AttributeError:
            raise GitHubError("the results service response or its token is malformed", _RETRY_HINT) from None

    def _create_artifact(self, name: str, retention_days: int | None) -> Json:
        request: Json = {"name": name, "version": 7, "mime_type": _MIME_TYPE}
        if retention_days:
            retention_days = min(
                retention_days, int(os.environ.get("GITHUB_RETENTION_DAYS") or retention_days)
            )
            request["expires_at"] = f"{datetime.now(UTC) + timedelta(retention_days):%Y-%m-%dT%H:%M:%SZ}"
        try:
            return self._call_method("CreateArtifact", **request)
        except GitHubError as error:
            if error.status != 409:
                raise
        for existing in self._call_method("ListArtifacts", name_filter=name).get("artifacts", []):
            self._call_method(
                "DeleteArtifact", name=name, **{key: existing[key] for key in _BACKEND_ID_FIELDS}
            )
        return self._call_method("CreateArtifact", **request)

    @cached_property
    def _backend_ids(self) -> dict[str, str]:
        """The backend IDs of the run and the job, from the token's JWT claims."""
        claims = json.loads(base64.urlsafe_b64decode(self.token.split(".")[1] + "=="))
        scopes = {name: ids for name, *ids in (scope.split(":") for scope in claims["scp"].split())}
        return dict(zip(_BACKEND_ID_FIELDS, scopes["Actions.Results"], strict=True))

    def _call_method(self, method: str, **fields: object) -> Json:
        url, headers = urljoin(self.url, _SERVICE_PATH + method), {"Authorization": f"Bearer {self.token}"}
        response = _send_request("POST", url, json=self._backend_ids | fields, headers=headers)
        # Protobuf's JSON mapping allows both camelCase and snake_case field names.
        body: Json = response.json(object_pairs_hook=lambda pairs: {to_snake(k): v for k, v in pairs})
        return body


def _upload_blob(url: str, archive: Path) -> dict[str, str]:
    """Upload `archive` as an Azure block blob to the signed `url`, and return its size and hash."""
    digest, block_elements = hashlib.sha256(), ""
    with archive.open("rb") as stream:
        for index, block in enumerate(iter(partial(stream.read, BLOCK_BYTES), b"")):
            block_id = base64.b64encode(b"%06d" % index).decode()
            _send_request("PUT", url, params={"comp": "block", "blockid": block_id}, data=block)
            digest.update(block)
            block_elements += f"<Latest>{block_id}</Latest>"
    block_list = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{block_elements}</BlockList>'
    _send_request(
        "PUT",
        url,
        params={"comp": "blocklist"},
        data=block_list,
        headers={"x-ms-blob-content-type": _MIME_TYPE},
    )
    return {"size": str(archive.stat().st_size), "hash": f"sha256:{digest.hexdigest()}"}


def _send_request(method: str, url: str, **options: Any) -> requests.Response:
    try:
        with Session(Adapter(max_retries=_RETRY)) as session:
            response = session.request(method, url, timeout=TIMEOUT, **options)
    except requests.RequestException as error:
        # The exception's message may contain a signed URL.
        raise GitHubError(
            f"the results service cannot be reached ({type(error).__name__})", _RETRY_HINT
        ) from None
    if not response.ok:
        raise _build_http_error(response)
    return response


def _build_http_error(response: requests.Response) -> GitHubError:
    status, cause = response.status_code, ""
    # The blob storage answers in XML, which may quote the signed URL.
    with suppress(ValueError, LookupError, TypeError):
        cause = f": {response.json()['msg']:.{_MAX_MESSAGE_LENGTH}}"
    if "insufficient usage" in cause:
        return GitHubError("the artifact storage quota is full", _QUOTA_HINT, status=status)
    return GitHubError(f"the results service answered {status}{cause}", _RETRY_HINT, status=status)
