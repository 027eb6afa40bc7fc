"""Loading and validation of a config and its policy, before any call is made."""

from collections.abc import Callable, Container
from copy import replace
from pathlib import Path

from msgspec import Struct
from pydantic import ValidationError

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.errors import InputError, MissingFileError
from raghelm_action.contracts.hash_key import NO_HASH_KEY, HashKey
from raghelm_action.contracts.manifest import MetricDefinition
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.response import normalize_score_name
from raghelm_action.contracts.target import TARGET_KINDS, TargetConfig
from raghelm_action.contracts.types import suggest_name
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.validation import format_location, validate_document
from raghelm_action.files.yaml_document import YamlDocument, read_yaml
from raghelm_action.metrics.catalog import EXAMPLE_NAMES, has_best_score, is_custom_score, is_valid_metric
from raghelm_action.project.repository import Repository


class Project(Struct, frozen=True):
    directory: ProjectDirectory
    config: Config
    config_document: YamlDocument
    policy: Policy
    policy_document: YamlDocument
    # The key of the hashes of its cases. While it is unset, loading the cases resolves it.
    hash_key: HashKey = NO_HASH_KEY

    def build_config_error(self, location: tuple[str | int, ...], message: str, hint: str) -> InputError:
        """Return an InputError at the line of the config that has the key path `location`."""
        return self.config_document.file.build_error(
            self.config_document.get_line_number(location), message, hint
        )

    def build_metric_error(self, metric: str, message: str, hint: str) -> InputError:
        """Return an InputError at the line of the policy's first gate on `metric`."""
        index = next(
            (gate_index for gate_index, gate in enumerate(self.policy.gates) if gate.metric == metric), 0
        )
        line_number = self.policy_document.get_line_number(("gates", index, "metric"))
        return self.policy_document.file.build_error(line_number, message, hint)


def resolve_config_directory(config_path: Path) -> tuple[ProjectDirectory, Repository | None]:
    """Return the directory of `config_path`, and the git repository that contains it, if any."""
    if not config_path.is_file():
        hint = "Run `raghelm init` to write one, or name yours with --config."
        raise MissingFileError("there is no such config file", hint, where=str(config_path))
    path = config_path.parent.resolve()
    repository = Repository.discover(path)
    return ProjectDirectory(path, repository.root if repository else path), repository


def load_config(directory: ProjectDirectory, config_name: str) -> tuple[Config, YamlDocument]:
    document = read_yaml(directory.get_file(config_name))
    return validate_document(document, Config), document


def load_project(directory: ProjectDirectory, config_name: str) -> Project:
    config, config_document = load_config(directory, config_name)
    try:
        policy_document = read_yaml(directory.get_file(config.policy))
    except MissingFileError:
        message = f"there is no policy at '{config.policy}'"
        hint = "Write it (`raghelm init` shows one), or point `policy` at yours."
        raise config_document.file.build_error(
            config_document.get_line_number(("policy",)), message, hint
        ) from None
    return build_project(directory, config, config_document, policy_document)


def build_project(
    directory: ProjectDirectory, config: Config, config_document: YamlDocument, policy_document: YamlDocument
) -> Project:
    """Validate `policy_document` and the metric names in it and in `config`, and return the project."""
    project = Project(
        directory, config, config_document, validate_document(policy_document, Policy), policy_document
    )
    for metric in project.policy.metrics:
        if hint := _get_metric_name_hint(metric):
            raise project.build_metric_error(metric, f"unknown metric '{metric}'", hint)
    _reject_blank_gate_keys(policy_document)
    success_metric = config.agent.success
    if hint := _get_metric_name_hint(success_metric) or (
        "" if has_best_score(success_metric) else "Name a per-call score."
    ):
        raise project.build_config_error(
            ("agent", "success"), f"'{success_metric}' is not a valid `agent.success` metric", hint
        )
    return project


def apply_variant(project: Project, variant_name: str) -> Project:
    """Return `project` with the keys of the variant `variant_name` merged into its target.

    If the variant sets a different target kind, that kind replaces the target's.
    """
    variants = project.config.variants
    if variant_name not in variants:
        raise project.build_config_error(
            ("variants",), f"there is no variant '{variant_name}'", suggest_name(variant_name, variants)
        )
    overrides, raw_target = variants[variant_name], project.config_document.value["target"]
    if kinds := TARGET_KINDS.keys() & overrides:
        raw_target = {
            key: value for key, value in raw_target.items() if key in kinds or key not in TARGET_KINDS
        }
    try:
        target = TargetConfig.model_validate(_deep_merge(raw_target, overrides))
    except ValidationError as error:
        first_error = error.errors()[0]
        message = (
            f"the variant {variant_name} is not a valid target: "
            f"{format_location(first_error['loc'])}: {first_error['msg']}"
        )
        raise project.build_config_error(
            ("variants", variant_name), message, "Give it keys of `target`."
        ) from None
    return replace(project, config=project.config.model_copy(update={"target": target}))


def _deep_merge(base: object, overrides: object) -> object:
    if isinstance(base, dict) and isinstance(overrides, dict):
        return base | {key: _deep_merge(base.get(key), value) for key, value in overrides.items()}
    return overrides


def _reject_blank_gate_keys(policy_document: YamlDocument) -> None:
    for index, gate in enumerate(policy_document.value["gates"]):
        for key in ("min", "max", "max_regression", "tag"):
            if key in gate and gate[key] is None:
                line_number = policy_document.get_line_number(("gates", index, key))
                raise policy_document.file.build_error(
                    line_number, f"`gates[{index}].{key}` is blank", "Fill it in, or remove it."
                )


def _get_metric_name_hint(metric: str) -> str:
    """Return a hint if `metric` is not a valid metric name, and otherwise an empty string."""
    if not is_valid_metric(metric):
        return f"{suggest_name(metric, EXAMPLE_NAMES)} A score from your target or file is `scores.NAME`."
    normalized_name = "scores." + (normalize_score_name(metric.removeprefix("scores.")) or "NAME")
    return (
        f"Score names are in snake case: '{normalized_name}'."
        if is_custom_score(metric) and metric != normalized_name
        else ""
    )


def validate_thresholds(project: Project, define_metric: Callable[[str], MetricDefinition]) -> None:
    """Raise InputError for a threshold outside its metric's range.

    Such a threshold is usually a percentage written by mistake, and its gate might never fail.
    """
    for index, gate in enumerate(project.policy.gates):
        low, high = define_metric(gate.metric).min, define_metric(gate.metric).max
        if high is None:
            continue
        ranges = {"min": (low, high), "max": (low, high), "max_regression": (0, high - low)}
        for key, (lower_bound, upper_bound) in ranges.items():
            if (
                isinstance(threshold := getattr(gate, key), float)
                and not lower_bound <= threshold <= upper_bound
            ):
                range_text = f"{gate.metric} runs from {low:g} to {high:g}"
                message = f"`{key}: {threshold:g}` is out of range, since {range_text}"
                hint = (
                    f"For a percentage of the baseline, write {threshold:g}%."
                    if key == "max_regression"
                    else "Write 80% as 0.8."
                )
                scale_hint = (
                    " The config's `scores:` sets another range." if is_custom_score(gate.metric) else ""
                )
                line_number = project.policy_document.get_line_number(("gates", index, key))
                raise project.policy_document.file.build_error(line_number, message, hint + scale_hint)


def validate_score_directions(project: Project, declared_scores: Container[str]) -> None:
    """Raise InputError for a score that has min and max thresholds and is not in `declared_scores`.

    The thresholds then do not imply which direction is better, which `max_error_rate` and `max_regression`
    depend on.
    """
    policy = project.policy
    for metric in filter(is_custom_score, policy.metrics):
        gates, name = [gate for gate in policy.gates if gate.metric == metric], metric.removeprefix("scores.")
        has_both_thresholds = any(gate.min is not None for gate in gates) and any(
            gate.max is not None for gate in gates
        )
        needs_direction = policy.max_error_rate or any(gate.max_regression is not None for gate in gates)
        if has_both_thresholds and needs_direction and name not in declared_scores:
            hint = f"Add `scores: {{{name}: {{better: lower}}}}`, or `higher`, to the config."
            raise project.build_metric_error(
                metric, f"{metric} has a min and a max, so its direction is ambiguous", hint
            )
