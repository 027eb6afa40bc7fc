"""`run`, `store` and `history` with a store."""

import json
import shutil
import socket
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import inspect, text

from raghelm_action.storage.location import Location
from raghelm_action.workflows.store import resolve_store_location as find_store
from tests.support.bundles import edit_json, read_all_text, rehash_bundle
from tests.support.project import make_numbered_cases
from tests.support.run_factory import make_run

STORE_VARIABLE = "RAGHELM_OBSERVABILITY_DB"


def read_history(project, *options):
    return json.loads(project.run_cli("history", "--json", *options).stdout)


@pytest.mark.slow
def test_run_is_recorded_and_fresh_clone_finds_baseline_in_store(project, store_location):
    base = project.write_default_files().commit_all()
    first = project.run_suite()
    traces = (first.bundle / "traces.jsonl").read_bytes()
    project.write_app(wrong=[0, 1, 2])
    dirty = project.run_suite()
    expected = [dirty.manifest["run_id"], first.manifest["run_id"]]
    project.commit_all()
    shutil.rmtree(project.path / ".raghelm")
    second = project.run_suite("--base", base)
    assert (second.exit_code, second.manifest["baseline"]["run_id"]) == (1, expected[1])
    assert (second.bundle / "baseline_traces.jsonl").read_bytes() == traces
    assert [run["run_id"] for run in read_history(project)] == [second.manifest["run_id"], *expected]


@pytest.mark.slow
def test_shards_are_refused_and_merged_run_is_recorded(project, store_location):
    project.write_default_files().commit_all()
    shards = [project.run_suite("--shard", f"{index}/2").bundle for index in (1, 2)]
    add_result = project.run_cli("store", "add", shards[0])
    assert (add_result.exit_code, read_history(project)) == (1, [])
    assert "shard 1 of 2, not a verdict" in add_result.stderr
    merged = project.run_cli("merge", *shards, "--out", "merged")
    assert [run["run_id"] for run in read_history(project)] == [merged.manifest["run_id"]]


@pytest.mark.slow
def test_store_add_verifies_bundles_and_export_round_trips(project, store_location, tmp_path):
    shipped, blocked, forged = (make_run(tmp_path, decision).path for decision in ("ship", "block", "review"))
    edit_json(forged / "scorecard.json", lambda scorecard: scorecard.update(decision="ship"))
    rehash_bundle(forged)
    result = project.run_cli("store", "add", forged, shipped, tmp_path / "absent", blocked, shipped)
    assert result.exit_code == 1
    assert "but the traces give review" in result.stderr
    assert "no such directory" in result.stderr
    assert [line.partition(":")[0] for line in result.stdout.splitlines()] == [
        "Added",
        "Added",
        "Already stored",
    ]
    assert [(run["decision"], run["verified"]) for run in read_history(project)] == [
        ("block", True),
        ("ship", True),
    ]
    assert project.run_cli("store", "add", blocked).exit_code == 0

    exported = project.run_cli("store", "export", blocked.name, "--out", "out").bundle
    assert {file.name: file.read_bytes() for file in exported.iterdir()} == {
        file.name: file.read_bytes() for file in blocked.iterdir()
    }
    assert "already exists" in project.run_cli("store", "export", shipped.name, "--out", "out").stderr
    assert "has no run" in project.run_cli("store", "export", "nope", "--out", "other").stderr

    edit_json(shipped / "manifest.json", lambda manifest: manifest["source_control"].update(git_sha="f" * 40))
    rehash_bundle(shipped)
    assert "other content under the same id" in project.run_cli("store", "add", shipped).stderr


@pytest.mark.slow
def test_history_lists_runs_and_trends(project, add_run):
    for days_ago, quality in enumerate([0.3, 0.9, 0.8]):
        add_run(quality, days_ago=days_ago, release_candidate=f"\x1b[31mv{days_ago}")
    add_run(target="other", mode="staging", suite="smoke", days_ago=9)
    output = project.run_cli("history", "bot").stdout
    lines = [" ".join(line.split()) for line in output.splitlines()]
    assert [line.split()[0] for line in lines[lines.index("Runs") + 2 :][:3]] == ["block", "ship", "ship"]
    assert "ndcg@10 0.300 -0.600 ≥ 0.600 ▇█▁" in lines
    assert "\x1b" not in output
    for options, expected_count in [
        (["--mode", "staging"], 1),
        (["--suite", "golden"], 3),
        (["--limit", 2], 2),
    ]:
        assert len(read_history(project, *options)) == expected_count
    assert "No stored run matches" in project.run_cli("history", "--release-candidate", "v9").stdout
    typo_result = project.run_cli("history", "bto")
    assert (typo_result.exit_code, "Did you mean 'bot'?" in typo_result.stderr) == (2, True)


@pytest.mark.slow
def test_query_answer_and_passage_text_is_not_stored_in_database(project, store, start_server, tmp_path):
    def handle_request(request):
        retrieved = [{"id": "d1", "text": "MARKER chunk"}, "a MARKER passage used as its own id"]
        return {"answer": "MARKER answer", "retrieved": retrieved}

    cases = [
        case | {"query": f"MARKER {case['id']}", "expected_answer": "MARKER"}
        for case in make_numbered_cases(4)
    ]
    project.write_default_files().write_file("cases.jsonl", cases)
    project.write_config({"http": {"url": start_server(handle_request).url}})
    project.commit_all()
    assert project.run_suite().exit_code == project.run_suite("--base", "HEAD").exit_code == 1
    assert "MARKER answer" in read_all_text(project.path / ".raghelm/private")
    with store.database.read() as connection:
        tables = inspect(connection).get_table_names()
        stored_text = str(
            [tuple(row) for table in tables for row in connection.execute(text(f"SELECT * FROM {table}"))]
        )
    # Bundles are compressed in the database, which would hide a marker.
    for run in read_history(project):
        stored_text += read_all_text(
            project.run_cli("store", "export", run["run_id"], "--out", run["run_id"]).bundle
        )
    if path := store.database.location.path:
        stored_text += path.read_text(errors="replace")
    assert stored_text.count("query_hash") >= 16
    assert "marker" not in stored_text.lower()


def test_default_store_is_at_repository_root_and_gitignored(project, tmp_path, monkeypatch):
    project.write_default_files().commit_all()
    no_store_result = project.run_cli("history")
    assert (no_store_result.exit_code, "there is no store" in no_store_result.stderr) == (2, True)
    bundle = project.run_suite().bundle
    assert not list(project.path.rglob("*.sqlite3"))
    shutil.rmtree(project.path / ".raghelm/private")
    (project.path / ".raghelm/.gitignore").unlink()
    assert project.run_cli("store", "add", bundle).exit_code == 0
    assert project.run_git("status", "--porcelain") == ""
    monkeypatch.chdir(project.write_file("deep/er/file.txt", "").parent)
    assert find_store().path == project.path / ".raghelm/observability.sqlite3"
    assert find_store().path.is_file()


def test_store_failure_after_run_reports_bundle_path(project, tmp_path):
    path = tmp_path / "store.sqlite3"
    app = f"def answer(query):\n    open({str(path)!r}, 'w').write('junk' * 999)\n    return 'a0'\n"
    project.write_default_files(cases=1).write_file("app.py", app)
    result = project.run_suite(env={STORE_VARIABLE: str(path)})
    assert result.exit_code == 2
    assert f"The bundle is in {result.bundle}, and `raghelm store add` imports it" in result.stderr
    assert project.run_cli("store", "add", result.bundle).exit_code == 0


def test_read_only_store_serves_history_and_fails_run_before_calls(project, postgres_location, tmp_path):
    project.write_default_files().run_cli(
        "store", "add", make_run(tmp_path).path, env={STORE_VARIABLE: postgres_location}
    )
    env = {STORE_VARIABLE: postgres_location + "%20-cdefault_transaction_read_only%3Don"}
    assert "ship" in project.run_cli("history", env=env).stdout
    result = project.run_suite(env=env)
    assert (result.exit_code, result.bundle, "read-only" in result.stderr) == (2, None, True)


def test_file_that_is_not_a_store_is_rejected_unmodified(project, tmp_path):
    project.write_default_files()
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    causes = {tmp_path / "shop.db": "another program's database", project.path / "app.py": "not a database"}
    for path, cause in causes.items():
        original_bytes = path.read_bytes()
        result = project.run_suite(env={STORE_VARIABLE: str(path)})
        assert (result.exit_code, result.bundle, path.read_bytes()) == (2, None, original_bytes)
        assert cause in result.stderr
    assert "cannot be used" in project.run_suite(env={STORE_VARIABLE: str(tmp_path)}).stderr


@pytest.mark.parametrize(
    "location",
    [
        "postgresql://ci:hunter2@{address}/evidence",
        "postgres://ci@{address}/evidence?password=hunter2",
        "postgresql://ci:x@hunter2@{address}/evidence",
        "postgresql://ci:hunter2/evidence",
        "postgresql:/ci:hunter2@{address}/evidence",
        "mysql://ci:hunter2@{address}/evidence",
        "host={address} password=hunter2",
    ],
)
def test_store_password_never_appears_in_output(project, location):
    project.write_default_files()
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        result = project.run_suite(
            env={
                STORE_VARIABLE: location.format(address=f"127.0.0.1:{non_listening_socket.getsockname()[1]}")
            }
        )
    assert (result.exit_code, result.bundle) == (2, None)
    assert "the store" in result.stderr
    assert "hunter2" not in result.output + str(list(project.path.rglob("*")))


def test_location_parses_path_and_url_variants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for raw_location in ("a b/s.db", "~/a b/s.db", "sqlite:///a b/s.db", f"sqlite:///{tmp_path}/a b/s.db"):
        assert Location.parse(raw_location).path == tmp_path / "a b/s.db"
    location = Location.parse("postgresql+psycopg2://ci:p%40ss@db:5433/evidence?sslmode=require")
    assert (location.name, location.url.password) == ("postgresql://db:5433/evidence", "p@ss")
    assert (location.url.drivername, location.url.query["sslmode"]) == ("postgresql+psycopg", "require")
