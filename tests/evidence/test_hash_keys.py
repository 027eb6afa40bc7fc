"""A bundle confirms no guess, and its cases still pair wherever the repository is at hand."""

import hashlib
import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from raghelm_action import evaluate
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.evidence.run_state import PrivateRun
from tests.support.bundles import read_all_text
from tests.support.project import Project, make_numbered_cases

pytestmark = pytest.mark.slow

SALT = "0f3a9c1d5e7b2468"
UNKEYED_PROJECT = Path(__file__).with_name("fixtures") / "unkeyed" / "project.tar.xz"
PRIVATE_APP = """
def answer(query, history):
    return {"answer": "The PIN is 1234", "retrieved": ["a private passage"], "revision": "private build"}
"""


def make_cases_without_ids(count=30):
    return [
        {"query": case["query"], "expected_answer": case["expected_answer"]}
        for case in make_numbered_cases(count)
    ]


def list_hashes(bundle):
    """Return the first 12 digits of each hash in `bundle`, except those of its policy and of commits."""
    manifest = json.loads((bundle / "manifest.json").read_bytes())
    public_hashes = {item["sha256"][:12] for item in manifest["artifacts"] if item["kind"] == "policy"}
    text = re.sub(r"\b[0-9a-f]{40}\b|\d+\.\d+", "", read_all_text(bundle))
    return {digest[:12] for digest in re.findall(r"[0-9a-f]{12,}", text)} - public_hashes


def count_paired_cases(result, gate="exact_match"):
    return (result.get_check(gate)["comparison"] or {}).get("paired")


def clone_project(project, name, *options):
    project.run_git("clone", "-q", *options, project.path.as_uri(), project.path.with_name(name))
    return Project(project.path.with_name(name))


def write_salt(project, salt):
    project.write_config(suite={"cases": "cases.jsonl", "salt": salt})


@pytest.fixture
def project(project):
    project.write_default_files().write_file("cases.jsonl", make_cases_without_ids())
    return project


@pytest.mark.parametrize("uses_git", [True, False])
def test_replica_of_a_project_reproduces_no_hash(tmp_path, uses_git):
    """Someone who guesses every case, answer, prompt and setting right still cannot confirm any of them."""
    bundles = []
    for name in ("original", "replica"):
        project = Project(tmp_path / name)
        project.write_file("app.py", PRIVATE_APP)
        project.write_file("prompt.txt", "The code is 1234.")
        target = {"python": "app:answer", "paths": ["app.py"], "revision": "private build"}
        project.write_config(
            target,
            prompts=["prompt.txt"],
            retrieval={"corpus": ["prompt.txt"]},
            scorers={"tone": {"python": "scorer:score"}},
        )
        project.write_file("scorer.py", "def score(case, response):\n    return 1")
        project.write_policy({"metric": "contains", "min": 1}, {"metric": "scores.tone", "min": 1})
        turn = {"query": "PIN?", "contains": ["1234"], "relevant_ids": ["a private passage"]}
        cases = [turn | {"tags": ["who is this tag about?"]}, {"id": "h-0123456789ab", "turns": [turn, turn]}]
        project.write_file("cases.jsonl", cases)
        if uses_git:
            project.commit_all(name)
        project.write_file("app.py", PRIVATE_APP + "# Uncommitted\n")
        bundles.append(project.run_suite("--passes", 1).bundle)
        private_state = PrivateRun.list_runs(project.path)[0].state
        assert not re.search(
            f"{private_state.hash_key}|{private_state.text_salt}", read_all_text(bundles[-1])
        )
    original_hashes, replica_hashes = map(list_hashes, bundles)
    assert len(original_hashes) > 20
    assert not original_hashes & replica_hashes


def test_clones_share_the_key_and_an_edit_changes_no_other_case(project):
    project.commit_all()
    before = project.run_suite("--passes", 1)
    cases = make_cases_without_ids(31)
    cases[0]["expected_answer"] = "edited"
    project.write_file("cases.jsonl", cases[::-1])
    project.write_config({"python": "app:answer", "concurrency": 2})
    project.commit_all()
    after = clone_project(project, "clone").run_suite("--passes", 1)
    old_cases, new_cases = ({(t["case_id"], t["case_hash"]) for t in run.traces} for run in (before, after))
    assert len(old_cases & new_cases) == 29
    # A reader of the repository can find the shared key, so text is also hashed with the run's private salt.
    for field in ("query_hash", "answer_hash"):
        assert {t[field] for t in before.traces}.isdisjoint(t[field] for t in after.traces)


def test_shards_of_separate_shallow_clones_merge_and_pair_with_the_base(project):
    base = project.commit_all()
    baseline = project.run_suite("--passes", 2).bundle
    project.write_app(wrong=range(9))
    project.commit_all()
    shards = []
    for index in (1, 2):
        clone = clone_project(project, f"shard{index}", "--depth=1")
        clone.run_git("fetch", "-q", "--depth=1", "origin", base)
        shards.append(clone.run_suite("--shard", f"{index}/2", "--base", base, "--baseline", baseline).bundle)
    merged = clone.run_cli("merge", *shards, "--out", "merged")
    assert merged.manifest["hash_key"] != json.loads((baseline / "manifest.json").read_bytes())["hash_key"]
    assert (merged.exit_code, count_paired_cases(merged)) == (1, 30)
    elsewhere = Project(project.path.with_name("elsewhere"))
    assert "Verified" in elsewhere.run_cli("verify", merged.bundle).output


def test_changing_the_key_hides_no_regression_and_keeps_the_text(project):
    base = project.commit_all()
    baseline = project.run_suite("--passes", 2)
    write_salt(project, SALT)
    project.write_app(wrong=range(9))
    project.commit_all()
    result = project.run_suite("--base", base)
    assert result.manifest["hash_key"]["id"] != baseline.manifest["hash_key"]["id"]
    assert (result.exit_code, count_paired_cases(result)) == (1, 30)
    assert "not on this machine" not in project.run_cli("explain").output
    assert "worse than the baseline" in project.run_cli("compare", baseline.bundle, result.bundle).stdout
    assert project.run_cli("audit", baseline.bundle).exit_code != 2
    write_salt(project, SALT[::-1])
    assert len(project.run_suite("--failed").traces) == 9


def test_reference_follows_a_new_key_and_a_lost_key_needs_a_waiver(project):
    def write_score(value):
        project.write_file("app.py", f"def answer(query):\n    return '{value}'")

    def run_with_salt(salt):
        project.commit_all()
        shutil.rmtree(project.path / ".raghelm/private", ignore_errors=True)
        return project.run_suite("--passes", 2, env={"SUITE_SALT": salt})

    # The scorer's method is keyed too, so under another key its level would look like another metric's.
    scorers = {"tone": {"python": "scorer:score"}}
    project.write_file("scorer.py", "def score(case, response):\n    return float(response['answer'])")
    project.write_policy({"metric": "scores.tone", "min": 0, "max_regression": "auto"})
    project.write_file("cases.jsonl", [{"query": f"q{number}"} for number in range(4)])
    project.write_config(scorers=scorers)
    write_score(1)
    assert run_with_salt(SALT).exit_code == 0
    project.write_config(scorers=scorers, suite={"cases": "cases.jsonl", "salt": "${SUITE_SALT}"})
    write_score(0.5)
    assert "cumulative_regression" in run_with_salt(SALT).get_check("scores.tone")["codes"]
    result = run_with_salt(SALT[::-1])
    assert (result.exit_code, "has another hash key" in result.get_check("scores.tone")["reason"]) == (
        3,
        True,
    )
    assert run_with_salt(SALT[::-1]).exit_code == 3
    assert project.run_cli("waive", "--owner", "ann", "--reason", "The salt was rotated").exit_code == 0
    assert run_with_salt(SALT[::-1]).exit_code == 0
    write_score(0.1)
    assert run_with_salt(SALT[::-1]).exit_code != 0


def test_baseline_with_an_unrecoverable_key_never_passes(project):
    other = Project(shutil.copytree(project.path, project.path.with_name("other")))
    baseline = other.run_suite("--passes", 2, "--out", "evidence").bundle
    baseline = shutil.move(baseline, project.path.with_name("baseline"))
    result = project.run_suite("--baseline", baseline)
    assert (result.exit_code, result.get_check("exact_match")["codes"][-1]) == (3, "not_compared")
    assert "suite.salt" in result.stderr
    assert "another hash key" in result.stdout
    comparison = project.run_cli("compare", baseline, result.bundle)
    assert (comparison.exit_code, "cannot be recovered" in comparison.stderr) == (2, True)


def test_salt_pairs_without_git_and_a_secret_salt_is_not_sealed(project):
    write_salt(project, "${SUITE_SALT}")
    other = Project(shutil.copytree(project.path, project.path.with_name("other")))
    other.commit_all()
    baseline = other.run_suite("--passes", 2, env={"SUITE_SALT": SALT})
    assert baseline.manifest["hash_key"]["sealed"] is None
    shutil.rmtree(other.path / ".raghelm/private")
    result = project.run_suite("--baseline", baseline.bundle, env={"SUITE_SALT": SALT})
    assert (result.exit_code, count_paired_cases(result)) == (0, 30)
    assert "fewer than 16" in project.run_suite(env={"SUITE_SALT": "short"}).stderr


def test_python_api_pairs_across_directories_without_a_repository(tmp_path):
    gates, cases = [{"metric": "exact_match", "min": 0, "max_regression": "auto"}], make_cases_without_ids()
    before = evaluate(lambda query: "a" + query[1:], cases, gates, passes=2, folder=tmp_path / "before")
    after = evaluate(lambda query: "wrong", iter(cases), gates, baseline=before, folder=tmp_path / "after")
    assert after.decision == "block"
    assert [row["query"] for row in after.cases] == [case["query"] for case in cases]


def test_gate_on_a_hashed_tag_applies_after_the_change_removes_it(project):
    tag = "which cases does this gate cover?"
    project.write_file("cases.jsonl", [case | {"tags": [tag]} for case in make_cases_without_ids(4)])
    project.write_policy({"metric": "exact_match", "min": 0.5}, {"metric": "f1", "tag": tag, "min": 1})
    base = project.commit_all()
    assert project.run_suite("--tag", tag).exit_code == 0
    project.write_policy({"metric": "exact_match", "min": 0.5})
    assert project.run_suite("--base", base).get_check("base.rules")["status"] == "pass"
    assert len(project.run_suite("--tag", tag, "--passes", 1).traces) == 4
    project.write_app(wrong=[0])
    assert project.run_suite("--base", base).get_check("base.rules")["status"] != "pass"


def test_unkeyed_baseline_pairs_and_passes_none_of_its_hashes_on(tmp_path):
    with tarfile.open(UNKEYED_PROJECT) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project(tmp_path / "upgraded")
    project.run_git("clone", "-q", tmp_path / "history.bundle", ".")
    [baseline] = (shutil.move(tmp_path / "state", project.path / ".raghelm") / "runs").iterdir()
    base = project.run_git("rev-parse", "HEAD")
    project.commit_all()

    push = project.run_suite()
    assert (push.exit_code, push.get_check("mrr")["reference"]["paired"]) == (0, 12), push.output
    result = project.run_suite("--base", base)
    assert (result.exit_code, count_paired_cases(result, "mrr")) == (0, 12), result.output
    assert not list_hashes(baseline) & list_hashes(result.bundle) - {
        hashlib.sha256(b"what does the gate cover here?").hexdigest()[:12]
    }
    assert not re.search("李华|divorce", read_all_text(result.bundle))
    assert project.run_cli("verify", result.bundle).exit_code == 0
    assert project.run_cli("compare", baseline, result.bundle).exit_code == 0
    assert len(project.run_suite("--case", "g-0123456789ab", "--passes", 1).traces) == 1

    app = project.path / "app.py"
    app.write_text(app.read_text().replace("WRONG = []", "WRONG = range(3, 12)"))
    assert project.run_suite("--base", base).exit_code == 1
    explanation = project.run_cli("explain").output
    assert "the private document" in explanation
    assert "not on this machine" not in explanation


def test_sealed_key_opens_only_with_its_source():
    key = HashKey.derive("salt")
    assert HashKey.unseal(key.seal("commit"), key.id, "commit") == key
    assert HashKey.unseal(key.seal("commit"), key.id, "another commit") is None
