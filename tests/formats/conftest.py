import pytest

from raghelm_action.contracts.sources import SuiteConfig
from raghelm_action.datasets.dataset import Dataset
from raghelm_action.files.directory import ProjectDirectory


@pytest.fixture
def load_cases(project):
    """`load_cases(name, content, **suite_options)` writes a suite file and returns its cases."""

    def write_and_load(name, content, **suite_options):
        project.write_file(name, content)
        return Dataset(
            ProjectDirectory(project.path, project.path), SuiteConfig(cases=[name], **suite_options)
        ).cases

    return write_and_load


@pytest.fixture
def run_gate(project):
    """`run_gate(results, suite, *metrics)` gates recorded results. `suite` defaults to `results`."""

    def configure_and_run(results, suite=None, *metrics, args=(), **policy):
        suite = suite or (results["path"] if isinstance(results, dict) else results)
        results = results if isinstance(results, dict) else str(results)
        project.write_config(
            {"results": results}, suite=suite if isinstance(suite, dict) else {"cases": str(suite)}
        )
        gates = [metric if isinstance(metric, dict) else {"metric": metric, "min": 0} for metric in metrics]
        project.write_policy(*gates or [{"metric": "exact_match", "min": 0}], **policy)
        return project.run_suite(*args)

    return configure_and_run
