import json
import shutil
import subprocess
from copy import replace
from datetime import UTC, datetime, timedelta

import jsonschema
import pytest
import yaml

from raghelm_action.contracts.base_rules import Approval
from raghelm_action.evidence.reader import open_bundle
from raghelm_action.workflows.derive import recompute_verdict
from tests.support.bundles import edit_json, read_all_text, rehash_bundle
from tests.support.project import Project


@pytest.fixture(scope="module")
def blocked_bundle(tmp_path_factory):
    """The bundle of a run that a regression blocked, including its baseline and base rules."""
    project = Project(tmp_path_factory.mktemp("blocked")).write_default_files()
    project.commit_all()
    project.run_suite()
    project.run_git("checkout", "-qb", "change")
    project.write_app(wrong=[1, 2, 3])
    project.commit_all()
    result = project.run_suite("--base", "main")
    assert result.exit_code == 1
    return result.bundle


@pytest.fixture
def bundle(blocked_bundle, project):
    return shutil.copytree(blocked_bundle, project.path / "bundle")


def get_verify_errors(project, bundle, *args):
    result = project.run_cli("verify", bundle, "--json", *args)
    report = json.loads(result.stdout)
    assert report["verified"] or result.exit_code == 1
    return "\n".join(report["problems"])


def test_copied_bundle_verifies_and_exit_code_matches_decision(project, bundle):
    result = project.run_cli("verify", bundle)
    assert result.exit_code == 1
    assert "Verified" in result.stdout
    if shutil.which("sha256sum"):
        subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=bundle, check=True)


def test_verify_detects_changed_or_removed_file(project, bundle):
    files = sorted(bundle.iterdir())
    assert len(files) == 11
    for path in files:
        content = path.read_bytes()
        path.write_bytes(content + b"\n")
        assert path.name in get_verify_errors(project, bundle)
        path.unlink()
        assert f"{path.name} is missing" in get_verify_errors(project, bundle)
        path.write_bytes(content)
    assert not get_verify_errors(project, bundle)


def test_verify_rejects_symlink(project, bundle):
    (bundle / "policy.yaml").rename(project.path / "outside.yaml")
    (bundle / "policy.yaml").symlink_to(project.path / "outside.yaml")
    assert "policy.yaml is not a regular file" in get_verify_errors(project, bundle)


@pytest.mark.parametrize("name", ["notes.txt", ".hidden", "approvals.jsonl", "folder/file"])
def test_verify_detects_added_file(project, bundle, name):
    project.write_file(f"bundle/{name}", "")
    assert "was added" in get_verify_errors(project, bundle)


@pytest.mark.parametrize(
    ("name", "change", "expected_message"),
    [
        (
            "scorecard.json",
            lambda document: document.update(decision="ship"),
            "decision = ship, but the traces give block",
        ),
        ("scorecard.json", lambda document: document["metrics"]["f1"].update(value=0.99), "metrics.f1.value"),
        ("scorecard.json", lambda document: document["checks"][0].update(status="pass"), "checks[0].status"),
        ("scorecard.json", lambda document: document["checks"].pop(), "checks["),
        ("scorecard.json", lambda document: document.update(mode="production"), "mode"),
        ("eval_summary.json", lambda document: document["metrics"]["mrr"].update(low=0.9), "metrics.mrr.low"),
        ("manifest.json", lambda manifest: manifest.update(schema_version=4), "schema_version 4"),
        ("manifest.json", lambda manifest: manifest.pop("schema_version"), "schema_version None"),
        ("manifest.json", lambda manifest: manifest.update(mode="prod"), "mode"),
        ("manifest.json", lambda manifest: manifest["artifacts"][0].pop("sha256"), "sha256: Field required"),
        ("manifest.json", lambda manifest: manifest["artifacts"].pop(0), "no hash for scorecard.json"),
        (
            "manifest.json",
            lambda manifest: manifest["artifacts"][0].update(path="../bundle/base.json"),
            "no bundle holds",
        ),
        (
            "manifest.json",
            lambda manifest: manifest["privacy"].update(safe_for_public_claims=True),
            "contradicts",
        ),
        ("manifest.json", lambda manifest: manifest.update(baseline=None), "baseline's files"),
        ("manifest.json", lambda manifest: manifest["eval"].update(metrics={}), "give"),
        ("manifest.json", lambda manifest: manifest["eval"]["rule"].update(name="kind"), "does not have"),
        (
            "manifest.json",
            lambda manifest: manifest["eval"]["rule"].update(name="fixed-3"),
            "asked for no pass after pass 1",
        ),
        ("manifest.json", lambda manifest: manifest["eval"]["rule"].update(passes=9), "asked for another"),
        ("policy.json", lambda policy: policy["gates"][0].update(min=0.1), "is not the policy that"),
        (
            "manifest.json",
            lambda manifest: manifest["links"].update(scorecard_id="other"),
            "another scorecard",
        ),
        (
            "manifest.json",
            lambda manifest: manifest["pipeline"].update(release_policy_id="other"),
            "another policy",
        ),
        ("manifest.json", lambda manifest: manifest["links"]["trace_ids"].reverse(), "other traces"),
        (
            "manifest.json",
            lambda manifest: manifest["eval"].update(passes=1),
            "a pass that the manifest does not have",
        ),
        ("policy.json", lambda policy: policy.update(gates=[]), "policy.json is invalid"),
    ],
)
def test_verify_detects_edit_despite_recomputed_hashes(project, bundle, name, change, expected_message):
    edit_json(bundle / name, change)
    rehash_bundle(bundle)
    assert expected_message in get_verify_errors(project, bundle)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("traces.jsonl", lambda text: "".join(line for line in text.splitlines(True) if '"c1"' not in line)),
        ("traces.jsonl", lambda text: text + text.splitlines(True)[0]),
        ("traces.jsonl", lambda text: text.replace('"exact_match":0.0', '"exact_match":1.0')),
        ("traces.jsonl", lambda text: text.replace('"exact_match":0.0', '"exact_match":1e308')),
        ("traces.jsonl", lambda text: ""),
        ("baseline_traces.jsonl", lambda text: text.replace('"exact_match":1.0', '"exact_match":0.0')),
        ("policy.yaml", lambda text: text.replace("auto", "50%")),
        ("policy.yaml", lambda text: "gates: ["),
    ],
)
def test_verify_detects_edited_traces_or_policy(project, bundle, name, change):
    (bundle / name).write_text(change((bundle / name).read_text()))
    rehash_bundle(bundle)
    assert get_verify_errors(project, bundle)


def test_verify_checks_expected_commit_mode_and_policy(project):
    sha = project.write_default_files().commit_all()
    bundle = project.run_suite("--mode", "staging").bundle
    expectation_args = ["--sha", sha[:7], "--require-mode", "staging", "--policy", "raghelm.policy.yaml"]
    assert project.run_cli("verify", bundle, *expectation_args).exit_code == 0
    project.write_policy({"metric": "exact_match", "min": 0.9})
    errors = get_verify_errors(
        project, bundle, "--sha", "", "--require-mode", "production", "--policy", "raghelm.policy.yaml"
    )
    assert len(errors.splitlines()) == 3
    assert "uncommitted changes" in get_verify_errors(project, project.run_suite().bundle, "--sha", sha)


def test_stale_production_bundle_fails_but_waiver_expiry_uses_run_date(project):
    project.write_default_files().write_config(models="none", retrieval="none", privacy="none")
    run_time = datetime.now(UTC) - timedelta(days=31)
    waiver = {"gate": "f1", "reason": "r", "owner": "o", "expires": "2999-01-01"}
    project.write_policy({"metric": "f1", "min": 1}, waivers=[waiver])
    project.write_app(wrong=[0])
    project.commit_all()
    bundle = project.run_suite("--mode", "production").bundle
    for name in ("manifest.json", "scorecard.json"):
        edit_json(bundle / name, lambda document: document.update(created_at=run_time.isoformat()))
    for path in (*bundle.glob("policy.*"), bundle / "scorecard.json"):
        path.write_text(path.read_text().replace("2999-01-01", str(run_time.date())))
    rehash_bundle(bundle)
    assert "stale" in get_verify_errors(project, bundle)
    assert project.run_cli("verify", bundle, "--ignore-age").exit_code == 0


def test_verify_does_not_treat_approval_as_expired_waiver(project):
    project.write_default_files().write_config(models="none", retrieval="none", privacy="none")
    project.write_policy({"metric": "f1", "min": 1, "on_fail": "review"})
    project.write_app(wrong=[0])
    commit = project.commit_all()
    approval = Approval(
        approver="lee", head_sha=commit, via="review", approved_at=datetime.now(UTC), checks=["f1"]
    )
    pending_review = open_bundle(project.run_suite("--mode", "production").bundle)
    approved = recompute_verdict(pending_review, [approval], project.path.parent / "approved")
    assert [project.run_cli("verify", bundle.path).exit_code for bundle in (pending_review, approved)] == [
        3,
        0,
    ]


def test_existing_bundle_is_never_overwritten(project):
    first_run = project.write_default_files().run_suite("--out", "evidence")
    original_text = read_all_text(first_run.bundle)
    assert project.run_suite("--out", "evidence").exit_code == 2
    assert read_all_text(first_run.bundle) == original_text


def test_json_schemas_validate_actual_files(project, blocked_bundle):
    project.write_default_files().write_config(
        {"http": "http://127.0.0.1"}, models="none", prompts="system.md"
    )
    documents = {
        "config": yaml.safe_load((project.path / "raghelm.yaml").read_text()),
        "policy": yaml.safe_load((blocked_bundle / "policy.yaml").read_text()),
        "trace": json.loads((blocked_bundle / "traces.jsonl").read_text().splitlines()[0]),
        "summary": json.loads((blocked_bundle / "eval_summary.json").read_text()),
        **{
            name: json.loads((blocked_bundle / f"{name}.json").read_text())
            for name in ("manifest", "scorecard", "base")
        },
    }
    for name, document in documents.items():
        validator = jsonschema.Draft202012Validator(json.loads(project.run_cli("schema", name).stdout))
        validator.validate(document)
        assert not validator.is_valid(document | {"misspelled": 1})


def test_recomputed_bundle_keeps_original_run_date(project, tmp_path):
    project.write_default_files().write_app(wrong=[0])
    yesterday = datetime.now(UTC) - timedelta(days=1)
    waiver = {"gate": "f1", "reason": "r", "owner": "o", "expires": yesterday.date()}
    project.write_policy({"metric": "f1", "min": 1}, waivers=[waiver])
    original = open_bundle(project.run_suite("--passes", 1).bundle)
    manifest = original.manifest.model_copy(update={"created_at": yesterday})
    original = replace(original, evidence=replace(original.evidence, manifest=manifest))
    recomputed = open_bundle(recompute_verdict(original, [], tmp_path / "again").path)
    assert (recomputed.manifest.day, recomputed.scorecard.decision) == (yesterday.date(), "block")
