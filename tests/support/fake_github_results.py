"""A fake of the results service that receives a job's artifacts, and of its blob storage."""

import base64
import hashlib
import json
import os
from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

from tests.support.server import Reply

SERVICE_PATH = "/twirp/github.actions.results.api.v1.ArtifactService/"
ALLOWED_FIELDS = {
    "CreateArtifact": {"name", "version", "mime_type", "expires_at"},
    "FinalizeArtifact": {"name", "size", "hash"},
    "DeleteArtifact": {"name"},
    "ListArtifacts": {"name_filter"},
}
OTHER_JOB_IDS = {"workflow_job_run_backend_id": "earlier"}


class FakeResultsService:
    def __init__(self, github):
        self.github = github
        self.jobs, self.blocks, self.contents = {}, {}, {}
        self.is_quota_exhausted = False

    def create_job_variables(self, run):
        """Return the environment variables that the runner sets for a container action in `run`."""
        ids = {
            "workflow_run_backend_id": f"run-{run['id']}",
            "workflow_job_run_backend_id": os.urandom(4).hex(),
        }
        claims = json.dumps({"scp": f"Actions.Other:1:2 Actions.Results:{':'.join(ids.values())}"})
        token = f"header.{base64.urlsafe_b64encode(claims.encode()).decode().rstrip('=')}.signature"
        self.jobs[token] = run, ids
        return {"ACTIONS_RESULTS_URL": f"{self.github.server.url}/", "ACTIONS_RUNTIME_TOKEN": token}

    def handle_service_request(self, request):
        method, body = request.path.removeprefix(SERVICE_PATH), request.json
        if self.github.faults.get(method):
            return self.github.faults[method].pop(0)
        run, ids = self.jobs[request.headers["Authorization"].removeprefix("Bearer ")]
        # A deletion must use the IDs of the job that created the artifact.
        ids = ids | OTHER_JOB_IDS if method == "DeleteArtifact" else ids
        assert ids.items() <= body.items()
        assert body.keys() - ids.keys() <= ALLOWED_FIELDS[method]
        name, artifacts = body.get("name") or body["name_filter"], self.github.artifacts
        existing = [
            artifact
            for artifact in artifacts
            if (artifact["workflow_run"]["id"], artifact["name"]) == (run["id"], name)
        ]
        blob_path = f"/blobs/{run['id']}/{name}"
        if method == "CreateArtifact":
            assert (body["version"], body["mime_type"]) == (7, "application/zip")
            if self.is_quota_exhausted:
                return Reply(
                    {"code": "permission_denied", "msg": "insufficient usage to create artifact"}, 403
                )
            if existing:
                return Reply({"code": "already_exists"}, 409)
            return {"ok": True, "signed_upload_url": f"{self.github.server.url}{blob_path}?sig=signed"}
        if method == "ListArtifacts":
            return {"artifacts": [ids | OTHER_JOB_IDS | {"name": name} for _ in existing]}
        if method == "DeleteArtifact":
            artifacts.remove(existing[0])
            return {"ok": True}
        content = self.contents.pop(blob_path)
        assert body["size"] == str(len(content))
        assert body["hash"] == f"sha256:{hashlib.sha256(content).hexdigest()}"
        return {"ok": True, "artifact_id": str(self.github.add_artifact(run, name, content)["id"])}

    def handle_blob_request(self, request):
        """Handle an Azure block blob request: store a block, or assemble a blob from a block list."""
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query))
        assert "Authorization" not in request.headers, "a token went to the blob storage"
        assert (request.method, query["sig"]) == ("PUT", "signed")
        if self.github.faults.get(query["comp"]):
            return self.github.faults[query["comp"]].pop(0)
        if query["comp"] == "block":
            assert base64.b64decode(query["blockid"], validate=True)
            self.blocks[url.path, query["blockid"]] = request.body
        else:
            assert query["comp"] == "blocklist"
            assert request.headers["x-ms-blob-content-type"] == "application/zip"
            block_ids = [element.text for element in ElementTree.fromstring(request.body).iter("Latest")]
            assert len(set(map(len, block_ids))) == 1
            self.contents[url.path] = b"".join(
                self.blocks.pop((url.path, block_id)) for block_id in block_ids
            )
        return Reply(status=201)
