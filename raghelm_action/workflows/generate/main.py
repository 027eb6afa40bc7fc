"""Plans how many cases each document needs, generates them, and updates the case file."""

import asyncio
import os
import random
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter, ValidationError

from raghelm_action.contracts.config import Config
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import InputError, RaghelmError, UnavailableError
from raghelm_action.contracts.judge import JudgeConfig
from raghelm_action.contracts.sources import SuiteConfig
from raghelm_action.contracts.types import Model
from raghelm_action.corpus.documents import (
    SUFFIXES,
    Document,
    find_documents,
    is_document,
    read_file_documents,
)
from raghelm_action.datasets.dataset import Dataset
from raghelm_action.evidence import layout
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.files.source import SourceFile
from raghelm_action.metrics.formatting import format_count, format_truncated_list
from raghelm_action.models.cache import ReplyCache
from raghelm_action.models.session import open_chat_model
from raghelm_action.project.loading import load_config, resolve_config_directory
from raghelm_action.transport.secrets import Secrets
from raghelm_action.workflows.case_file import read_rows, write_rows
from raghelm_action.workflows.generate.generator import (
    CALL_FAILED_REASON,
    CaseGenerator,
    GenerationResult,
    build_question_key,
)
from raghelm_action.workflows.generate.questions import (
    GenerationRequest,
    QuestionKind,
    find_taken_names,
    generate_fictional_name,
)
from raghelm_action.workflows.generate.quotes import Quote, QuoteIndex, collapse_whitespace
from raghelm_action.workflows.generate.rows import ExistingRows, build_row, get_source_quote, reconcile_rows

DEFAULT_SIZE = 100
# Stored next to the config, and committed with the cases.
RECORD_FILE = "raghelm.generated.json"
# For every this many cases, one is a follow-up and one is unanswerable.
_CASES_PER_SPECIAL_CASE = 10
_MAX_EXAMPLE_QUERIES = 8


@dataclass
class GenerateOptions:
    docs_path: Path
    config_path: Path
    output_path: Path | None = None
    size: int | None = None
    examples_path: Path | None = None
    seed: int = 0


class CoverageRecord(Model):
    """The documents that a run generated cases for, so that a deleted case is not generated again."""

    size: int
    # Content hashes by document name. Empty until a run of this `size` has finished.
    documents: dict[str, str]


_RECORDS_ADAPTER = TypeAdapter(dict[str, CoverageRecord])


@dataclass
class _GenerationPlan:
    quotes: QuoteIndex
    # The quotes that are available for new questions, in order.
    unused_quotes: list[Quote]
    target_count: int
    target_count_by_kind: dict[QuestionKind, int]
    # The fictional names that occur in the documents.
    taken_names: set[str]


def generate_cases(
    options: GenerateOptions, on_progress: Callable[[int, int], None], report: Callable[[str], None]
) -> None:
    """Generate cases and update the case file.

    `on_progress` receives the completed and target case counts, and `report` receives each line of output.
    """
    directory, _ = resolve_config_directory(options.config_path)
    config, _ = load_config(directory, options.config_path.name)
    judge = _require_judge_model(config, options.config_path)
    output_path = options.output_path or _get_suite_file(config, options.config_path)
    rows, records = read_rows(output_path), _read_records(directory)
    root, documents = _load_documents(options.docs_path, directory, report)
    quotes = _build_quote_index(documents, options, report)
    texts = {document.name: collapse_whitespace(document.text) for document in documents}
    existing = reconcile_rows(rows, root, texts, quotes)

    record_key = f"{_to_relative_path(output_path, directory)} from {root}"
    previous_record = records.get(record_key) if existing.generated or existing.removed_count else None
    size = options.size or (
        previous_record.size
        if previous_record
        else len(existing.generated) + existing.removed_count or DEFAULT_SIZE
    )
    current_record = CoverageRecord(
        size=size, documents={name: hash_text(text)[:12] for name, text in texts.items()}
    )
    plan, result = (
        _plan_generation(quotes, existing, previous_record, current_record, find_taken_names(texts.values())),
        GenerationResult(),
    )
    stop_error = None
    try:
        if plan.target_count:
            asyncio.run(
                _execute_plan(
                    plan, result, existing, judge, directory, _sample_example_queries(options), on_progress
                )
            )
    except RaghelmError as error:
        if not result.cases:
            raise _to_stop_error(error) from None
        stop_error = _to_stop_error(error)
    if not result.cases and (not existing.generated or result.drop_counts[CALL_FAILED_REASON]):
        message = f"the model wrote no usable case: {_format_drop_reasons(result)}"
        hint = "Check that the judge's `model` follows instructions, and that its replies are not cut off."
        raise RaghelmError(message, hint, detail=f"The last reply: {result.last_failure[:500]}")
    # Read the file again: it may have been edited during generation.
    existing = reconcile_rows(read_rows(output_path), root, texts, quotes)
    write_rows(output_path, [*existing.rows, *(build_row(*case, quotes, texts) for case in result.cases)])
    if stop_error or result.drop_counts[CALL_FAILED_REASON]:
        current_record = (
            previous_record
            if previous_record and previous_record.size == size
            else CoverageRecord(size=size, documents={})
        )
    records = _read_records(directory) | {record_key: current_record}
    (directory.path / RECORD_FILE).write_bytes(_RECORDS_ADAPTER.dump_json(records, indent=2) + b"\n")
    for line in _format_summary(output_path, plan, existing, result):
        report(line)
    if stop_error:
        raise stop_error


def _require_judge_model(config: Config, config_path: Path) -> JudgeConfig:
    if not config.judge or config.judge.provider == "offline":
        hint = "Add `judge: {base_url: URL, model: NAME}` for any OpenAI-compatible server."
        raise InputError("there is no `judge` model to write the questions", hint, where=str(config_path))
    return config.judge


def _get_suite_file(config: Config, config_path: Path) -> Path:
    names = config.suite.cases
    if len(names) != 1 or not names[0].endswith(".jsonl") or "*" in names[0]:
        message = "`suite.cases` is not one JSON Lines file"
        raise InputError(message, "Name the file to write with --out.", where=str(config_path))
    return config_path.parent / names[0]


def _read_records(directory: ProjectDirectory) -> dict[str, CoverageRecord]:
    file = directory.get_file(RECORD_FILE)
    try:
        return _RECORDS_ADAPTER.validate_json(file.path.read_bytes()) if file.path.exists() else {}
    except ValidationError:
        raise file.build_error(None, "the file is corrupt", "Delete it. It contains no cases.") from None


def _to_relative_path(path: Path, directory: ProjectDirectory) -> PurePosixPath:
    return PurePosixPath(Path(os.path.relpath(path.resolve(), directory.path)).as_posix())


def _load_documents(
    docs_path: Path, directory: ProjectDirectory, report: Callable[[str], None]
) -> tuple[PurePosixPath, list[Document]]:
    """Return `docs_path` and its documents, with paths relative to the config `directory`.

    The names are then independent of the working directory.
    """
    files, skipped = find_documents(docs_path)
    if skipped:
        report(
            f"Left out {format_count(len(skipped), 'file')} of another kind: {format_truncated_list(skipped)}"
        )
    root = _to_relative_path(docs_path, directory)
    is_single_document = docs_path.is_file() and is_document(docs_path)
    return root, [
        document._replace(
            name=str(root if is_single_document else f"{root}/{document.name}").removeprefix("./")
        )
        for file in files
        for document in read_file_documents(file)
    ]


def _build_quote_index(
    documents: list[Document], options: GenerateOptions, report: Callable[[str], None]
) -> QuoteIndex:
    quotes = QuoteIndex(documents, options.seed)
    if not quotes.ordered:
        hint = f"Name {', '.join(SUFFIXES)} files that hold prose. A scanned PDF needs OCR first."
        raise InputError("there is no sentence to ask about", hint, where=str(options.docs_path))
    quoted_documents = {quote.document for quote in quotes.ordered}
    if unquoted_documents := [
        document.name for document in documents if document.name not in quoted_documents
    ]:
        report(
            f"Found no sentence to ask about in {format_count(len(unquoted_documents), 'document')}: "
            f"{format_truncated_list(unquoted_documents)}"
        )
    return quotes


def _sample_example_queries(options: GenerateOptions) -> list[str]:
    if not options.examples_path:
        return []
    path = options.examples_path.resolve()
    if path.suffix.lower() == ".txt":
        lines = list(SourceFile.from_path(options.examples_path).read_lines())
    else:
        suite = Dataset(ProjectDirectory(path.parent, path.parent), SuiteConfig(cases=[path.name]))
        lines = [case.query for case in suite.cases]
    queries = sorted({collapse_whitespace(line)[:300] for line in lines} - {""})
    return random.Random(options.seed).sample(queries, min(_MAX_EXAMPLE_QUERIES, len(queries)))


def _plan_generation(
    quotes: QuoteIndex,
    existing: ExistingRows,
    previous_record: CoverageRecord | None,
    current_record: CoverageRecord,
    taken_names: set[str],
) -> _GenerationPlan:
    size, used_quotes = (
        min(current_record.size, len(quotes.ordered)),
        {get_source_quote(row) for row in existing.rows},
    )
    unused_quotes = [quote for quote in quotes.ordered if quote.text not in used_quotes]
    target_count = size - len(existing.generated)
    if previous_record and previous_record.documents and previous_record.size == current_record.size:
        changed_documents = {
            name
            for name, digest in current_record.documents.items()
            if previous_record.documents.get(name) != digest
        }
        unused_quotes = [quote for quote in unused_quotes if quote.document in changed_documents]
        quota_by_document = Counter(
            quote.document for quote in quotes.ordered[:size] if quote.document in changed_documents
        )
        target_count = (quota_by_document - Counter(document for document, _ in existing.generated)).total()
    target_count = max(0, min(target_count, len(unused_quotes)))
    kinds: tuple[QuestionKind, ...] = ("follow-up", "unanswerable")
    existing_counts = {
        kind: sum(kind in str(row.get("tags")) for _, row in existing.generated) for kind in kinds
    }
    target_count_by_kind = {
        kind: max(0, min(size // _CASES_PER_SPECIAL_CASE - existing_counts[kind], target_count // 4))
        for kind in kinds
    }
    return _GenerationPlan(quotes, unused_quotes, target_count, target_count_by_kind, taken_names)


async def _execute_plan(
    plan: _GenerationPlan,
    result: GenerationResult,
    existing: ExistingRows,
    judge: JudgeConfig,
    directory: ProjectDirectory,
    example_queries: list[str],
    on_progress: Callable[[int, int], None],
) -> None:
    available_quotes = set(plan.unused_quotes)

    def iter_question_requests() -> Iterator[GenerationRequest]:
        for quote in filter(available_quotes.__contains__, plan.unused_quotes):
            available_quotes.remove(quote)
            yield GenerationRequest("question", quote)

    def iter_follow_up_requests() -> Iterator[GenerationRequest]:
        for request, pair in list(result.cases):
            if (quote := plan.quotes.get_next_quote(request.quote)) and quote in available_quotes:
                available_quotes.remove(quote)
                yield GenerationRequest("follow-up", quote, previous_turn=pair)

    unanswerable_requests = (
        GenerationRequest("unanswerable", quote, fictional_name=name)
        for quote in plan.unused_quotes
        if (name := generate_fictional_name(quote, plan.taken_names))
    )
    question_keys = {build_question_key(str(row.get("query", ""))) for row in existing.rows}
    # Replies contain document text, so they are not stored in the judge's cache, which CI uploads.
    private_directory = layout.ensure_state_directory(directory.path) / "private"
    private_directory.mkdir(mode=0o700, exist_ok=True)
    async with open_chat_model(judge, Secrets(), directory) as model:
        with closing(ReplyCache(private_directory / "questions.sqlite")) as cache:
            generator = CaseGenerator(
                model,
                judge,
                cache,
                example_queries,
                question_keys,
                result,
                lambda completed_count: on_progress(completed_count, plan.target_count),
            )
            await generator.generate_cases(
                iter_question_requests(), plan.target_count - sum(plan.target_count_by_kind.values())
            )
            if result.cases:
                await generator.generate_cases(
                    iter_follow_up_requests(), len(result.cases) + plan.target_count_by_kind["follow-up"]
                )
                await generator.generate_cases(
                    unanswerable_requests, len(result.cases) + plan.target_count_by_kind["unanswerable"]
                )
            await generator.generate_cases(iter_question_requests(), plan.target_count)
            generator.add_fallback_cases(plan.target_count)


def _to_stop_error(error: RaghelmError) -> RaghelmError:
    """Return `error`, or for an exhausted budget, an error with a hint that applies to `generate`."""
    if isinstance(error, InputError | UnavailableError):
        return error
    hint = "Run the command again to continue with a new budget of the same size, or raise `judge.budget`."
    return RaghelmError("the judge's budget is spent before all cases are written", hint)


def _format_drop_reasons(result: GenerationResult) -> str:
    return ", ".join(
        f"{request_count:,} {reason}" for reason, request_count in result.drop_counts.most_common()
    )


def _format_summary(
    output_path: Path, plan: _GenerationPlan, existing: ExistingRows, result: GenerationResult
) -> Iterator[str]:
    kind_counts = Counter(request.kind for request, _ in result.cases)
    if plan.target_count:
        cache_note = f" and {result.cache_hit_count:,} from the cache" if result.cache_hit_count else ""
        yield (
            f"Wrote {format_count(len(result.cases), 'case')} to {output_path} in "
            f"{format_count(result.call_count, 'call')}{cache_note}: "
            f"{format_count(kind_counts['question'], 'question')}, "
            f"{format_count(kind_counts['follow-up'], 'follow-up')}, "
            f"{kind_counts['unanswerable']:,} unanswerable."
        )
    else:
        yield f"No document needs a new case in {output_path}."
    if result.drop_counts:
        yield f"Dropped {result.drop_counts.total():,}: {_format_drop_reasons(result)}."
    if existing.generated or existing.removed_count:
        yield (
            f"Kept {format_count(len(existing.generated), 'earlier case')}, "
            f"{existing.edited_count:,} of them edited. "
            f"Removed {existing.removed_count:,} whose quote is gone."
        )
    if existing.outdated_ids:
        outdated_ids = format_truncated_list(existing.outdated_ids)
        yield f"Correct or delete these edited cases, whose quote is gone: {outdated_ids}"
    yield "Read the cases, then run `raghelm run`."
