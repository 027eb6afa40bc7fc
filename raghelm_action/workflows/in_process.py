"""Implements `raghelm_action.evaluate`: runs a project that is built from in-memory objects."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.manifest import SourceControl
from raghelm_action.datasets.dataset import load_cases_from_rows
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.run_text import find_private_runs, read_run_text
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile
from raghelm_action.files.validation import validate_document
from raghelm_action.files.yaml_document import YamlDocument, parse_yaml, read_yaml
from raghelm_action.gate.diagnosis import list_failing_cases
from raghelm_action.project.loading import Project, build_project
from raghelm_action.targets.in_process import open_callable
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.cases import open_dataset
from raghelm_action.workflows.hash_keys import assign_hash_key
from raghelm_action.workflows.run.description import EvaluationInputs
from raghelm_action.workflows.run.execution import execute_plan
from raghelm_action.workflows.run.preparation import build_plan
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.resume import open_private_run

# Used as the config file name, so that these runs never become the baseline of a real config.
_CONFIG_NAME = "evaluate()"
_TARGET_KEYS = ("id", "concurrency", "timeout", "retries", "max_rps", "budget")


async def run_in_process(
    target: object,
    cases: Any,
    gates: Any,
    settings: Mapping[str, Any],
    directory: Path,
    baseline: Path | None,
    trial_count: int | None,
    warn: Callable[[str], None],
) -> tuple[Bundle, list[str]]:
    """Evaluate `target` on `cases`. Return the bundle and the case ids in input order."""
    if trial_count is not None and not 1 <= trial_count <= 100:
        raise InputError(
            f"passes must be between 1 and 100, got {trial_count}", "Correct `passes`, or omit it."
        )
    directory.mkdir(parents=True, exist_ok=True)
    is_path = isinstance(cases, str | os.PathLike)
    project = _build_project(
        ProjectDirectory(directory, directory),
        os.path.abspath(cases) if is_path else _CONFIG_NAME,  # noqa: PTH100
        gates,
        settings,
    )
    project = assign_hash_key(project)
    loaded_cases = (
        open_dataset(project).load_cases(warn)
        if is_path
        else load_cases_from_rows(_to_rows(cases), project.config.suite, warn, project.hash_key)
    )
    inputs = EvaluationInputs(
        open_callable(target, project.config.target, warn), loaded_cases, SourceControl()
    )
    request = RunRequest(Path(_CONFIG_NAME), baseline=baseline, passes=trial_count, warn=warn)
    with tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory:
        plan = build_plan(request, project, inputs, Secrets(), Path(temp_directory))
        case_ids = [case.id for case in loaded_cases]
        executed_run = await execute_plan(*open_private_run(plan, _CONFIG_NAME, resume=False))
        # Free the cases, to lower the peak memory while the bundle is written.
        del plan, inputs, loaded_cases
        return executed_run.write_bundle(), case_ids


def _to_rows(cases: Any) -> Iterable[Mapping[str, Any]]:
    """Return `cases` as mappings. A pandas DataFrame is converted, since iterating it yields column names."""
    return cases.to_dict("records") if hasattr(cases, "to_dict") and hasattr(cases, "columns") else cases  # type: ignore[no-any-return]


def _build_project(
    directory: ProjectDirectory, suite: str, gates: Any, settings: Mapping[str, Any]
) -> Project:
    if "policy" in settings:
        raise InputError(
            "`policy` is not a keyword argument of evaluate()", "Give the policy, or its path, as `gates`."
        )
    target = {key: value for key, value in settings.items() if key in _TARGET_KEYS}
    config = {key: value for key, value in settings.items() if key not in _TARGET_KEYS}
    config |= {
        "target": target | {"python": "evaluate:target"},
        "suite": {**config.get("suite", {}), "cases": suite},
    }
    document = _to_yaml_document(directory, _CONFIG_NAME, config)
    if isinstance(gates, str | os.PathLike):
        policy = read_yaml(directory.get_file(os.path.abspath(gates)))  # noqa: PTH100
    else:
        policy = _to_yaml_document(
            directory, "gates", gates if isinstance(gates, Mapping) and "gates" in gates else {"gates": gates}
        )
    return build_project(directory, validate_document(document, Config), document, policy)


def _to_yaml_document(directory: ProjectDirectory, name: str, value: object) -> YamlDocument:
    """Round-trip `value` through YAML, so that it is validated and stored like the content of a file."""
    jsonable = to_jsonable_python(value, fallback=_convert_numpy_value)
    return parse_yaml(SourceFile(directory.path / name, name), yaml.safe_dump(jsonable, sort_keys=False))


def _convert_numpy_value(value: Any) -> object:
    if not hasattr(value, "tolist"):
        raise InputError(
            f"a gate or setting has the unsupported type {type(value).__name__}",
            "Use strings, numbers, lists and dicts.",
        )
    return value.tolist()


def build_case_rows(bundle: Bundle, case_ids: Iterable[str], directory: Path) -> list[dict[str, Any]]:
    """Return a flat row for each of `case_ids`.

    `query` and `answer` come from the first trial, and are None if the private log has been pruned.
    """
    evidence = bundle.evidence
    aggregator, failing_ids = (
        evidence.scores.build_aggregator(evidence.policy.gates),
        set(list_failing_cases(evidence)),
    )
    private_runs = find_private_runs(bundle, directory / _CONFIG_NAME)
    entries = read_run_text(evidence, private_runs, lambda _, trial_number: trial_number == 1)
    scores = {
        aggregator.get_source_metric(name) if "_ms" in name else name: aggregator.get_case_means(name)
        for name in aggregator.definitions
    }
    return [
        {
            "id": case.id,
            "tags": list(case.tags),
            "query": entry.query if (entry := entries.get((case.id, 1))) else None,
            "answer": entry.response.answer if entry and entry.response else None,
            "error": aggregator.errored_rows.get(row),
            "failed": case.id in failing_ids,
            **{name: column[row] for name, column in scores.items()},
        }
        for row in map(evidence.table.row_indexes.__getitem__, case_ids)
        for case in [evidence.table.cases[row]]
    ]
