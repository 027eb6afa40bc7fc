import pytest

from tests.support.project import Project, make_numbered_cases


def run_shards(project, shard_count, *args, name="shard"):
    results = [
        project.run_suite("--shard", f"{n}/{shard_count}", "--out", f"../{name}{n}", *args)
        for n in range(1, shard_count + 1)
    ]
    assert all(result.exit_code == 0 and "SHIP" not in result.output for result in results)
    return [project.path.parent / f"{name}{n}" for n in range(1, shard_count + 1)]


def exclude_latency(metrics):
    return {name: value for name, value in metrics.items() if "latency" not in name}


@pytest.mark.slow
@pytest.mark.parametrize(("wrong_indexes", "expected_exit_code"), [([], 0), ([1, 5], 1)])
def test_merge_matches_unsharded_verdict(project, wrong_indexes, expected_exit_code):
    cases = make_numbered_cases(11)
    project.write_default_files().write_file(
        "cases.jsonl", [cases[0] | {"tags": ["rare"], "contains": "a"}, *cases[1:]]
    )
    project.write_policy(
        {"metric": "f1", "max_regression": "auto"}, {"metric": "contains", "tag": "rare", "min": 1}
    )
    project.commit_all()
    project.run_suite()
    project.run_git("checkout", "-qb", "change")
    project.write_app(wrong_indexes)
    project.commit_all()
    unsharded = project.run_suite("--base", "main", "--passes", 3)
    shards = run_shards(project, 3, "--base", "main")
    merged = project.run_cli("merge", *reversed(shards), "--out", "merged")
    assert (
        merged.exit_code
        == unsharded.exit_code
        == project.run_cli("verify", merged.bundle).exit_code
        == expected_exit_code
    )
    for field_name in ("checks", "cases", "passes", "diagnosis"):
        assert merged.scorecard[field_name] == unsharded.scorecard[field_name]
    for field_name in ("metrics", "comparisons"):
        assert exclude_latency(merged.scorecard[field_name]) == exclude_latency(
            unsharded.scorecard[field_name]
        )


@pytest.fixture(scope="module")
def sharded_runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("shards") / "project").write_default_files()
    project.commit_all()
    shards = run_shards(project, 2)
    project.commit_all()
    return project, shards, run_shards(project, 2, name="later")


@pytest.mark.slow
def test_single_shard_is_rejected_as_verdict_and_baseline(sharded_runs):
    project, shards, _ = sharded_runs
    assert project.run_cli("verify", shards[0]).exit_code == 1
    assert project.run_suite("--baseline", shards[0]).exit_code == 2
    project.commit_all()
    assert project.run_suite("--base", "main").manifest["baseline"] is None


@pytest.mark.slow
def test_merge_rejects_missing_duplicate_or_mismatched_shards(sharded_runs):
    project, (first, second), (_, other_commit_shard) = sharded_runs
    bundles_by_error = {
        "shard 2 of 2 is missing": [first],
        "more than once": [first, second, second],
        "differ in their commit": [first, other_commit_shard],
        "is not a shard": [first, second, project.run_suite().bundle],
    }
    for expected_message, bundles in bundles_by_error.items():
        result = project.run_cli("merge", *bundles, "--out", "merged")
        assert (result.exit_code, result.bundle) == (1, None)
        assert expected_message in result.stderr


def test_merge_rejects_shards_with_different_uncommitted_changes(project):
    project.write_default_files().commit_all()
    for index, wrong_indexes in ((1, [1, 3]), (2, [0, 2])):
        project.write_app(wrong_indexes)
        project.run_suite("--shard", f"{index}/2", "--out", f"shard{index}")
    assert "differ in their commit" in project.run_cli("merge", "shard1", "shard2", "--out", "merged").stderr


@pytest.mark.slow
def test_merged_run_is_selected_as_baseline(project):
    project.write_default_files().commit_all()
    merged = project.run_cli("merge", *run_shards(project, 2), "--out", "merged")
    project.commit_all()
    assert project.run_suite("--base", "main").manifest["baseline"]["run_id"] == merged.manifest["run_id"]
