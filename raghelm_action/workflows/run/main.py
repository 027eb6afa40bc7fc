"""The entry point of `raghelm run`: prepares, executes and records a run."""

import asyncio
import tempfile
from copy import replace
from pathlib import Path

from raghelm_action.contracts.errors import SettingError
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.models.budget import share_budgets
from raghelm_action.workflows.run.execution import execute_plan
from raghelm_action.workflows.run.preparation import prepare_run
from raghelm_action.workflows.run.request import RunRequest
from raghelm_action.workflows.run.resume import open_private_run
from raghelm_action.workflows.run.store_recording import record_failure_on_error


def run_evaluation(request: RunRequest) -> Bundle:
    """Execute `request`, record a full run in the store if one is configured, and return the bundle."""
    with (
        record_failure_on_error(request),
        share_budgets(),
        tempfile.TemporaryDirectory(prefix="raghelm-") as temp_directory,
    ):
        plan, project, store = prepare_run(request, Path(temp_directory))
        plan, private_run = open_private_run(plan, request.config.name, resume=request.resume)
        try:
            if plan.needs_build and not plan.is_fully_reused:
                from raghelm_action.workflows.run.commit_evaluation import execute_in_worktree

                executed_run = execute_in_worktree(plan, private_run, project)
            else:
                executed_run = asyncio.run(execute_plan(plan, private_run))
        except SettingError as error:
            raise project.build_config_error(error.location, error.message, error.remedy) from None
        executed_run = replace(executed_run, evidence=plan.attribute_regressions(executed_run.evidence))
        # Free the cases, to lower the peak memory while the bundle is written.
        del plan
        bundle = executed_run.write_bundle()
    if store and bundle.manifest.eval.is_full_run:
        store.record_run(bundle)
    return bundle
