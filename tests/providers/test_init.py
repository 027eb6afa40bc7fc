"""`init` writes `target.providers` for the SDKs that a project depends on."""

import pytest
import yaml

OPENAI = {"OPENAI_BASE_URL": "https://api.openai.com/v1"}
ANTHROPIC = {"ANTHROPIC_BASE_URL": "https://api.anthropic.com"}


def read_providers(project):
    return yaml.safe_load((project.path / "raghelm.yaml").read_text())["target"].get("providers")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"requirements.txt": "openai>=2\n"}, OPENAI),
        (
            {"pyproject.toml": '[project]\ndependencies = ["langchain-openai", "anthropic[aiohttp]"]'},
            OPENAI | ANTHROPIC,
        ),
        ({"requirements.txt": "# openai\nopenai-whisper\nazure-openai-tools\n"}, None),
    ],
)
def test_providers_follow_the_dependencies(project, files, expected):
    for name, content in files.items():
        project.write_file(name, content)
    project.run_cli("init")
    assert read_providers(project) == expected
    workflow = (project.path / ".github/workflows/raghelm.yml").read_text()
    assert ("OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}" in workflow) == bool(expected)
    assert "RAGHELM_ENCRYPTION_KEY: ${{ secrets.RAGHELM_ENCRYPTION_KEY }}" in workflow


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "OPENAI_BASE_URL=http://localhost:11434/v1"),
        ("llm.py", "os.environ['AZURE_OPENAI_ENDPOINT']"),
    ],
)
def test_default_url_is_not_written_if_the_project_uses_another(project, name, content):
    project.write_file("requirements.txt", "openai")
    project.write_file(".gitignore", ".env")
    project.write_file(name, content)
    project.commit_all()
    assert "providers: {OPENAI_BASE_URL: URL}" in project.run_cli("init").output
    assert read_providers(project) is None


def test_url_in_the_environment_is_kept(project):
    project.write_file("requirements.txt", "openai")
    project.run_cli("init", env={"OPENAI_BASE_URL": "http://127.0.0.1:4000"})
    assert read_providers(project) == {"OPENAI_BASE_URL": "${OPENAI_BASE_URL}"}
