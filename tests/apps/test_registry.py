import hashlib
import json
import random
import sqlite3

import pytest
import yaml

from raghelm_action.contracts.digests import to_canonical_json

FULL_MANIFEST = """
schema_version: 1
name: hpc-docs-assistant
route:
  model: skipper-default        # a route
  key_ref: gateway/hpc-docs-assistant
rag:
  kb: hpc-docs
  retrieval: hybrid
  top_k: 5
  encoder: token-hash
prompt:
  name: hpc-docs-system
  label: prod
guardrail:
  mode: enforce
  policy: default
eval:
  suites: [hpc-docs-groundedness@1, safety@5]
"""


def shuffle_keys(value, rng):
    if not isinstance(value, dict):
        return value
    return {key: shuffle_keys(value[key], rng) for key in rng.sample(list(value), len(value))}


def test_version_id_is_content_hash_regardless_of_formatting(project):
    content, rng = yaml.safe_load(FULL_MANIFEST), random.Random(8)
    expected = hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
    variants = [
        FULL_MANIFEST,
        b"\xef\xbb\xbf" + FULL_MANIFEST.replace("\n", "\r\n").encode(),
        json.dumps(content),
    ]
    variants += [shuffle_keys(content, rng) for _ in range(3)] + [FULL_MANIFEST.replace("  top_k: 5\n", "")]

    ids = {
        project.run_cli("app", "register", project.write_file("app.yaml", variant)).stdout
        for variant in variants
    }

    assert ids == {f"gaa-{expected}\n"}
    assert len(json.loads(project.run_cli("app", "list", "--json").stdout)) == 1


def test_canonical_json_matches_rfc8785_vectors(data_directory):
    inputs = list((data_directory / "jcs_rfc8785/input").iterdir())
    assert inputs
    for path in inputs:
        expected = (data_directory / "jcs_rfc8785/output" / path.name).read_bytes()
        assert to_canonical_json(json.loads(path.read_bytes())) == expected


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("top_k", "topk", "app.yaml:9: unknown key `rag.topk`"),
        ("guardrail:\n  mode: enforce\n  policy: default\n", "", "`guardrail` is missing"),
        ("prompt:\n  name: hpc-docs-system\n  label: prod\n", "", "`prompt` is missing"),
        ("label: prod", "label: prod\n  version: 2", "exactly one of `label` and `version`"),
        ("mode: enforce", "mode: false", "`guardrail.mode`"),
        ("safety@5", "safety", "`eval.suites[1]` names no version"),
        ("  retrieval: hybrid\n", "", "an encoder that would not be used"),
        ("  encoder: token-hash\n", "", "hybrid retrieval and no encoder"),
        ("gateway/hpc-docs-assistant", "sk-0123456789abcdef0123456789", "never the key itself"),
    ],
)
def test_register_rejects_invalid_manifest_with_reason(project, old, new, reason):
    result = project.run_cli(
        "app", "register", project.write_file("app.yaml", FULL_MANIFEST.replace(old, new))
    )
    assert result.exit_code == 2
    assert reason in result.stderr
    assert not (project.path / ".raghelm").exists()


def test_register_names_every_error_once(project):
    manifest = "name: two words\nowner: me\npromt: {name: system, label: prod}\n"
    stderr = project.run_cli("app", "register", project.write_file("app.yaml", manifest)).stderr
    causes = [
        "`name` is not a name",
        "key `owner`",
        "mean 'prompt'",
        "`route` is missing",
        "`guardrail` is missing",
    ]
    assert [cause for cause in [*causes, "5 errors"] if cause not in stderr] == []
    assert ".." not in stderr


def test_unquoted_yaml_off_parses_as_guardrail_mode_off(project):
    project.run_cli(
        "app", "register", project.write_file("app.yaml", FULL_MANIFEST.replace("enforce", "off"))
    )
    description = json.loads(project.run_cli("app", "show", "hpc-docs-assistant", "--json").stdout)
    assert description["manifest"]["guardrail"]["mode"] == "off"
    assert "there is no route 'skipper-default'" in description["unresolved"]


@pytest.mark.slow
def test_app_list_shows_aliases_per_version(store_location, harness):
    second_version_id = harness.register_app(guardrail={"mode": "monitor"})
    harness.register_app(name="other")
    for alias, reference in (("Staging", "1"), ("canary", "Staging"), ("Staging", second_version_id[:12])):
        harness.run_checked("app", "promote", "docs", alias, reference)

    versions = harness.run_json("app", "list", "--name", "docs")

    assert [(version["version_id"], version["aliases"]) for version in versions] == [
        (second_version_id, ["Staging"]),
        (harness.version, ["Canary"]),
    ]
    assert f"{second_version_id}  Staging" in harness.run_checked("app", "list")
    assert harness.project.run_cli("app", "promote", "other", "Staging", second_version_id).exit_code == 2


def test_route_add_rejects_url_with_credentials(project):
    for url in ("http://user:hunter2hunter2@127.0.0.1/v1", "http://127.0.0.1/v1?api-key=hunter2hunter2"):
        result = project.run_cli("route", "add", "r", "--base-url", url, "--model", "m")
        assert (result.exit_code, "holds a credential" in result.stderr, "hunter2" in result.output) == (
            2,
            True,
            False,
        )


def test_readded_prompt_keeps_version_number_and_moves_labels(harness):
    harness.add_prompt("Be brief.")
    harness.add_prompt("Be right.")
    harness.run_checked("prompt", "label", "system", "next", 2)
    versions = [(prompt["version"], prompt["labels"]) for prompt in harness.run_json("prompt", "list")]
    assert versions == [(1, ["latest", "prod"]), (2, ["next"])]
    harness.register_app(prompt={"name": "system", "version": 2})
    assert harness.get_served_values("docs@latest")[1] == "Be brief."


@pytest.mark.parametrize(
    ("update_clause", "error_code"),
    [
        ("genai_parts SET content = replace(content, 'right', 'wrong')", "prompt_unresolved"),
        ("genai_applications SET manifest = replace(manifest, 'enforce', 'off')", "application_unresolved"),
    ],
)
def test_invoke_rejects_content_modified_in_database(harness, update_clause, error_code):
    with sqlite3.connect(harness.project.path / ".raghelm/observability.sqlite3") as connection:
        connection.execute(f"UPDATE {update_clause}")
    assert harness.invoke()[1]["error"] == error_code
