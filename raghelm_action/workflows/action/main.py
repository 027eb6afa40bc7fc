"""The action's entry point: reads the inputs and the event, runs the task, and reports a failure through the
same channels as a verdict.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.github import environment
from raghelm_action.github.client import Client
from raghelm_action.github.event import read_event
from raghelm_action.github.inputs import read_inputs
from raghelm_action.workflows.action.fork_comment import run_comment_task
from raghelm_action.workflows.action.gate import run_gate_task
from raghelm_action.workflows.action.previous_runs import run_rerun_task
from raghelm_action.workflows.action.publish import publish_failure, report_failure
from raghelm_action.workflows.action.release import run_verify_task
from raghelm_action.workflows.action.step import Step
from raghelm_action.workflows.failures import to_raghelm_error

_TASKS: dict[str, Callable[[Step], int]] = {
    "gate": run_gate_task,
    "merge": run_gate_task,
    "verify": run_verify_task,
    "comment": run_comment_task,
    "rerun": run_rerun_task,
}


def run_action() -> int:
    """Run the task that the inputs select, and return the exit code."""
    try:
        event = read_event()
    except RaghelmError as failure:
        return report_failure(failure)
    if environment.is_in_container():
        environment.switch_to_workspace_owner(event.workspace)
    inputs, input_error = read_inputs()
    with (
        tempfile.TemporaryDirectory(prefix="raghelm-", ignore_cleanup_errors=True) as temp_directory,
        closing(Client(event.api_url, event.repository, inputs.token)) as client,
    ):
        step = Step(inputs, event, client, Path(temp_directory))
        try:
            if input_error:
                raise input_error
            if _TASKS[inputs.task] is run_gate_task:
                environment.install_parquet_extra(step.config_path, step.temp_directory)
            return _TASKS[inputs.task](step)
        except Exception as error:
            exit_code = _handle_failure(step, to_raghelm_error(error))
            if os.environ.get("RAGHELM_DEBUG"):
                raise
            return exit_code


def _handle_failure(step: Step, failure: RaghelmError) -> int:
    environment.append_action_hint(failure)
    exit_code = report_failure(failure)
    if _TASKS[step.inputs.task] is run_gate_task:
        publish_failure(step, failure)
    return exit_code
