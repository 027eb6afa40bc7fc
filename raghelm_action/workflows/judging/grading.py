"""Builds the grader for a project's judge and scorers, and hashes the files that they depend on."""

from collections.abc import Sequence

from raghelm_action.contracts.errors import SettingError
from raghelm_action.contracts.ports import GradingContext
from raghelm_action.evidence import layout
from raghelm_action.files.source import hash_normalized_file
from raghelm_action.metrics.catalog import infer_score_scales
from raghelm_action.project.loading import Project
from raghelm_action.transport.secrets import Secrets


def plan_grading(project: Project, metrics: Sequence[str], secrets: Secrets) -> GradingContext | None:
    """Return the Grading for those `metrics` that the config can grade, or None if there are none."""
    config, directory = project.config, project.directory
    if not (config.judge or config.scorers or config.similarity):
        return None
    from raghelm_action.judges.grading import build_grading

    scales, cache_directory = (
        infer_score_scales(project.policy),
        directory.path / layout.STATE_DIRECTORY / "cache",
    )
    try:
        return build_grading(
            config, metrics, secrets, scales=scales, directory=directory, cache_directory=cache_directory
        )
    except SettingError as error:
        raise project.build_config_error(error.location, error.message, error.remedy) from None


def hash_guarded_files(project: Project) -> dict[tuple[str, str], str]:
    """Return the hashes of the calibration records and scorer source files, keyed by (kind, name).

    Like the config and the policy, these files determine what passes the gate.
    """
    config, directory = project.config, project.directory
    if not (config.judge or config.scorers):
        return {}
    from raghelm_action.judges.grading import get_calibration_file
    from raghelm_action.judges.questions import get_questions
    from raghelm_action.judges.scorers import find_scorer_files

    metrics = [*get_questions(config.judge), *(f"scores.{name}" for name in config.scorers)]
    files = [
        *(("calibration", get_calibration_file(directory, config, metric)) for metric in metrics),
        *(
            ("scorer", file)
            for scorer in config.scorers.values()
            for file in find_scorer_files(directory, scorer)
        ),
    ]
    return {(kind, file.name): hash_normalized_file(file.path) for kind, file in files if file.path.is_file()}
