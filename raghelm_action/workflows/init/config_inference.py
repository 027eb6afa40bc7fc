"""Infers a config and gates from a results file, a suite file or a directory of documents."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.errors import BadValueError, InputError, MissingFileError
from raghelm_action.contracts.exports import is_export_name
from raghelm_action.contracts.sources import CaseField, ResultField
from raghelm_action.contracts.types import suggest_name
from raghelm_action.corpus.documents import find_documents, is_document
from raghelm_action.datasets.cells import is_blank, is_numeric
from raghelm_action.datasets.dataset import Dataset
from raghelm_action.datasets.fields import (
    EXPECTATION_NAMES,
    get_column_names,
    is_response_name,
    normalize_column_name,
)
from raghelm_action.datasets.formats.trec import is_trec_run
from raghelm_action.datasets.records import is_plain_text
from raghelm_action.datasets.score_names import is_measurement
from raghelm_action.datasets.table import ReadOptions
from raghelm_action.datasets.table_reader import open_table
from raghelm_action.datasets.unused import UnusedParts
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile
from raghelm_action.metrics import catalog
from raghelm_action.metrics.formatting import format_count
from raghelm_action.project import scaffolding
from raghelm_action.workflows.init import gates
from raghelm_action.workflows.init.gates import GateSelection
from raghelm_action.workflows.init.toolchains import detect_language

_RESULT_FORMATS = (*gates.PER_TEST_SCORE_FORMATS, "inspect", "azure", "traces")
# These columns have the expected answer in some files, and a model's answer in others.
_AMBIGUOUS_COLUMNS = ("answer", "output", "completion")
_RESPONSE_COLUMNS = get_column_names("answer", "retrieved", "tool_calls", "scores").difference(
    _AMBIGUOUS_COLUMNS
)
_DETECTION_ROW_COUNT = 200


@dataclass(frozen=True)
class InitOptions:
    """The options of `raghelm init`. The field names match the click parameter names."""

    source: Path | None = None
    kind: str | None = None
    suite: Path | None = None
    qrels: Path | None = None
    # Each is FIELD=NAME.
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    # Each is SCORE=higher or SCORE=lower.
    better: Sequence[str] = ()
    provider: str | None = None
    prompt: str | None = None
    target: str | None = None
    judge_url: str | None = None
    judge_model: str | None = None

    @property
    def has_judge(self) -> bool:
        return bool(self.judge_url or self.judge_model)


@dataclass
class InferredProject:
    config: dict[str, Any]
    selection: GateSelection
    case_count: int = 1
    # What the source was detected as, with its unused parts, and the steps that remain for the user.
    source_summary: str = ""
    next_steps: list[str] = field(default_factory=list)
    first_command: str = ""
    # Whether the config monitors production traffic, and so is not about a commit.
    is_monitor: bool = False


class AmbiguousFileError(InputError):
    """A file that could be a suite or results."""


def infer_project(directory: ProjectDirectory, options: InitOptions) -> InferredProject:
    """Return a validated config and gates for `options`, with a judge if the gates need one."""
    try:
        inferred = _infer_from_source(directory, options)
    except InputError as error:
        error.remedy = _rewrite_hint_as_options(error.remedy)
        raise
    judged_metrics = [
        gate["metric"] for gate in inferred.selection.gates if gate["metric"] in catalog.JUDGED_METRICS
    ]
    if options.has_judge or judged_metrics not in ([], ["faithfulness"]):
        inferred.config["judge"] = scaffolding.build_judge_config(options.judge_url, options.judge_model)
        if not (options.judge_model and options.judge_url):
            inferred.next_steps.append("Name your model and its server under `judge:` in the config.")
        if api_key_env := inferred.config["judge"].get("api_key_env"):
            inferred.next_steps.append(f"Put the model's key in {api_key_env}, in the environment or `.env`.")
    elif judged_metrics:
        inferred.config["judge"] = {"provider": "offline"}
    if inferred.selection.scales:
        inferred.config["scores"] = inferred.selection.scales
    validate_config(inferred.config)
    return inferred


def validate_config(raw_config: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(raw_config)
    except ValidationError as error:
        first_error = error.errors()[0]
        subject = f"the options make a config whose `{'.'.join(map(str, first_error['loc']))}`"
        value_error = BadValueError.from_exception(
            first_error.get("ctx", {}).get("error") or ValueError("is not valid"), subject
        )
        raise InputError(value_error.message, value_error.hint) from None


def _rewrite_hint_as_options(hint: str) -> str:
    """Replace the config settings in `hint` with `init` options, because no config exists yet."""

    def format_options(setting: re.Match[str]) -> str:
        value = yaml.load(setting[2], yaml.BaseLoader)
        if setting[1] == "ignore":
            return "`" + " ".join(f"--ignore {name}" for name in value) + "`"
        pairs = (f"{name}={column or ''}" for name, column in value.items())
        return (
            "`"
            + " ".join(f"--column '{pair}'" if "[" in pair else f"--column {pair}" for pair in pairs)
            + "`"
        )

    hint = re.sub(r"`(?:suite\.|results\.)?(columns|ignore): (\{[^`]*\}|\[[\w, -]+\])`", format_options, hint)
    hint = re.sub(r"\b([Ss])et `--", lambda verb: "Add `--" if verb[1] == "S" else "add `--", hint)
    if option := re.search(r"`[\w.]*(column|ignore|provider|prompt)", hint):
        hint += f" `raghelm init` takes it as --{option[1]}."
    return hint


def _infer_from_source(directory: ProjectDirectory, options: InitOptions) -> InferredProject:
    if (source := options.source) is None:
        config = {
            "target": _build_target_config(directory, options),
            "suite": {"name": "golden", "cases": scaffolding.SUITE_PATH},
        }
        next_steps = [f"Put your own cases in {scaffolding.SUITE_PATH}."]
        return InferredProject(
            config, gates.select_starter_gates(not options.target, options.has_judge), next_steps=next_steps
        )
    for path in filter(None, (source, options.suite, options.qrels)):
        if not path.exists():
            raise MissingFileError("there is no such file", "Check the path.", where=str(path))
    file = SourceFile(source, directory.get_file(_to_relative_path(directory, source)).name)
    kind = options.kind or _detect_source_kind(directory, file, options)
    return {"documents": _infer_from_documents, "suite": _infer_from_suite, "results": _infer_from_results}[
        kind
    ](directory, file, options)


def _detect_source_kind(directory: ProjectDirectory, file: SourceFile, options: InitOptions) -> str:
    suffix = file.path.suffix.lower()
    if file.path.is_dir() or (is_document(file.path) and suffix != ".txt"):
        return "documents"
    if options.suite or (is_plain_text(file) and is_trec_run(file)):
        return "results"
    reading = _open_dataset(
        directory, _build_results_config(directory, file, options)
    ).build_results_options()
    table = open_table(file, reading)
    if table.format in _RESULT_FORMATS or table.suite_error:
        return "results"
    rows = [row for _, row in islice(table.rows, _DETECTION_ROW_COUNT)]
    nonempty_columns = {
        name for row in rows for name, value in row.items() if not is_blank(value) and value != []
    }
    mapped_fields = {name for name, columns in reading.columns.items() if columns}
    unmapped_columns = nonempty_columns.difference(
        *reading.columns.values(), map(normalize_column_name, options.ignore)
    )
    is_labelled = (
        options.qrels
        or (unmapped_columns | mapped_fields) & EXPECTATION_NAMES
        or any(name.startswith("__") for name in unmapped_columns)
    )
    numeric_columns = {
        name for row in rows for name in unmapped_columns - EXPECTATION_NAMES if is_numeric(row.get(name))
    }
    measurement_column = next(filter(is_measurement, sorted(numeric_columns)), None)
    if (
        unmapped_columns & _RESPONSE_COLUMNS
        or any(map(is_response_name, unmapped_columns))
        or mapped_fields & {*_RESPONSE_COLUMNS, "answer"}
        or options.better
    ):
        return "results"
    if ambiguous_column := next((name for name in _AMBIGUOUS_COLUMNS if name in unmapped_columns), None):
        if measurement_column or (unmapped_columns | mapped_fields) & get_column_names(
            "expected_answer", "contexts"
        ):
            return "results"
        message = f"`{ambiguous_column}` could be the right answer, in a suite, or a model's, in results"
    elif measurement_column and is_labelled:
        message = f"the file has expectations, as a suite does, and `{measurement_column:.60}`, as results do"
    else:
        return "results" if measurement_column else "suite"
    raise AmbiguousFileError(message, "Say which with `--as suite` or `--as results`.", where=file.name)


def _to_relative_path(directory: ProjectDirectory, path: Path) -> str:
    path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return Path(os.path.relpath(path, directory.path)).as_posix()


def _build_target_config(directory: ProjectDirectory, options: InitOptions) -> dict[str, Any]:
    if not options.target:
        kind = detect_language(directory) or "python"
        return {"id": "app", kind: scaffolding.SAMPLE_TARGETS[kind].function}
    if "://" in options.target:
        return {"id": "app", "http": {"url": options.target}}
    # A file without an export is also taken for Node.js, so that the error says what is missing.
    is_node_target = is_export_name(options.target) or is_export_name(f"{options.target}:default")
    return {"id": "app", "node" if is_node_target else "python": options.target}


def _parse_column_options(options: InitOptions, field_type: Any) -> dict[str, Any]:
    """Return the `--column` mappings for the fields of `field_type`. `FIELD=` maps to no column."""
    valid_fields = {*get_args(CaseField), *get_args(ResultField)}
    columns: dict[str, list[str]] = {}
    for pair in options.columns:
        name, equals, column = pair.partition("=")
        if name not in valid_fields or not equals:
            raise InputError(f"--column {pair} is not FIELD=NAME", suggest_name(name, valid_fields))
        if name in get_args(field_type):
            columns.setdefault(name, []).extend(filter(None, [column]))
    return {name: sources[0] if len(sources) == 1 else sources for name, sources in columns.items()}


def _build_suite_config(
    directory: ProjectDirectory, options: InitOptions, cases_path: Path | None
) -> dict[str, Any]:
    columns = _parse_column_options(options, CaseField)
    suite = {
        "name": "golden",
        "cases": cases_path and _to_relative_path(directory, cases_path),
        "qrels": options.qrels and _to_relative_path(directory, options.qrels),
        # If both files have a field, its mapping applies to the --from file.
        "columns": {
            name: sources
            for name, sources in columns.items()
            if not (options.suite and name in get_args(ResultField))
        },
        "ignore": list(options.ignore),
    }
    return {key: value for key, value in suite.items() if value}


def _build_results_config(
    directory: ProjectDirectory, file: SourceFile, options: InitOptions
) -> dict[str, Any]:
    path = _to_relative_path(directory, file.path)
    settings = {
        "columns": _parse_column_options(options, ResultField),
        "provider": options.provider,
        "prompt": options.prompt,
    }
    explicit_settings = {key: value for key, value in settings.items() if value}
    cases_path = options.suite or (None if options.qrels else file.path)
    target = {"id": "app", "results": {"path": path, **explicit_settings} if explicit_settings else path}
    return {"target": target, "suite": _build_suite_config(directory, options, cases_path)}


def _open_dataset(directory: ProjectDirectory, raw_config: dict[str, Any]) -> Dataset:
    config = validate_config(raw_config)
    return Dataset(directory, config.suite, config.target.results)


def _parse_better_options(options: InitOptions, score_names: Sequence[str]) -> dict[str, str]:
    directions = {}
    for pair in options.better:
        name, _, direction = pair.removeprefix("scores.").rpartition("=")
        if direction not in ("higher", "lower"):
            raise InputError(f"--better {pair} has no direction", "Write SCORE=higher or SCORE=lower.")
        if (name := normalize_column_name(name)) not in score_names:
            raise InputError(f"--better {pair} names no score of the file", suggest_name(name, score_names))
        directions[name] = direction
    return directions


def _infer_from_results(
    directory: ProjectDirectory, file: SourceFile, options: InitOptions
) -> InferredProject:
    if not (options.qrels or options.suite) and is_plain_text(file) and is_trec_run(file):
        raise file.build_error(None, "a TREC run holds no judgments", "Name them with --qrels.")
    dataset = _open_dataset(directory, raw_config := _build_results_config(directory, file, options))
    warnings: list[str] = []
    cases, recording = dataset.load_cases(warnings.append), dataset.open_recording(warnings.append)
    assert recording
    stats = gates.collect_statistics(recording, cases)
    if not stats.answered_count:
        message = "every row is an error" if stats.row_count else "no row joins a case"
        raise file.build_error(
            None, message, "Start from a run that gave answers, with the suite's ids or queries."
        )
    directions = _parse_better_options(options, list(stats.provided_scores))
    selection = gates.select_results_gates(recording, cases, stats, directions, options.has_judge)
    if not selection.gates:
        hint = "Name the right answers with --suite or --column expected_answer=NAME."
        alternatives = "".join(f" Or gate {line}." for line in selection.omissions[:3])
        message = "the file has nothing that raghelm knows how to gate"
        raise file.build_error(None, message, " ".join([hint + alternatives, *warnings]))
    next_steps = []
    gated_scores = (
        stats.provided_scores.get(gate["metric"].removeprefix("scores."), ()) for gate in selection.gates
    )
    if stats.answered_count < stats.row_count or any(None in values for values in gated_scores):
        next_steps = ["Some rows have an error or lack a score, which blocks while `max_error_rate` is 0."]
    source_summary = "\n".join([f"The file has results for {format_count(len(cases), 'case')}.", *warnings])
    if recording.source.format == "traces":
        # Traces have different requests, and a different number of them, each day. So omit `max_regression`
        # and the minimum case count.
        for gate in selection.gates:
            gate.pop("max_regression", None)
        return InferredProject(raw_config, selection, 1, source_summary, next_steps, is_monitor=True)
    return InferredProject(raw_config, selection, len(cases), source_summary, next_steps)


def _infer_from_suite(directory: ProjectDirectory, file: SourceFile, options: InitOptions) -> InferredProject:
    raw_config = {
        "target": _build_target_config(directory, options),
        "suite": _build_suite_config(directory, options, file.path),
    }
    if options.kind and "expected_answer" not in (columns := raw_config["suite"].get("columns", {})):
        # With `--as suite`, an ambiguous answer column has the expected answers.
        column_names = next(
            (row for _, row in open_table(file, ReadOptions(UnusedParts(file))).rows), {}
        ).keys()
        if column_names.isdisjoint(get_column_names("expected_answer")) and (
            ambiguous_columns := [name for name in _AMBIGUOUS_COLUMNS if name in column_names]
        ):
            raw_config["suite"]["columns"] = columns | {"expected_answer": ambiguous_columns[0]}
    warnings: list[str] = []
    cases = _open_dataset(directory, raw_config).load_cases(warnings.append)
    selection = gates.select_suite_gates(cases, options.has_judge)
    source_summary = "\n".join([f"The file is a suite of {format_count(len(cases), 'case')}.", *warnings])
    return InferredProject(raw_config, selection, len(cases), source_summary)


def _infer_from_documents(
    directory: ProjectDirectory, file: SourceFile, options: InitOptions
) -> InferredProject:
    source_summary = f"Found {format_count(len(find_documents(file.path)[0]), 'file')} of documents."
    config = {
        "target": _build_target_config(directory, options),
        "suite": {"name": "generated", "cases": scaffolding.GENERATED_PATH},
        "retrieval": {"corpus": _to_relative_path(directory, file.path)},
    }
    command = f"raghelm generate {shlex.quote(str(file.path))}"
    return InferredProject(
        config, gates.select_generated_suite_gates(), 1, source_summary, first_command=command
    )
