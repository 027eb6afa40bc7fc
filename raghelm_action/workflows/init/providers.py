"""Infers `target.providers` from the SDKs that a project depends on."""

import os
import re
from typing import NamedTuple

from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.project.repository import Repository


class _Provider(NamedTuple):
    # Matches the name of a package that reads `url_variable`.
    package_pattern: str
    url_variable: str
    default_url: str
    key_variable: str
    # Text that shows that the project uses the SDK with another server.
    other_server_markers: tuple[str, ...] = ()


# For each variable, the first match wins.
_PROVIDERS = (
    _Provider(
        r"(@ai-sdk/|@langchain/|langchain[-_]|llama-index-llms-)?openai(-agents)?|@openai/agents",
        "OPENAI_BASE_URL",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        ("OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"),
    ),
    _Provider("@ai-sdk/anthropic", "ANTHROPIC_BASE_URL", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    _Provider(
        r"(@langchain/|langchain[-_])?anthropic|@anthropic-ai/sdk",
        "ANTHROPIC_BASE_URL",
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
    ),
    _Provider(
        r"(langchain-)?google-genai|@google/genai",
        "GOOGLE_GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com",
        "GEMINI_API_KEY",
    ),
)
_DEPENDENCY_FILE_PATTERNS = ("requirements*.txt", "pyproject.toml", "Pipfile", "package.json")


def infer_providers(
    directory: ProjectDirectory, repository: Repository | None
) -> tuple[dict[str, str], list[str]]:
    """Return the config's `target.providers`, and the steps that remain for the user.

    A default URL is never written if the project may use another, since its key would go to the wrong host.
    """
    dependencies = re.sub(r"#.*", "", _read_files(directory, _DEPENDENCY_FILE_PATTERNS))
    providers: dict[str, str] = {}
    steps: dict[str, str] = {}
    for provider in _PROVIDERS:
        name = provider.url_variable
        pattern = rf"(?<![\w./@-])({provider.package_pattern})(?![\w./-])"
        if name in providers or not re.search(pattern, dependencies, re.IGNORECASE):
            continue
        if os.environ.get(name):
            providers[name] = f"${{{name}}}"
        elif any(
            _is_mentioned(text, directory, repository) for text in (name, *provider.other_server_markers)
        ):
            steps[name] = (
                f"To replay unchanged model calls, add `providers: {{{name}: URL}}` under `target`, "
                "with the variable and URL that your application uses."
            )
        else:
            providers[name] = provider.default_url
    return providers, list(steps.values())


def list_key_variables(url_variables: list[str]) -> list[str]:
    """Return the variables from which the SDKs that read `url_variables` read their API keys."""
    return [provider.key_variable for provider in _PROVIDERS if provider.url_variable in url_variables]


def _is_mentioned(variable: str, directory: ProjectDirectory, repository: Repository | None) -> bool:
    """Return whether `variable` is in the environment, in a `.env` file or in a tracked file."""
    return bool(
        variable in os.environ
        or variable in _read_files(directory, (".env*",))
        or (repository and repository.run_git(f"grep -I -l -F -e {variable}", required=False))
    )


def _read_files(directory: ProjectDirectory, patterns: tuple[str, ...]) -> str:
    """Return the joined text of the files that match `patterns`, beside the config or in the root."""
    paths = {
        path
        for parent in (directory.path, directory.root)
        for pattern in patterns
        for path in parent.glob(pattern)
    }
    return "\n".join(path.read_text(encoding="utf-8", errors="replace") for path in paths if path.is_file())
