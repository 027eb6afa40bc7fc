import signal
from contextlib import closing
from http.client import HTTPConnection

import jsonschema
import pytest
import requests
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import text

from raghelm_action.observability import latest_ragops_summary
from raghelm_action.server.access import AccessControl, require_admin
from tests.support.dashboard import serve_dashboard
from tests.support.run_factory import make_run

LATEST_PATH = "/metrics/ragops/latest"
READ_TOKEN, ADMIN_TOKEN = "read-0123456789abcdef", "admin-0123456789abcdef"


def build_bearer_header(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.slow
def test_serve_returns_404_until_store_has_evidence(project, tmp_path):
    with project.spawn_cli("serve", "--port", 0) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert requests.get(f"{url}{LATEST_PATH}?target_name=bot").status_code == 404
            assert requests.get(f"{url}/badge.json?target_name=bot").json()["message"] == "no evidence"
            assert "No run is stored yet" in requests.get(url).text
            assert not list(project.path.iterdir())
            assert "cannot listen" in project.run_cli("serve", "--port", url.rpartition(":")[2]).stderr
            project.run_cli("store", "add", make_run(tmp_path).path)
            assert requests.get(f"{url}{LATEST_PATH}?target_name=bot").json()["decision"] == "ship"
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.wait(), server.stderr.read()) == (0, "")


@pytest.mark.slow
def test_api_returns_summary_badges_and_error_statuses(store, store_location, add_run):
    add_run("ship", days_ago=1, release_candidate="v1")
    add_run("block", release_candidate="v2")
    with serve_dashboard(store_location) as url:

        def fetch_path(path, **query):
            return requests.get(url + path, {"target_name": "bot", **query})

        latest = fetch_path(LATEST_PATH).json()
        assert latest == latest_ragops_summary(store, "bot")
        assert (latest["decision"], latest["badge_eligible"]) == ("block", False)
        spec = requests.get(f"{url}/openapi.json").json()
        jsonschema.validate(latest, {"$ref": "#/components/schemas/RagopsSummary", **spec})
        assert fetch_path(LATEST_PATH, release_candidate="v1").json()["badge_eligible"] is True
        for name in ("target_name", "release_candidate", "suite"):
            assert {
                fetch_path(LATEST_PATH, **{name: value}).status_code for value in ("' OR 1=1 --", "\0")
            } == {404}
        assert fetch_path(LATEST_PATH, target_name=None).json() == {"detail": "The URL needs `target_name`."}
        image = fetch_path("/badge.svg")
        assert (image.headers["Content-Type"], image.headers["Cache-Control"]) == (
            "image/svg+xml",
            "no-store",
        )
        assert "raghelm: block" in image.text
        assert fetch_path("/badge.json", suite="", release_candidate="").json()["message"] == "block"
        assert fetch_path("/badge.json", release_candidate="v1").json()["label"] == "raghelm v1"
        with store.database.write() as connection:
            connection.execute(text("DROP TABLE scorecards"))
        assert {fetch_path(path).status_code for path in (LATEST_PATH, "/badge.svg", "/")} == {503}


def test_loopback_server_accepts_only_loopback_host_headers(tmp_path):
    with serve_dashboard(tmp_path / "store.sqlite3") as url:

        def get_status_code(host):
            return requests.get(url, headers={"Host": host}).status_code

        assert {
            get_status_code(host) for host in ("localhost:8000", "LOCALHOST", "127.0.0.1:1", "[::1]:80")
        } == {200}
        rejected_hosts = (
            "example.com",
            "localhost.example.com",
            "127.0.0.1.example.com",
            "x@localhost",
            "192.0.2.1",
            "",
        )
        assert {get_status_code(host) for host in rejected_hosts} == {400}


@pytest.mark.parametrize("access", [{"host": "0.0.0.0"}, {"allowed_hosts": ["evidence.example"]}])
def test_non_loopback_server_requires_token_on_every_path(tmp_path, access):
    with serve_dashboard(tmp_path / "store.sqlite3", **access, admin_token=ADMIN_TOKEN) as url:
        paths = (
            "/",
            LATEST_PATH,
            "/badge.svg",
            "/docs",
            "/openapi.json",
            "/applications",
            "/nothing",
        )
        assert {requests.get(url + path).status_code for path in paths} == {401}
        invalid_headers = [
            build_bearer_header(""),
            build_bearer_header(ADMIN_TOKEN[:-1]),
            build_bearer_header("é"),
            {"Authorization": "Basic é!"},
        ]
        assert {requests.get(url, headers=headers).status_code for headers in invalid_headers} == {401}
        assert requests.get(url, headers=build_bearer_header(ADMIN_TOKEN)).ok
        assert requests.get(url, auth=("anyone", ADMIN_TOKEN)).ok
        hostname_response = requests.get(
            url, headers=build_bearer_header(ADMIN_TOKEN) | {"Host": "evidence.example:443"}
        )
        assert hostname_response.ok == ("allowed_hosts" in access)


def test_public_badge_exposes_only_badge_paths(tmp_path):
    with serve_dashboard(tmp_path / "store.sqlite3", read_token=READ_TOKEN, public_badge=True) as url:
        responses = [
            requests.get(f"{url}{path}?target_name=bot")
            for path in ("/badge.svg", "/badge.json", LATEST_PATH, "/")
        ]
        assert [response.status_code for response in responses] == [200, 200, 401, 401]
        assert requests.get(url, headers=build_bearer_header(READ_TOKEN)).ok


def test_serve_refuses_to_start_without_valid_token(project):
    for options, env, cause in [
        (["--host", "0.0.0.0"], {}, "needs a token"),
        (["--host", ""], {}, "needs a token"),
        (["--allow-host", "evidence.example"], {}, "needs a token"),
        (["--allow-host", "*"], {"RAGHELM_READ_TOKEN": READ_TOKEN}, "takes a hostname"),
        ([], {"RAGHELM_ADMIN_TOKEN": "short"}, "too short"),
    ]:
        result = project.run_cli("serve", "--port", 0, *options, env=env)
        assert (result.exit_code, cause in result.stderr) == (2, True)


def test_cross_site_post_is_refused(tmp_path):
    with serve_dashboard(tmp_path / "store.sqlite3") as url:
        for headers in (
            {"Sec-Fetch-Site": "same-site"},
            {"Origin": "http://example.com"},
            {"Origin": "null"},
        ):
            assert requests.post(url, headers=headers).status_code == 403
        assert requests.post(url, headers={"Origin": url}).status_code == 405


def test_oversized_or_chunked_body_is_refused_before_reading(tmp_path):
    with serve_dashboard(tmp_path / "store.sqlite3") as url:
        for headers, status in [({"Content-Length": 5 << 20}, 413), ({"Transfer-Encoding": "chunked"}, 411)]:
            with closing(HTTPConnection(url.removeprefix("http://"))) as client:
                client.request("POST", "/", headers=headers)
                assert client.getresponse().status == status


def test_admin_token_is_accepted_as_bearer_but_not_basic_or_query():
    app = FastAPI()
    app.post("/", dependencies=[Depends(require_admin)])(lambda: None)
    app.state.access = AccessControl(read_token=READ_TOKEN, admin_token=ADMIN_TOKEN)
    client = TestClient(app)
    assert client.post("/", headers=build_bearer_header(ADMIN_TOKEN)).is_success
    rejected_options = [
        {},
        {"headers": build_bearer_header(READ_TOKEN)},
        {"auth": ("admin", ADMIN_TOKEN)},
        {"params": {"token": ADMIN_TOKEN}},
    ]
    assert {client.post("/", **options).status_code for options in rejected_options} == {401}
    app.state.access = AccessControl()
    assert client.post("/", data={"token": ""}).status_code == 403


def test_server_detects_replaced_or_deleted_store_file(project, tmp_path):
    served_path, replacement_path = tmp_path / "served.sqlite3", tmp_path / "newer.sqlite3"
    for path, quality in ((served_path, "ship"), (replacement_path, "block")):
        bundle = make_run(tmp_path, quality)
        project.run_cli("store", "add", bundle.path, env={"RAGHELM_OBSERVABILITY_DB": str(path)})
    with serve_dashboard(served_path) as url:

        def get_badge_message():
            return requests.get(f"{url}/badge.json?target_name=bot").json()["message"]

        assert get_badge_message() == "ship"
        replacement_path.replace(served_path)
        assert get_badge_message() == "block"
        served_path.unlink()
        assert get_badge_message() == "no evidence"
