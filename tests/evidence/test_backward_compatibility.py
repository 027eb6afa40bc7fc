"""Bundles, stores and calibration records from a release must keep their meaning in later releases."""

import gzip
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from raghelm_action.contracts.errors import EvidenceError
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.metrics.table import MEASURED_FIELDS
from raghelm_action.observability.runs import RunFilter
from raghelm_action.observability.tables import case_scores
from raghelm_action.observability.target_status import NOT_EVALUATED
from raghelm_action.workflows.history import get_target_summary
from raghelm_action.workflows.store import open_store
from tests.support.chat_server import make_chat_responder
from tests.support.judging import judge_by_substring, make_judge_model, parse_judge_input
from tests.support.project import ROOT

V1_FIXTURES = Path(__file__).with_name("fixtures") / "v1"
V1_DECISIONS = json.loads((V1_FIXTURES / "decisions.json").read_bytes())
V2_FIXTURES = V1_FIXTURES.with_name("v2")
V3_FIXTURES = V1_FIXTURES.with_name("v3")
EXIT_CODES = {"ship": 0, "block": 1, "review": 3}


def extract_archive(name, directory):
    with tarfile.open(V1_FIXTURES / name) as archive:
        for member in archive:
            path = directory / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(archive.extractfile(member).read())
    return directory


def run_json_command(project, *args):
    result = project.run_cli(*args, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def select_expected_fields(expected, actual):
    """Return `actual` with only the fields of `expected`, dropping those that a later release added."""
    if isinstance(expected, dict):
        return {key: select_expected_fields(value, actual[key]) for key, value in expected.items()}
    if isinstance(expected, list):
        return [select_expected_fields(*pair) for pair in zip(expected, actual, strict=True)]
    return actual


@pytest.fixture(scope="module")
def v1_bundles(tmp_path_factory):
    return extract_archive("bundles.tar.gz", tmp_path_factory.mktemp("frozen"))


def extract_bundles(fixture_directory, output_directory):
    for archive in fixture_directory.glob("*.tar.xz"):
        extract_archive(archive, output_directory)
    return sorted(output_directory.iterdir())


@pytest.fixture(scope="module")
def v2_bundles(tmp_path_factory):
    return extract_bundles(V2_FIXTURES, tmp_path_factory.mktemp("frozen"))


@pytest.fixture(params=[V1_FIXTURES, V2_FIXTURES, V3_FIXTURES], ids=["v1", "v2", "v3"])
def frozen_store(request, store_location):
    """Load a frozen store, and return the reports that its release produced for it."""
    directory = request.param
    reports = json.loads((directory / "stores.json").read_bytes())
    if not store_location.startswith("postgres"):
        Path(store_location).write_bytes(gzip.decompress((directory / "store.sqlite3.gz").read_bytes()))
        return reports["sqlite"]
    import psycopg

    with psycopg.connect(store_location) as connection:
        connection.execute(gzip.decompress((directory / "store.postgresql.sql.gz").read_bytes()))
    return reports["postgresql"]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "decision"), V1_DECISIONS.items())
def test_v1_bundle_verifies_with_original_decision(project, v1_bundles, name, decision):
    result = project.run_cli("verify", v1_bundles / name, "--ignore-age", "--json")

    report = json.loads(result.stdout)
    assert (report["problems"], report["verified"], report["decision"]) == ([], True, decision)
    assert result.exit_code == EXIT_CODES[decision]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fixture_directory", "bundle_count"), [(V2_FIXTURES, 59), (V3_FIXTURES, 83)], ids=["v2", "v3"]
)
def test_bundles_verify_with_original_decisions(tmp_path, fixture_directory, bundle_count):
    bundles = extract_bundles(fixture_directory, tmp_path)
    assert len(bundles) == bundle_count
    for directory in bundles:
        assert open_bundle(directory).scorecard.decision == directory.name.partition(".")[0]


def test_frozen_store_preserves_history_and_aliases(project, frozen_store):
    versions = run_json_command(project, "app", "list")

    assert {version["version_id"]: version["aliases"] for version in versions} == frozen_store["aliases"]
    assert (
        select_expected_fields(frozen_store["history"], run_json_command(project, "history"))
        == frozen_store["history"]
    )
    assert (
        select_expected_fields(frozen_store["moves"], run_json_command(project, "app", "history", "docs"))
        == frozen_store["moves"]
    )


@pytest.mark.slow
def test_frozen_store_exports_identical_bytes(project, frozen_store):
    for run_id, hashes in frozen_store["exports"].items():
        result = project.run_cli("store", "export", run_id, "--out", run_id)

        assert result.exit_code == 0, result.output
        files = (project.path / run_id).iterdir()
        assert {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files} == hashes


def test_migration_backfills_scores_of_every_frozen_trace(project, frozen_store):
    with open_store() as store, store.database.read() as connection:
        traces = [trace for run_id in frozen_store["exports"] for trace in store.list_traces(run_id)]
        rows = {row.trace_id: row for row in connection.execute(case_scores.select())}
    assert len(rows) == len(traces) > 0
    for trace in traces:
        row = rows[trace.trace_id]
        assert row[:-1] == (
            trace.run_id,
            trace.case_id,
            trace.trace_id,
            trace.pass_number,
            trace.case_hash,
            trace.error,
        )
        measurements = trace.model_dump(include=set(MEASURED_FIELDS), exclude_none=True)
        assert json.loads(row.scores) == trace.scores | measurements
    all_series = run_json_command(project, "history", "--case", traces[0].case_id)
    assert traces[0].run_id in {run["run_id"] for series in all_series for run in series["runs"]}


@pytest.mark.parametrize("frozen_store", [V2_FIXTURES], indirect=True)
def test_frozen_store_preserves_not_evaluated_status(frozen_store):
    with open_store() as store:
        (suite,) = get_target_summary(store, RunFilter(target_name="bot")).status.suites
    assert NOT_EVALUATED in [blocker.label for blocker in suite.blockers]


@pytest.mark.slow
def test_frozen_store_accepts_new_runs(project, frozen_store):
    result = project.write_default_files().run_suite()

    run_ids = {run["run_id"] for run in run_json_command(project, "history")}
    assert run_ids == {result.manifest["run_id"], *frozen_store["exports"]}


def test_v1_calibration_records_are_valid_in_production(project, start_server):
    rubric_model = make_judge_model(lambda item, inputs: "yes" if "holds" in item else "no")
    server = start_server(
        make_chat_responder(
            lambda body: (judge_by_substring if "context" in parse_judge_input(body) else rubric_model)(body)
        )
    )
    extract_archive("calibrated.tar.gz", project.path)
    # The records would eventually exceed any max_age_days, so set their date to today and change nothing
    # else.
    for path in project.path.glob("raghelm.calibration/*.json"):
        text = path.read_text()
        path.write_text(text.replace(json.loads(text)["created_at"], datetime.now(UTC).isoformat()))
    project.commit_all()

    result = project.run_suite("--mode", "production", env={"JUDGE_URL": server.url + "/v1"})

    assert result.exit_code == 0, result.output
    assert [result.get_check(f"judge.{name}")["status"] for name in ("faithfulness", "scores.sure")] == [
        "pass"
    ] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrong_indexes", "exit_code", "status"), [([0], 3, "pass"), ([0, 1, 2, 3], 1, "block")]
)
def test_v1_bundle_is_usable_as_baseline(project, v1_bundles, wrong_indexes, exit_code, status):
    project.run_git("clone", "-q", V1_FIXTURES / "history.bundle", ".")
    base_commit = project.run_git("rev-parse", "HEAD")
    run_id = json.loads((v1_bundles / "baseline" / "manifest.json").read_bytes())["run_id"]
    shutil.copytree(v1_bundles / "baseline", project.path / ".raghelm" / "runs" / run_id)
    project.write_app(wrong=wrong_indexes)
    project.commit_all()

    result = project.run_suite("--base", base_commit)

    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (exit_code, run_id), result.output
    # The definition of exact_match has changed since format 1.
    assert "not_compared" in result.get_check("exact_match")["codes"]
    for metric in ("ndcg@10", "recall@5"):
        check = result.get_check(metric)
        assert (check["status"], check["comparison"]["baseline"]) == (status, pytest.approx(11 / 12))


@pytest.mark.slow
def test_newer_worse_run_does_not_hide_better_v1_baseline(project, v1_bundles):
    project.run_git("clone", "-q", V1_FIXTURES / "history.bundle", ".")
    base_commit = project.run_git("rev-parse", "HEAD")
    run_id = json.loads((v1_bundles / "baseline" / "manifest.json").read_bytes())["run_id"]
    shutil.copytree(v1_bundles / "baseline", project.path / ".raghelm" / "runs" / run_id)
    project.write_app(wrong=range(6))
    degraded_source = (project.path / "app.py").read_text()
    project.run_git("checkout", "app.py")
    # A git-ignored package shadows app.py on import, and leaves the working tree clean.
    project.write_file(".git/info/exclude", "app/")
    project.write_file("app/__init__.py", degraded_source)
    assert project.run_suite().get_check("ndcg@10")["codes"][-1] == "drift"
    project.write_file("app.py", degraded_source)
    project.commit_all()

    result = project.run_suite("--base", base_commit)

    assert (result.exit_code, result.manifest["baseline"]["run_id"]) == (3, run_id)


def iter_failing_bundles(bundles):
    def fails_verification(name):
        try:
            return open_bundle(bundles / name).scorecard.decision != V1_DECISIONS[name]
        except EvidenceError:
            return True

    return filter(fails_verification, V1_DECISIONS)


def scale_gate_constant(monkeypatch, constant, factor):
    """Multiply `constant` by `factor` in the gate module that defines it and in each that imports it."""
    modules = [
        module
        for name, module in sys.modules.items()
        if name.startswith("raghelm_action.gate.") and constant in vars(module)
    ]
    assert modules
    for module in modules:
        monkeypatch.setattr(module, constant, getattr(module, constant) * factor)


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.95, 1.05])
@pytest.mark.parametrize(
    "constant",
    [
        "ALPHA",
        "PAIRED_ALPHA",
        "AUTO_THRESHOLD_FRACTION",
        "AUTO_REVIEW_FRACTION",
        "MIN_LATENCY_THRESHOLD_MS",
        "MACHINE_RELATIVE_ERROR",
        "MIN_PAIRED_FRACTION",
    ],
)
def test_changing_fixed_rule_constant_fails_v1_verification(v1_bundles, monkeypatch, constant, factor):
    scale_gate_constant(monkeypatch, constant, factor)
    assert any(iter_failing_bundles(v1_bundles))


@pytest.mark.slow
@pytest.mark.parametrize("factor", [0.8, 1.25])
@pytest.mark.parametrize(
    "constant",
    [
        "INTERIM_ALPHA_FRACTION",
        "FIRST_BOUNDARY_FRACTION",
        "BOUNDARY_SLOPE",
        "UNDETECTED_FLAKY_VARIANCE",
        "Z_ONE_SIDED_95",
        "SINGLE_TRIAL_ALPHA_FRACTION",
    ],
)
def test_changing_sequential_rule_constant_fails_v2_verification(v2_bundles, monkeypatch, constant, factor):
    scale_gate_constant(monkeypatch, constant, factor)
    with pytest.raises(EvidenceError):
        list(map(open_bundle, v2_bundles))


@pytest.mark.slow
def test_bundles_verify_after_messages_and_defaults_change(project, v1_bundles, tmp_path):
    """Edit a copy of the source tree, so that the changes are real edits and not mocks."""
    current_bundle = project.write_default_files().run_suite("--mode", "demo").bundle
    source = shutil.copytree(ROOT / "raghelm_action", tmp_path / "copy" / "raghelm_action")
    edits = {
        "gate/policy_diff.py": [
            (": its ", ", as its "),
            ("was deleted", "is gone"),
            ("changed: ", "differs at "),
        ],
        "gate/gate_checks.py": [("the minimum of", "its floor of")],
        "gate/assessment.py": [("ended in an error", "failed")],
        "contracts/policy.py": [
            ('Field("30d"', 'Field("1d"'),
            ('Field("block"', 'Field("review"'),
            ("max_error_rate: float = Field(\n        0.0", "max_error_rate: float = Field(0.5"),
            ("min_cases: int = Field(1,", "min_cases: int = Field(500,"),
        ],
        "contracts/calibration.py": [("0.4, gt=0", "0.99, gt=0")],
    }
    for name, pairs in edits.items():
        for old, new in pairs:
            text = (source / name).read_text()
            assert old in text
            (source / name).write_text(text.replace(old, new))
    script = (
        "import sys, pathlib; from raghelm_action.evidence import reader; assert 'copy' in reader.__file__\n"
        "for path in sys.argv[1:]: print(reader.open_bundle(pathlib.Path(path)).scorecard.decision)"
    )
    paths = [current_bundle, *(v1_bundles / name for name in V1_DECISIONS)]
    result = subprocess.run(
        [sys.executable, "-c", script, *paths], cwd=source.parent, capture_output=True, text=True
    )
    assert result.stdout.split() == ["ship", *V1_DECISIONS.values()], result.stderr
