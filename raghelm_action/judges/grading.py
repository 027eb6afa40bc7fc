"""Selects the judge or scorer for each metric, and combines them into the run's single grader."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from raghelm_action.contracts.calibration import CalibrationRecord
from raghelm_action.contracts.config import Config
from raghelm_action.contracts.errors import CallError, InputError, SettingError
from raghelm_action.contracts.judge import CALIBRATION_DIRECTORY, JudgeConfig, ScorerConfig
from raghelm_action.contracts.manifest import MetricDefinition, ModelRef, ScoreScale
from raghelm_action.contracts.ports import GradeFunction, GradingContext, GradingTask
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.limits import MIB
from raghelm_action.files.source import SourceFile
from raghelm_action.judges import offline
from raghelm_action.judges.prompt import MAX_REPLY_ATTEMPTS, JudgePrompt
from raghelm_action.judges.questions import Grader, get_questions
from raghelm_action.judges.scorers import compute_scorer_method, open_scorer
from raghelm_action.metrics import catalog
from raghelm_action.transport.concurrency import run_jobs
from raghelm_action.transport.secrets import Secrets


def build_grading(
    config: Config,
    metrics: Sequence[str],
    secrets: Secrets,
    *,
    scales: Mapping[str, ScoreScale] | None = None,
    directory: ProjectDirectory | None = None,
    cache_directory: Path | None = None,
) -> GradingContext | None:
    """Return the Grading for those `metrics` that `config` can grade, or None if there are none.

    `config.scores` overrides `scales`. Scorers, calibration records and `.env` are read from `directory`,
    which defaults to the working directory. If `cache_directory` is None, verdicts are not cached.

    Raises SettingError for an invalid setting.
    """
    directory = directory or ProjectDirectory(Path.cwd(), Path.cwd())
    scale_by_metric = {f"scores.{name}": scale for name, scale in {**(scales or {}), **config.scores}.items()}
    builder = _GradingBuilder(
        {metric: scale_by_metric.get(metric, ScoreScale()) for metric in metrics},
        secrets,
        directory,
        cache_directory,
    )
    if config.judge:
        builder.add_judge(config.judge)
    if "similarity" in metrics:
        builder.add_similarity(config)
    for name, scorer in config.scorers.items():
        builder.add_scorer(name, scorer)
    grading = builder.grading
    records = (
        _read_record(get_calibration_file(directory, config, metric), metric)
        for metric in grading.definitions
    )
    grading.calibrations = list(filter(None, records))
    return grading if grading.definitions else None


def get_calibration_file(directory: ProjectDirectory, config: Config, metric: str) -> SourceFile:
    """Return the file in which the calibration record of `metric` is committed."""
    return directory.get_file(
        f"{config.judge.calibration if config.judge else CALIBRATION_DIRECTORY}/{metric}.json"
    )


def _read_record(file: SourceFile, metric: str) -> CalibrationRecord | None:
    """Return the record in `file`, or None if it is missing, invalid or not for `metric`.

    The gate then tells the user to calibrate, which replaces the file.
    """
    with suppress(InputError, ValidationError):
        record = CalibrationRecord.model_validate_json(file.read_text(MIB))
        return record if record.metric == metric else None
    return None


class _GradingBuilder:
    def __init__(
        self,
        requested_scales: Mapping[str, ScoreScale],
        secrets: Secrets,
        directory: ProjectDirectory,
        cache_directory: Path | None,
    ) -> None:
        self._requested_scales, self._secrets = requested_scales, secrets
        self._directory, self._cache_directory = directory, cache_directory
        self._grader_factories: dict[str, Callable[[], AbstractAsyncContextManager[Grader]]] = {}
        self._prompts: dict[str, JudgePrompt] = {}
        self.grading = GradingContext({}, self._open_graders(), 0)

    def add_judge(self, judge: JudgeConfig) -> None:
        grading = self.grading
        if judge.provider == "offline":
            for name in (name for name in judge.rubrics if f"scores.{name}" in self._requested_scales):
                hint = "The offline judge scores faithfulness alone."
                raise SettingError(("judge", "rubrics", name), "needs a model", hint)
            if "faithfulness" in self._requested_scales:
                grading.definitions["faithfulness"] = MetricDefinition(
                    method=offline.METHOD_HASH, judged=True, reads=()
                )
                grading.judge = ModelRef(provider="offline", model=offline.MODEL_NAME)
                grading.judge_mode = "offline_heuristic"
                self._grader_factories["faithfulness"] = lambda: nullcontext(offline.grade_faithfulness)
            return
        for metric, question in get_questions(judge).items():
            if scale := self._requested_scales.get(metric):
                self._prompts[metric] = prompt = JudgePrompt(question, judge)
                reads = catalog.get_expectation_keys(metric) or ("expected_answers",) * (
                    "expected_answer" in question.required_fields
                )
                grading.definitions[metric] = MetricDefinition(
                    better=scale.better,
                    method=prompt.method + question.method_suffix,
                    judged=True,
                    reads=reads,
                )
                grading.max_attempts[metric] = MAX_REPLY_ATTEMPTS
        if self._prompts:
            grading.concurrency += judge.concurrency
            grading.judge, grading.judge_mode = ModelRef(provider="openai", model=judge.model), "production"

    def add_similarity(self, config: Config) -> None:
        from raghelm_action.judges.similarity import compute_similarity_method, open_similarity

        if settings := config.similarity:
            method, reads = compute_similarity_method(settings), catalog.get_expectation_keys("similarity")
            self.grading.definitions["similarity"] = MetricDefinition(method=method, reads=reads)
            self.grading.concurrency += settings.concurrency
            self._grader_factories["similarity"] = partial(
                open_similarity, settings, self._secrets, self._directory
            )

    def add_scorer(self, name: str, scorer: ScorerConfig) -> None:
        if (metric := f"scores.{name}") in self._prompts:
            raise SettingError(("judge", "rubrics", name), "has the name of a scorer", "Rename one of them.")
        if scale := self._requested_scales.get(metric):
            definition = MetricDefinition(
                **dict(scale), method=compute_scorer_method(self._directory, scorer), from_scorer=True
            )
            self.grading.definitions[metric] = definition
            self.grading.concurrency += scorer.concurrency
            self._grader_factories[metric] = partial(open_scorer, scorer, definition, self._directory.path)

    @asynccontextmanager
    async def _open_graders(self) -> AsyncIterator[GradeFunction]:
        async with AsyncExitStack() as stack:
            graders: dict[str, Grader] = {}
            if self._prompts:
                from raghelm_action.judges.model import open_model_judge

                config = next(iter(self._prompts.values())).config
                judge_context = open_model_judge(
                    config,
                    self._cache_directory,
                    self.grading.sent_parameters,
                    self._secrets,
                    self._directory,
                )
                judge = await stack.enter_async_context(judge_context)
                graders = {metric: partial(judge.grade, prompt) for metric, prompt in self._prompts.items()}
            for metric, factory in self._grader_factories.items():
                graders[metric] = await stack.enter_async_context(factory())
            yield partial(_grade_pending_metrics, graders)


async def _grade_pending_metrics(
    graders: Mapping[str, Grader], task: GradingTask, is_final_attempt: bool
) -> bool:
    metrics, task.pending_metrics, task.is_final_attempt = task.pending_metrics, [], is_final_attempt
    await run_jobs(metrics, lambda metric: _grade_metric(graders[metric], metric, task), len(metrics))
    return not task.pending_metrics


async def _grade_metric(grader: Grader, metric: str, task: GradingTask) -> None:
    try:
        graded = await grader(task)
    except CallError as error:
        if error.kind in ("missing_field", "unusable_score", "judge_error"):
            task.errors[metric], task.notes[metric] = error.kind, str(error)
        else:
            # Record it as a judge error. With its original kind, reports would attribute it to the target.
            task.errors[metric], task.notes[metric] = "judge_error", f"{error.kind}: {error}"
        if error.transient and not task.is_final_attempt:
            task.pending_metrics.append(metric)
        return
    task.errors.pop(metric, None)
    task.scores[metric], task.notes[metric] = graded.score, graded.note
    task.declined |= graded.declined
