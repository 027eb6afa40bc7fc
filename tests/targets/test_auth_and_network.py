"""Tests of auth tokens, proxies, certificates and secret masking for HTTP targets."""

import sys
from base64 import b64encode
from contextlib import closing, suppress
from urllib.parse import parse_qs

import pytest

from raghelm_action.github.client import Client, GitHubError
from raghelm_action.transport.network import get_proxy_url
from raghelm_action.transport.secrets import Secrets
from tests.support.bundles import read_all_text
from tests.support.server import LoopbackServer, Reply, create_certificate

EMPTY_NO_PROXY_ENV = {"no_proxy": "", "NO_PROXY": ""}


def build_correct_response(request):
    return {"answer": "a" + request.json["query"][1:]}


class OAuth2Server:
    """A fake target and its token endpoint. Each token expires after 20 responses."""

    def __init__(self, *, requires_basic_auth=False, max_valid_tokens=99, expiry_status=401):
        self.expiry_status = expiry_status
        self.issued_count, self.response_count, self.requires_basic_auth, self.max_valid_tokens = (
            0,
            0,
            requires_basic_auth,
            max_valid_tokens,
        )

    def __call__(self, request):
        authorization = request.headers["Authorization"]
        if request.path == "/token":
            form = parse_qs(request.body.decode())
            assert (form["grant_type"], form["scope"]) == (["client_credentials"], ["ask"])
            has_basic_credentials = authorization == "Basic " + b64encode(b"gate:s3cret%2Bvalue").decode()
            if not (
                has_basic_credentials
                if self.requires_basic_auth
                else form.get("client_secret") == ["s3cret+value"]
            ):
                return Reply({"error": "invalid_client", "got": request.body.decode()}, 401)
            self.issued_count, self.response_count = self.issued_count + 1, 0
            return {"access_token": f"issued-{self.issued_count}"}
        if (
            authorization != f"Bearer issued-{self.issued_count}"
            or self.response_count >= 20
            or self.issued_count > self.max_valid_tokens
        ):
            return Reply({"error": f"{authorization} has expired"}, self.expiry_status)
        self.response_count += 1
        return build_correct_response(request)


def configure_oauth2(project, server):
    oauth2 = {
        "token_url": server.url + "/token",
        "client_id": "gate",
        "client_secret": "${PIN}",
        "scope": "ask",
    }
    project.write_default_files(50).write_config({"http": {"url": server.url, "auth": {"oauth2": oauth2}}})


@pytest.mark.parametrize(("requires_basic_auth", "expiry_status"), [(False, 401), (True, 403)])
def test_token_is_refreshed_once_per_expiry(project, start_server, requires_basic_auth, expiry_status):
    configure_oauth2(
        project,
        start_server(
            oauth2_server := OAuth2Server(
                requires_basic_auth=requires_basic_auth, expiry_status=expiry_status
            )
        ),
    )
    result = project.run_suite("--passes", 1, env={"PIN": "s3cret+value"})
    assert (result.exit_code, result.get_metric_value("retry_rate"), oauth2_server.issued_count) == (0, 0, 3)


def test_revoked_credentials_exit_2_and_run_is_resumable(project, start_server):
    configure_oauth2(project, start_server(oauth2_server := OAuth2Server(max_valid_tokens=1)))
    stopped_result = project.run_suite("--passes", 1, env={"PIN": "s3cret+value"})
    assert (stopped_result.exit_code, stopped_result.bundle, "*** has expired" in stopped_result.stderr) == (
        2,
        None,
        True,
    )
    oauth2_server.max_valid_tokens = 99
    resumed_result = project.run_suite("--passes", 1, "--resume", env={"PIN": "s3cret+value"})
    assert (resumed_result.exit_code, resumed_result.manifest["eval"]["resumed"]) == (0, True)
    assert "issued-" not in stopped_result.output + read_all_text(project.path)


def test_rejected_client_secret_is_masked(project, start_server):
    configure_oauth2(project, start_server(OAuth2Server()))
    result = project.run_suite(env={"PIN": "wrong secret"})
    assert (result.exit_code, "invalid_client" in result.stderr, "wrong" in result.stderr) == (2, True, False)


@pytest.mark.parametrize(
    ("script", "expected_exit_code", "expected_message"),
    [
        ("print('tok-123456', end='')", 0, ""),
        ("print('tok-123456'); exit('log in first')", 2, "log in first"),
        ("print('Your token:'); print('tok-123456')", 2, "more than one line"),
    ],
)
def test_auth_command_output_is_validated_and_used_as_token(
    project, start_server, script, expected_exit_code, expected_message
):
    server = start_server(
        lambda request: (
            build_correct_response(request)
            if request.headers["Authorization"] == "Bearer tok-123456"
            else Reply({}, 401)
        )
    )
    project.write_default_files().write_config(
        {"http": {"url": server.url, "auth": {"command": [sys.executable, "-c", script]}}}
    )
    result = project.run_suite()
    assert (result.exit_code, expected_message in result.stderr, "tok-123456" in result.output) == (
        expected_exit_code,
        True,
        False,
    )


def test_https_proxy_receives_no_target_credentials(project, start_server):
    proxy = start_server(lambda request: Reply({}, 403))
    headers = {"Authorization": "Bearer ${PIN}", "X-Api-Key": "${PIN}"}
    project.write_default_files(1).write_config(
        {"http": {"url": "https://target.invalid", "headers": headers}, "retries": 0}
    )
    proxy_address = proxy.url.replace("http://", "me:proxy-word@")
    result = project.run_suite(
        env={"PIN": "hunter2-hunter2", "https_proxy": proxy_address, **EMPTY_NO_PROXY_ENV}
    )
    assert {request.method for request in proxy.requests} == {"CONNECT"}
    assert not any("hunter2" in str(request.headers) for request in proxy.requests)
    assert (result.exit_code, "proxy-word" in result.output) == (2, False)


@pytest.mark.parametrize(
    ("host", "is_direct"),
    [
        ("10.1.2.3", True),
        ("11.1.2.3", False),
        ("[fd00::1]", True),
        ("a.corp.test", True),
        ("corp.example", False),
    ],
)
def test_no_proxy_matches_host_names_and_cidr_ranges(monkeypatch, host, is_direct):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".corp.test, 10.0.0.0/8,fd00::/8")
    assert get_proxy_url(f"https://{host}:8443/ask") == (None if is_direct else "http://proxy.test:3128")


def test_private_ca_is_trusted_via_either_environment_variable(project, tmp_path):
    tls_context, certificate = create_certificate(tmp_path, "private")
    server = LoopbackServer(build_correct_response, tls_context)
    project.write_default_files(1).write_config({"http": server.url, "retries": 0})
    unset_variables = dict.fromkeys(("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"))
    exit_codes = [
        project.run_suite(env=unset_variables | {name: str(certificate)}).exit_code
        for name in (*unset_variables, "UNRELATED")
    ]
    server.stop()
    assert exit_codes == [0, 0, 2]


def test_private_ca_without_strict_x509_extensions_is_trusted(project, tmp_path, monkeypatch):
    _, ca_certificate = create_certificate(tmp_path, "authority")
    tls_context, _ = create_certificate(
        tmp_path, "leaf", "-CA", ca_certificate, "-CAkey", tmp_path / "authority.key"
    )
    server = LoopbackServer(
        lambda request: build_correct_response(request) if request.body else {"id": 1}, tls_context
    )
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(ca_certificate))
    project.write_default_files(1).write_config({"http": server.url, "retries": 0})
    with closing(Client(server.url, "o/r", "")) as client:
        assert (project.run_suite().exit_code, client.get("pulls/1", "")) == (0, {"id": 1})
    server.stop()


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
def test_github_client_trusts_public_cas_in_addition_to_private_ca(tmp_path, monkeypatch, variable):
    certificates = {name: create_certificate(tmp_path, name) for name in ("public", "private", "unknown")}
    monkeypatch.setattr("requests.utils.DEFAULT_CA_BUNDLE_PATH", str(certificates["public"][1]))
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv(variable, str(certificates["private"][1]))
    trusted_names = []
    for name, (tls_context, _) in certificates.items():
        server = LoopbackServer(lambda request, name=name: {"name": name}, tls_context)
        with suppress(GitHubError), closing(Client(server.url, "o/r", "")) as client:
            trusted_names.append(client.get("pulls/1", "")["name"])
        server.stop()
    assert trusted_names == ["public", "private"]


SECRET_NAMES = (
    "STRIPEKEY GH_PAT PGPASSWORD DB_PASS OPENAI_API_KEY apiKey HF_TOKEN MYSQL_PWD SENTRY_DSN AUTH0_ID"
)
NON_SECRET_NAMES = (
    "COMPASS MONKEY BYPASS PATH PATTERN AUTHOR PWD OLDPWD KEYBOARD TOKENIZERS_PARALLELISM MAX_TOKENS"
)


@pytest.mark.parametrize("name", [*SECRET_NAMES.split(), *NON_SECRET_NAMES.split()])
def test_only_variables_with_secret_like_names_are_masked(monkeypatch, name):
    monkeypatch.setenv(name, "billing")
    assert Secrets().mask("billing-faq") == ("***-faq" if name in SECRET_NAMES.split() else "billing-faq")
