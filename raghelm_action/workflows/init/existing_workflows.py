"""Finds the configs that a repository's workflows already gate."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

WORKFLOW_DIRECTORY = ".github/workflows"


def find_gated_configs(root: Path) -> dict[str, Path]:
    """Return the workflow that gates each config, by the config's path from `root`."""
    workflows_by_config = {}
    for path in sorted(root.glob(f"{WORKFLOW_DIRECTORY}/*.y*ml")):
        # GitHub does not run an invalid workflow either.
        with suppress(OSError, yaml.YAMLError, LookupError, TypeError, AttributeError):
            for config in _iter_gated_configs(yaml.load(path.read_bytes(), yaml.BaseLoader)["jobs"]):
                workflows_by_config[posixpath.normpath(config)] = path
    return workflows_by_config


def _iter_gated_configs(jobs: dict[str, Any]) -> Iterator[str]:
    for job in jobs.values():
        for step in job.get("steps", ()):
            inputs = step.get("with", {})
            if "/raghelm-action" not in step.get("uses", "") or inputs.get("task", "gate") != "gate":
                continue
            config = inputs.get("config", "raghelm.yaml")
            if match := re.search(r"\$\{\{\s*matrix\.([\w-]+)\s*\}\}", config):
                matrix = job["strategy"]["matrix"]
                included_values = (entry.get(match[1], "") for entry in matrix.get("include", ()))
                for value in (*matrix.get(match[1], ()), *included_values):
                    yield config.replace(match[0], value)
            else:
                yield config
