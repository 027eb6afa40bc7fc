import random
import time
import zipfile

import pytest

from raghelm_action.contracts.errors import InputError
from raghelm_action.github import artifacts, runner
from raghelm_action.github.client import Client, GitHubError
from tests.support.fake_github_runner import parse_workflow_commands, read_outputs
from tests.support.server import Reply


@pytest.fixture
def sleep_durations(monkeypatch):
    durations = []
    monkeypatch.setattr(time, "sleep", durations.append)
    return durations


@pytest.fixture
def create_client(start_server):
    def start_server_and_client(*replies):
        queue = list(replies)
        server = start_server(lambda request: queue.pop(0) if queue[1:] else queue[0])
        return Client(server.url, "o/r", "ghs_token"), server

    return start_server_and_client


def test_rate_limit_wait_follows_response_headers(create_client, sleep_durations):
    exhausted_headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 100}
    secondary_limit_reply = Reply({"message": "You have exceeded a secondary rate limit"}, 403)
    client, _ = create_client(
        secondary_limit_reply,
        Reply({}, 429, {"retry-after": 7}),
        Reply({}, 403, exhausted_headers),
        {"id": 1},
    )
    assert client.send_json("POST", "statuses/a", "statuses: write", {}) == {"id": 1}
    assert sleep_durations[:2] == [60, 7]
    assert 0 < sleep_durations[2] <= 101


@pytest.mark.slow
@pytest.mark.parametrize(
    ("retry_after", "expected_wait"),
    [("", "4 minutes"), (0, "1 minute"), (20, "1 minute"), (3600, "60 minutes")],
)
def test_persistent_rate_limit_raises_within_wait_budget(
    create_client, sleep_durations, retry_after, expected_wait
):
    headers = {"retry-after": retry_after}
    client, _ = create_client(Reply({}, 429, headers))
    with pytest.raises(GitHubError, match="rate limit") as raised:
        client.get("pulls/1", "pull-requests: read")
    assert raised.value.remedy == f"Run the job again in {expected_wait}."
    assert sum(sleep_durations) <= 300


def test_get_is_retried_and_post_is_not(create_client, sleep_durations):
    client, _ = create_client(Reply({}, 502), Reply(status=0), {"id": 1})
    assert client.get("pulls/1", "pull-requests: read") == {"id": 1}
    client, server = create_client(Reply({}, 502), {"id": 1})
    with pytest.raises(GitHubError, match="502"):
        client.send_json("POST", "issues/1/comments", "pull-requests: write", {})
    assert len(server.requests) == 1


def test_token_is_not_sent_to_other_hosts(create_client, start_server):
    other_server = start_server(lambda request: {"id": 1})
    client, server = create_client(Reply(status=302, headers={"Location": other_server.url}))
    client.get("pulls/1", "pull-requests: read")
    assert server.requests[0].headers["Authorization"] == "Bearer ghs_token"
    assert "Authorization" not in other_server.requests.pop().headers

    client, _ = create_client(Reply([{}], headers={"Link": f'<{other_server.url}/page>; rel="next"'}))
    with pytest.raises(GitHubError, match="another host"):
        list(client.iter_items("pulls", "pull-requests: read"))
    assert other_server.requests == []


def test_truncated_download_raises(create_client, tmp_path):
    client, _ = create_client(Reply(b"half", headers={"Content-Length": 8}))
    with pytest.raises(GitHubError, match="interrupted"):
        client.download_file("actions/artifacts/1/zip", "actions: read", tmp_path / "a.zip")


def test_extraction_stays_in_directory_and_enforces_size_limit(tmp_path, monkeypatch):
    def build_and_extract(name, files, method=zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(tmp_path / name, "w", method) as archive:
            for file, content in files.items():
                archive.writestr(file, content)
        return artifacts.extract_archive(tmp_path / name)

    link = zipfile.ZipInfo("link")
    link.external_attr = 0o120777 << 16
    directory = build_and_extract("a.zip", {"../outside": "x", link: ".."})
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
    assert not (directory / "link").is_symlink()
    monkeypatch.setattr(artifacts, "MAX_ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match="past the limit"):
        build_and_extract("b.zip", {"one": "0" * 600, "two": "0" * 600})
    with pytest.raises(InputError, match="deflate"):
        build_and_extract("c.zip", {"one": "0"}, zipfile.ZIP_BZIP2)


def test_logs_annotations_and_outputs_escape_workflow_commands(capsys, monkeypatch, tmp_path):
    fragments = [
        "\n",
        "\r",
        "::",
        "error",
        "##[",
        "]",
        "%0A",
        "%",
        ",",
        "file=",
        " ",
        "<<",
        "é",
        "stop-commands",
    ]
    rng, output_path = random.Random(4), tmp_path / "outputs"
    monkeypatch.setenv("GITHUB_OUTPUT", str(output_path))
    for _ in range(300):
        text = "".join(rng.choices(fragments, k=12))
        output_path.write_text("")
        runner.write_log(text)
        runner.write_annotation("error", text, title=text)
        runner.set_outputs({"reason": text.replace("\r", "")})
        assert list(parse_workflow_commands(capsys.readouterr().out)) == [("error", {"title": text}, text)]
        assert read_outputs(output_path) == {"reason": text.replace("\r", "")}
