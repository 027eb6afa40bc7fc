import pytest

PRODUCTION_DECLARATIONS = {
    "models": {"embeddings": "none", "generation": {"provider": "local", "model": "m1"}},
    "retrieval": "none",
    "privacy": {"contains_private_customer_data": False, "synthetic_demo_data": False, "public_safe": True},
}


@pytest.mark.parametrize(
    ("mode", "exit_code"), [("local", 0), ("demo", 0), ("staging", 2), ("production", 2)]
)
def test_only_local_and_demo_modes_run_without_a_commit(project, mode, exit_code):
    result = project.write_default_files().run_suite("--mode", mode)
    assert result.exit_code == exit_code
    assert f"{mode} evidence" in result.output


def test_undeclared_manifest_fields_are_null(project):
    manifest = project.write_default_files().run_suite().manifest
    assert manifest["source_control"]["git_sha"] is None
    assert set(manifest["models"].values()) == set(manifest["retrieval"].values()) == {None}
    assert manifest["privacy"]["synthetic_demo_data"] is None


@pytest.mark.slow
def test_production_manifest_records_commit_and_inputs(project):
    project.write_default_files().write_file("prompts/system.md", "Be brief.")
    project.write_file("docs/a.md", "Text.")
    project.write_config(
        **PRODUCTION_DECLARATIONS
        | {"retrieval": {"vector_backend": "bm25", "corpus": "docs/"}, "prompts": "prompts/*"}
    )
    sha = project.commit_all()
    project.run_git("remote", "add", "origin", "https://bot:s3cret@git.example.com/acme/bot.git")
    for output_directory in ("first", "second"):
        result = project.run_suite(
            "--mode", "production", "--release-candidate", "v2", "--out", output_directory
        )
        assert result.exit_code == 0
    manifest = result.manifest
    assert manifest["source_control"] == {
        "repository": "acme/bot",
        "git_sha": sha,
        "head_sha": None,
        "dirty": False,
        "changes_sha256": None,
    }
    assert (manifest["pipeline"]["query_pipeline_version"], manifest["release_candidate"]) == (sha, "v2")
    assert manifest["privacy"]["safe_for_public_claims"] is True
    assert manifest["prompts"][0]["name"] == "prompts/system.md"
    assert manifest["retrieval"]["corpus_sha256"]
    assert project.run_suite("--mode", "staging").manifest["privacy"]["safe_for_public_claims"] is False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "untracked_file", "check_id"),
    [
        ({}, "helper.py", "production.clean_tree"),
        ({"models": None}, None, "production.declared"),
        ({"retrieval": {}}, None, "production.declared"),
        ({"privacy": {"public_safe": True}}, None, "production.declared"),
        (
            {"privacy": PRODUCTION_DECLARATIONS["privacy"] | {"synthetic_demo_data": True}},
            None,
            "production.real_data",
        ),
    ],
)
def test_production_blocks_on_unmet_requirement(project, config, untracked_file, check_id):
    project.write_default_files().write_config(**PRODUCTION_DECLARATIONS | config)
    project.commit_all()
    if untracked_file:
        project.write_file(untracked_file, "")
    result = project.run_suite("--mode", "production")
    assert (result.exit_code, result.get_check(check_id)["status"]) == (1, "block")
    assert project.run_suite("--mode", "staging").exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("response_revision", "config_revision", "exit_codes", "is_bound"),
    [
        ("head", None, (0, 0, 0), True),
        ("short", "other", (0, 0, 0), True),
        (None, "head", (0, 0, 0), True),
        (None, None, (0, 0, 1), False),
        ("other", "head", (0, 1, 1), False),
        ("tiny", None, (0, 1, 1), False),
    ],
)
def test_remote_target_binding_depends_on_revision(
    project, start_server, response_revision, config_revision, exit_codes, is_bound
):
    server = start_server(lambda request: {"answer": "a0", "revision": revisions[response_revision]})
    project.write_default_files(1).write_config(
        {"http": server.url, "revision": config_revision and "${DEPLOYED}"}, **PRODUCTION_DECLARATIONS
    )
    sha = project.commit_all()
    revisions = {"head": sha, "short": sha[:8], "tiny": sha[:3], "other": "f" * 40, None: None}
    for mode, exit_code in zip(("local", "staging", "production"), exit_codes, strict=True):
        result = project.run_suite("--mode", mode, env={"DEPLOYED": revisions[config_revision]})
        assert (result.exit_code, "unbound" in result.stdout) == (exit_code, not is_bound)


def test_edit_during_run_fails_clean_tree_check(project):
    project.write_default_files(1).write_config(**PRODUCTION_DECLARATIONS)
    project.write_file(
        "app.py", "def answer(query):\n    open('app.py', 'a').write('# Edited')\n    return 'a0'\n"
    )
    project.commit_all()
    result = project.run_suite("--mode", "production")
    assert (result.exit_code, result.get_check("production.clean_tree")["status"]) == (1, "block")


@pytest.mark.slow
def test_redirected_output_does_not_dirty_the_tree(project):
    project.write_default_files().write_config(**PRODUCTION_DECLARATIONS)
    project.commit_all()
    with (project.path / "score.json").open("w") as output:
        process = project.spawn_cli("run", "--mode", "production", "--json", stdout=output)
        process.communicate()
    assert process.returncode == 0
    assert "not clean: score.json" in project.run_suite("--mode", "production").stderr
