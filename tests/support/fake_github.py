"""A stateful fake GitHub on loopback: the REST API, GraphQL's `viewer`, git over HTTP, and blob storage."""

import base64
import io
import itertools
import os
import subprocess
import time
import traceback
import zipfile
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from tests.support.fake_github_results import SERVICE_PATH, FakeResultsService
from tests.support.fake_github_spec import check_reply, check_request, find_operation
from tests.support.server import LoopbackServer, Reply

REPOSITORY = "octo-org/support-bot"
REPOSITORY_ID = 1000
BOT = {"login": "github-actions[bot]", "type": "Bot"}
# Maps an operation ID to its handler method and the permission that it requires.
OPERATIONS = {}


def register_operation(name, permission=None):
    def register_handler(method):
        OPERATIONS[name] = method, permission
        return method

    return register_handler


def make_user(login):
    return {"login": login, "type": "User"}


def make_error_reply(status, message):
    return Reply({"message": message}, status)


def zip_directory(directory):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in directory.iterdir():
            archive.write(path, path.name)
    return content.getvalue()


@dataclass
class PagedList:
    items: list
    key: str | None = None


@dataclass
class ApiCall:
    query: dict
    body: object
    headers: object
    permissions: dict
    user: dict


@dataclass
class Pull:
    raw: dict
    reviews: list = field(default_factory=list)
    events: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    # The commits that merging this pull request added to the base branch.
    commits: list = field(default_factory=list)

    @property
    def number(self):
        return self.raw["number"]

    @property
    def head(self):
        return self.raw["head"]["sha"]

    @property
    def comment(self):
        (body,) = (comment["body"] for comment in self.comments if comment["user"] == BOT)
        return body


class FakeGitHub:
    """A fake GitHub server. `origin` is the Project whose git repository it serves."""

    page_size = 100

    def __init__(self, origin):
        self.origin = origin
        self.server = LoopbackServer(self._handle_request)
        self.ids = itertools.count(1)
        # Stays earlier than the runner's clock, however many jobs a test runs, unless the test advances it by
        # a day.
        self.now = datetime.now(UTC) - timedelta(hours=12)
        self.collaborators = {"author": "write", "maintainer": "admin", "reader": "read"}
        self.owner = {"login": "octo-org", "type": "Organization"}
        # Users with write access through a team, who may be missing from the list that a workflow token gets.
        self.team = set()
        # Enterprise Server has no results service, and lists a run's artifacts only after the run completes.
        self.enterprise_server = False
        # The requests that the hourly rate limit still allows.
        self.remaining_requests = 1000
        self.results = FakeResultsService(self)
        self.tokens, self.pulls, self.runs, self.jobs, self.blobs = {}, {}, {}, {}, {}
        # The final state of each attempt, by run ID and attempt number.
        self.attempts = {}
        self.artifacts, self.statuses, self.releases, self.reruns = [], [], [], []
        # By operation ID, the injected replies to return before the normal reply.
        self.faults = {}
        self.violations = []

    @property
    def api_url(self):
        return self.server.url + ("/api/v3" if self.enterprise_server else "")

    def stop(self):
        self.server.stop()
        assert not self.violations, "\n".join(self.violations)

    def advance_clock(self, **delta):
        """Advance the fake clock by `timedelta(**delta)`, and return the new time in ISO 8601 format."""
        self.now += timedelta(**delta)
        return f"{self.now:%Y-%m-%dT%H:%M:%SZ}"

    def create_token(self, permissions, owner=BOT):
        token = f"ghs_{os.urandom(12).hex()}"
        self.tokens[token] = permissions, owner
        return token

    def add_artifact(self, run, name, content):
        """Add an artifact to `run`, replacing one with the same `name`, like actions/upload-artifact with
        `overwrite`.
        """
        self.artifacts = [
            existing
            for existing in self.artifacts
            if (existing["workflow_run"]["id"], existing["name"]) != (run["id"], name)
        ]
        workflow_run = {key: run[key] for key in ("id", "head_sha", "head_branch")}
        workflow_run |= {"repository_id": REPOSITORY_ID, "head_repository_id": run["head_repository"]["id"]}
        artifact = {
            "id": next(self.ids),
            "name": name,
            "expired": False,
            "created_at": self.advance_clock(seconds=1),
        }
        self.artifacts.insert(0, artifact | {"workflow_run": workflow_run})
        self.blobs[artifact["id"]] = content
        return self.artifacts[0]

    def get_status_states(self, commit):
        """Return the latest state of `commit` in each status context."""
        return {body["context"]: body["state"] for sha, body in self.statuses if sha == commit}

    def _handle_request(self, request):
        try:
            url = urlsplit(request.path)
            if url.path.startswith("/storage/"):
                assert "Authorization" not in request.headers, "the token followed a redirect"
                return Reply(self.blobs[int(url.path.removeprefix("/storage/"))])
            if url.path.startswith(SERVICE_PATH):
                return self.results.handle_service_request(request)
            if url.path.startswith("/blobs/"):
                return self.results.handle_blob_request(request)
            if url.path.startswith(f"/{REPOSITORY}/"):
                return self._handle_git_request(request, url)
            if url.path == ("/api/graphql" if self.enterprise_server else "/graphql"):
                assert request.json == {"query": "{viewer{login}}"}
                _, user = self.tokens[request.headers["Authorization"].removeprefix("Bearer ")]
                return {"data": {"viewer": {"login": user["login"]}}}
            return self._handle_api_request(request, url)
        except Exception:
            self.violations.append(traceback.format_exc())
            return make_error_reply(422, "Validation Failed")

    def _handle_git_request(self, request, url):
        valid_headers = [
            f"Basic {base64.b64encode(f'x-access-token:{token}'.encode()).decode()}" for token in self.tokens
        ]
        received_headers = request.headers.get_all("Authorization", [])
        if len(received_headers) != 1 or received_headers[0] not in valid_headers:
            return make_error_reply(400 if received_headers[1:] else 401, "Bad credentials")
        variables = {
            "GIT_PROJECT_ROOT": str(self.origin.path),
            "GIT_HTTP_EXPORT_ALL": "1",
            "PATH_INFO": url.path.removeprefix(f"/{REPOSITORY}"),
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": request.method,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        command = ["git", "http-backend"]
        result = subprocess.run(command, input=request.body, env=os.environ | variables, capture_output=True)
        head, _, body = result.stdout.partition(b"\r\n\r\n")
        return Reply(body, headers=dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def _handle_api_request(self, request, url):
        path = url.path.removeprefix("/api/v3").replace(
            f"/repositories/{REPOSITORY_ID}/", f"/repos/{REPOSITORY}/"
        )
        name, values = find_operation(request.method, path)
        assert path.startswith(f"/repos/{REPOSITORY}/")
        assert request.headers["User-Agent"]
        query = dict(parse_qsl(url.query))
        body = request.json if request.headers["Content-Type"] == "application/json" else None
        check_request(name, query, body)
        if self.faults.get(name):
            return self.faults[name].pop(0)
        if not self.remaining_requests:
            headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 1800}
            return Reply({"message": "API rate limit exceeded for installation"}, 403, headers)
        self.remaining_requests -= 1
        grant = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if grant is None:
            return make_error_reply(401, "Bad credentials")
        method, permission = OPERATIONS[name]
        scope, _, level = (permission or "").partition(": ")
        if permission and grant[0].get(scope) not in (level, "write"):
            return make_error_reply(403, "Resource not accessible by integration")
        call = ApiCall(query, request.body if body is None else body, request.headers, *grant)
        reply = method(self, call, *(unquote(v) if isinstance(v, str) else v for v in values))
        reply = self._paginate(reply, path, query) if isinstance(reply, PagedList) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        if reply.status < 300:
            check_reply(name, reply.body)
        return reply

    def _paginate(self, paged_list, path, query):
        size, page = int(query.get("per_page", 30)), int(query.get("page", 1))
        assert size <= 100
        size = min(size, self.page_size)
        items, headers = paged_list.items[(page - 1) * size : page * size], {}
        if page * size < len(paged_list.items):
            path = path.replace(f"/repos/{REPOSITORY}/", f"/repositories/{REPOSITORY_ID}/")
            headers["Link"] = f'<{self.api_url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'
        return Reply({paged_list.key: items} if paged_list.key else items, headers=headers)

    def _redirect_to_blob(self, blob_id):
        return Reply(status=302, headers={"Location": f"{self.server.url}/storage/{blob_id}"})

    @register_operation("actions/list-artifacts-for-repo", "actions: read")
    def list_artifacts(self, call):
        return PagedList(
            [artifact for artifact in self.artifacts if artifact["name"] == call.query["name"]], "artifacts"
        )

    @register_operation("actions/list-workflow-run-artifacts", "actions: read")
    def list_run_artifacts(self, call, run_id):
        is_hidden = self.enterprise_server and self.runs[run_id]["status"] != "completed"
        run_artifacts = [artifact for artifact in self.artifacts if artifact["workflow_run"]["id"] == run_id]
        return PagedList([] if is_hidden else run_artifacts, "artifacts")

    @register_operation("actions/download-artifact", "actions: read")
    def download_artifact(self, call, artifact_id, archive_format):
        assert archive_format == "zip"
        return (
            self._redirect_to_blob(artifact_id)
            if artifact_id in self.blobs
            else make_error_reply(410, "Artifact has expired")
        )

    @register_operation("actions/get-workflow-run", "actions: read")
    def get_run(self, call, run_id):
        return self.runs[run_id]

    @register_operation("actions/get-workflow-run-attempt", "actions: read")
    def get_attempt(self, call, run_id, number):
        return self.attempts[run_id, number]

    @register_operation("actions/list-workflow-runs-for-repo", "actions: read")
    def list_runs(self, call):
        def matches_query(run):
            run_fields = {
                "head_sha": run["head_sha"],
                "branch": run["head_branch"],
                "actor": run["actor"]["login"],
            }
            return all(call.query.get(key, value) == value for key, value in run_fields.items())

        return PagedList([run for run in reversed(self.runs.values()) if matches_query(run)], "workflow_runs")

    @register_operation("actions/list-jobs-for-workflow-run", "actions: read")
    def list_jobs(self, call, run_id):
        return PagedList(
            [{"name": name, "conclusion": conclusion} for name, conclusion in self.jobs[run_id].items()],
            "jobs",
        )

    @register_operation("actions/re-run-workflow", "actions: write")
    @register_operation("actions/re-run-workflow-failed-jobs", "actions: write")
    def rerun_workflow(self, call, run_id):
        if self.runs[run_id]["status"] != "completed":
            return make_error_reply(403, "This workflow is already running")
        if self.now - datetime.fromisoformat(self.runs[run_id]["created_at"]) > timedelta(days=30):
            return make_error_reply(403, "This workflow run is too old to retry")
        self.runs[run_id].update(status="queued", conclusion=None)
        self.reruns.append(run_id)
        return Reply({}, 201)

    @register_operation("repos/list-commits", "contents: read")
    def list_commits(self, call):
        paths = [call.query["path"]] if "path" in call.query else []
        log = self.origin.run_git("log", "--format=%H %T %aI %cI", call.query["sha"], "--", *paths)
        return PagedList(
            [
                {
                    "sha": sha,
                    "commit": {
                        "tree": {"sha": tree},
                        "author": {"date": authored},
                        "committer": {"date": committed},
                    },
                }
                for sha, tree, authored, committed in map(str.split, log.splitlines())
            ]
        )

    @register_operation("repos/compare-commits-with-basehead", "contents: read")
    def compare_commits(self, call, basehead):
        base, head = self.origin.run_git("rev-parse", *(f"{ref}^0" for ref in basehead.split("..."))).split()
        if not set(self.origin.run_git("rev-list", base).split()).intersection(
            self.origin.run_git("rev-list", head).split()
        ):
            return make_error_reply(404, f"No common ancestor between {base} and {head}.")
        merge_base = self.origin.run_git("merge-base", base, head)
        status = "identical" if base == head else {base: "ahead", head: "behind"}.get(merge_base, "diverged")
        ahead_by = int(self.origin.run_git("rev-list", "--count", f"{base}..{head}"))
        commits = {"base_commit": {"sha": base}, "merge_base_commit": {"sha": merge_base}}
        return {"status": status, "ahead_by": ahead_by, **commits}

    @register_operation("repos/create-commit-status", "statuses: write")
    def create_status(self, call, sha):
        assert len(call.body["description"]) <= 140
        assert len(call.body["context"]) <= 255
        self.statuses.append((sha, call.body | {"created_at": self.advance_clock()}))
        return Reply({"id": next(self.ids)}, 201)

    @register_operation("repos/list-commit-statuses-for-ref", "statuses: read")
    def list_statuses(self, call, ref):
        return PagedList([body for sha, body in reversed(self.statuses) if sha == ref])

    @register_operation("repos/get-collaborator-permission-level")
    def get_permission(self, call, login):
        return {"permission": self.collaborators.get(login, "none")}

    @register_operation("repos/list-collaborators")
    def list_collaborators(self, call):
        collaborators = [entry for entry in self.collaborators.items() if entry[0] not in self.team]
        return PagedList(
            [make_user(login) | {"permissions": {"push": level != "read"}} for login, level in collaborators]
        )

    @register_operation("pulls/get", "pull-requests: read")
    def get_pull(self, call, number):
        return self.pulls[number].raw

    @register_operation("pulls/list", "pull-requests: read")
    def list_pulls(self, call):
        return PagedList([pull.raw for pull in reversed(self.pulls.values()) if not pull.raw["merged_at"]])

    @register_operation("repos/list-pull-requests-associated-with-commit", "pull-requests: read")
    def list_pulls_of_commit(self, call, sha):
        return PagedList([pull.raw for pull in self.pulls.values() if sha in pull.commits])

    @register_operation("pulls/list-reviews", "pull-requests: read")
    def list_reviews(self, call, number):
        return PagedList(self.pulls[number].reviews)

    @register_operation("issues/list-events", "pull-requests: read")
    def list_events(self, call, number):
        return PagedList(self.pulls[number].events)

    @register_operation("issues/list-comments", "pull-requests: read")
    def list_comments(self, call, number):
        return PagedList(self.pulls[number].comments)

    @register_operation("issues/create-comment", "pull-requests: write")
    def create_comment(self, call, number):
        self.pulls[number].comments.append({"id": (comment_id := next(self.ids)), "user": call.user})
        return Reply(self.update_comment(call, comment_id), 201)

    @register_operation("issues/update-comment", "pull-requests: write")
    def update_comment(self, call, comment_id):
        assert len(call.body["body"].encode()) <= 65_536
        (comment,) = (
            candidate
            for pull in self.pulls.values()
            for candidate in pull.comments
            if candidate["id"] == comment_id
        )
        comment.update(call.body)
        return comment

    @register_operation("repos/list-releases", "contents: read")
    def list_releases(self, call):
        can_see_drafts = call.permissions["contents"] == "write"
        return PagedList(
            [release for release in reversed(self.releases) if can_see_drafts or not release["draft"]]
        )

    @register_operation("repos/create-release", "contents: write")
    def create_release(self, call):
        assets_url = f"{self.api_url}/repos/{REPOSITORY}/releases/{(release_id := next(self.ids))}/assets"
        extra = {
            "id": release_id,
            "assets": [],
            "published_at": None,
            "upload_url": assets_url + "{?name,label}",
        }
        self.releases.append(call.body | extra)
        return Reply(self.releases[-1], 201)

    @register_operation("repos/upload-release-asset", "contents: write")
    def upload_asset(self, call, release_id):
        (release,) = (candidate for candidate in self.releases if candidate["id"] == release_id)
        assert call.headers["Content-Type"] == "application/zip"
        # The fake models immutable releases.
        if not release["draft"] or any(
            existing["name"] == call.query["name"] for existing in release["assets"]
        ):
            return make_error_reply(422, "Validation Failed")
        asset = {"id": next(self.ids), "name": call.query["name"], "state": "uploaded"}
        release["assets"].append(asset | {"created_at": self.advance_clock(seconds=1)})
        self.blobs[asset["id"]] = call.body
        return Reply(asset, 201)

    @register_operation("repos/get-release-asset", "contents: read")
    def get_asset(self, call, asset_id):
        assert call.headers["Accept"] == "application/octet-stream"
        return self._redirect_to_blob(asset_id)
