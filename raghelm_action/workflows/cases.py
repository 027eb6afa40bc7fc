"""Loads a project's cases, and its recorded results if it has any."""

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import MissingFileError
from raghelm_action.datasets.dataset import Dataset
from raghelm_action.files.source import SourceFile
from raghelm_action.project.loading import Project
from raghelm_action.workflows.hash_keys import resolve_hash_key


def open_dataset(project: Project) -> Dataset:
    """Open the dataset of `project`.

    Raise MissingFileError, located at the config line, if a suite path matches no file.
    """
    suite, results = project.config.suite, project.config.target.results
    if not suite.cases and not results:
        message = "judgments alone have no queries to send to the target"
        raise project.build_config_error(("suite", "qrels"), message, "Name the queries in `suite.cases`.")
    for key, patterns in (("qrels", suite.qrels), ("cases", suite.cases)):
        try:
            project.directory.find_files(patterns)
        except MissingFileError as error:
            location = project.build_config_error(("suite", key), "", "").where
            raise MissingFileError(error.message, error.remedy, where=location) from None
    return Dataset(project.directory, suite, results, project.config.scores, resolve_hash_key(project))


def load_cases(project: Project) -> list[Case]:
    return open_dataset(project).cases


def get_results_file(project: Project) -> SourceFile | None:
    results = project.config.target.results
    return project.directory.get_file(results.path) if results else None
