import pytest


@pytest.fixture
def regression_runs(project):
    """The results of a baseline run of ten cases, and of a run that blocks because c1 and c2 are wrong."""
    baseline_result = project.write_default_files().run_suite()
    project.write_app(wrong=[1, 2])
    return baseline_result, project.run_suite("--baseline", baseline_result.bundle)
