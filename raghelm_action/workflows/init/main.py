"""`raghelm init`: writes the files of a new project, and never overwrites an existing file."""

import os
import re
from itertools import count
from pathlib import Path

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.errors import InputError
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.project import scaffolding
from raghelm_action.project.loading import load_config
from raghelm_action.project.repository import Repository
from raghelm_action.workflows.init import workflow
from raghelm_action.workflows.init.config_inference import (
    InferredProject,
    InitOptions,
    infer_project,
    validate_config,
)
from raghelm_action.workflows.init.existing_workflows import WORKFLOW_DIRECTORY, find_gated_configs
from raghelm_action.workflows.init.gates import select_starter_gates
from raghelm_action.workflows.init.providers import infer_providers
from raghelm_action.workflows.init.toolchains import detect_command_prefix


def initialize_project(config_path: Path, options: InitOptions) -> list[str]:
    """Write the project's files. Return output lines with the gates, the files and the next steps."""
    path = config_path.parent.resolve()
    repository = Repository.discover(
        next(ancestor for ancestor in (path, *path.parents) if ancestor.is_dir())
    )
    directory, config_name = ProjectDirectory(path, repository.root if repository else path), config_path.name
    if os.path.lexists(config_path):
        if options != InitOptions():
            hint = "Move it, or pass a new path to --config."
            raise InputError("the config already exists", hint, where=str(config_path))
        config, files = load_config(directory, config_name)[0], {config_name: ""}
        has_judge_model = config.judge is not None and config.judge.provider != "offline"
        inferred = InferredProject({}, select_starter_gates(False, has_judge_model))
    else:
        inferred = infer_project(directory, options)
        if not (target := inferred.config["target"]).keys() & {"http", "results"}:
            providers, provider_steps = infer_providers(directory, repository)
            target |= {"providers": providers} if providers else {}
            inferred.next_steps += provider_steps
        if config_name != "raghelm.yaml":
            inferred.config["policy"] = f"{config_path.stem}.policy.yaml"
        config, files = (
            validate_config(inferred.config),
            {config_name: scaffolding.render_config(inferred.config)},
        )
        if options.source is None:
            files[scaffolding.SUITE_PATH] = scaffolding.SUITE_TEXT
        for sample in scaffolding.SAMPLE_TARGETS.values():
            if config.target.function == sample.function:
                files[sample.path] = sample.text
                inferred.next_steps.insert(0, f"Call your application in {sample.path}.")
    selection = inferred.selection
    files[config.policy] = scaffolding.render_policy(
        selection.gates, inferred.case_count, selection.omissions, selection.ungated
    )
    gate_lines = [f"Gate {line}" for line in selection.reasons] + [
        f"No gate on {line}" for line in selection.omissions
    ]
    if os.path.lexists(directory.resolve_path(config.policy)):
        gate_lines = []
    file_lines = [
        _write_if_absent(directory.resolve_path(relative_path), text) for relative_path, text in files.items()
    ]
    workflow_lines, workflow_steps = _write_workflows(
        directory, config_name, config, repository, inferred.is_monitor
    )
    config_option = "" if config_path == Path("raghelm.yaml") else f" --config {config_path}"
    commands = [inferred.first_command, f"{detect_command_prefix(directory)}raghelm run"]
    steps = [
        f"Next: {' && '.join(command + config_option for command in commands if command)}",
        f"Then see which faults the gates would stop: raghelm audit{config_option}",
        *workflow_steps,
    ]
    sections = (
        [*filter(None, [inferred.source_summary]), *gate_lines],
        [*file_lines, *workflow_lines],
        [*inferred.next_steps, *steps],
    )
    return "\n\n".join("\n".join(lines) for lines in sections if lines).split("\n")


def _write_workflows(
    directory: ProjectDirectory,
    config_name: str,
    config: Config,
    repository: Repository | None,
    is_monitor: bool,
) -> tuple[list[str], list[str]]:
    """Write the workflows of a config that has none. Return a line for each file, and the next steps."""
    config_path, gated_configs = directory.get_file(config_name).name, find_gated_configs(directory.root)
    if existing_path := gated_configs.get(config_path):
        return [f"Kept {os.path.relpath(existing_path)}, which gates this config"], []
    name, path = "raghelm", directory.root / WORKFLOW_DIRECTORY / "raghelm.yml"
    if path in gated_configs.values() and not is_monitor:
        name = _choose_workflow_name(config_path, path.parent)
        path = path.with_stem(name)
    if os.path.lexists(path):
        return [_write_if_absent(path, "")], [
            f"No workflow gates {config_path}. Add a job with that `config`."
        ]
    gate_text = workflow.render_workflow(
        config,
        name=name,
        path=config_path,
        branch=workflow.detect_default_branch(repository),
        toolchains=workflow.detect_toolchains(directory, config),
    )
    file_lines = [
        _write_if_absent(path, gate_text),
        _write_if_absent(path.with_stem(f"{name}-schedule"), workflow.render_schedule_workflow(name)),
    ]
    steps = [f"To gate pull requests, commit these files and require the check `{name}`."]
    if secret_names := workflow.list_secret_variables(config):
        steps.append(f"The workflow reads these secrets: {', '.join(secret_names)}.")
    steps.append(
        "To read CI's answers and replay its calls, set the secret RAGHELM_ENCRYPTION_KEY, and keep a copy: "
        "openssl rand -hex 32"
    )
    steps += (
        f"CI cannot reach {server} on your localhost. Start it in {path.name}, or use a hosted one."
        for server in workflow.list_local_servers(config)
    )
    return file_lines, steps


def _choose_workflow_name(config_path: str, workflow_directory: Path) -> str:
    """Return an unused name for the workflow and the job of a further config."""
    words = re.findall("[a-z0-9]+", config_path.lower().rpartition(".")[0])
    stem = "-".join(["raghelm", *(word for word in words if word != "raghelm")])
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if not os.path.lexists(workflow_directory / f"{name}.yml"))


def _write_if_absent(path: Path, text: str) -> str:
    display_path = os.path.relpath(path)
    if os.path.lexists(path):
        return f"Kept {display_path}, which already exists"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8", newline="\n") as stream:
        stream.write(text)
    return f"Wrote {display_path}"
