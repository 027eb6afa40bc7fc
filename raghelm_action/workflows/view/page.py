"""Joins the runs' cases with their verified text, as the data of the page."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.errors import InputError
from raghelm_action.contracts.marks import MarksFile
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.evidence.run_text import RunText, find_private_runs, read_verified_text
from raghelm_action.gate.case_ranking import CATEGORIES, UNRANKED
from raghelm_action.judges.questions import get_questions
from raghelm_action.metrics.trace_values import select_trace
from raghelm_action.project.loading import load_config, resolve_config_directory
from raghelm_action.reports.viewer.document import render_data_element, render_document_start
from raghelm_action.reports.viewer.trials import TrialSerializer
from raghelm_action.workflows.view.runs import open_runs

# The first batch fills the first screen. Each batch scans the traces and the private logs once.
_FIRST_BATCH_SIZE, _BATCH_SIZE = 50, 5000
_CASES_PER_ELEMENT = 500
_SAMPLE_SIZE = 200


class _RunBatch(NamedTuple):
    traces_by_case: dict[str, list[TraceRecord]]
    text: RunText


class Page:
    """The page of the bundles at `paths`. It lists the cases of the last one."""

    def __init__(self, paths: Sequence[Path], config: Path, warn: Callable[[str], None]) -> None:
        bundles, self._runs = open_runs(paths, config)
        self._bundle, self._config, self._warn = bundles[-1], config, warn
        self._has_verdict = len(bundles) == 1
        self._private_runs = {
            run_id: run for bundle in bundles for run_id, run in find_private_runs(bundle, config).items()
        }
        self.config_path = self._bundle.manifest.eval.config_path
        run_ids = [bundle.manifest.run_id for bundle in bundles]
        self.id = run_ids[0] if self._has_verdict else f"{run_ids[-1]}-{hash_text(' '.join(run_ids))[:8]}"

    def iter_html(self, saved_marks: MarksFile | None = None) -> Iterator[str]:
        """Yield the document in parts, most notable cases first, so that a browser can display it early.

        With `saved_marks`, the page sends each mark to its server. Otherwise it uses the browser's storage.
        """
        case_ids, questions = self._sort_case_ids(), self._list_questions()
        yield render_document_start(self._bundle.manifest.target.id)
        yield render_data_element(self._build_header(questions, saved_marks))
        sample_ranks = self._draw_sample() if questions else {}
        serializer = TrialSerializer(self._list_displayed_metrics())
        warned_names: set[str] = set()
        for batch in (
            case_ids[:_FIRST_BATCH_SIZE],
            *batched(case_ids[_FIRST_BATCH_SIZE:], _BATCH_SIZE, strict=False),
        ):
            run_batches = self._read_batch(batch, warned_names)
            for element_ids in batched(batch, _CASES_PER_ELEMENT, strict=False):
                cases = [
                    self._build_case(case_id, run_batches, serializer)
                    | {"sample_rank": sample_ranks.get(case_id)}
                    for case_id in element_ids
                ]
                yield render_data_element({"cases": cases, "texts": serializer.pop_new_texts()})

    def _read_batch(self, case_ids: Sequence[str], warned_names: set[str]) -> list[_RunBatch]:
        """Return each run's part of `case_ids`. Warn about a run's text unless it is in `warned_names`."""
        run_batches = []
        for run in self._runs:
            traces_by_case = run.group_traces(case_ids)
            traces = chain.from_iterable(traces_by_case.values())
            text = read_verified_text(run.evidence, traces, self._private_runs)
            run_batches.append(_RunBatch(traces_by_case, text))
            if traces_by_case and run.name not in warned_names and (warning := text.format_warning()):
                warned_names.add(run.name)
                self._warn(f"{run.name}: {warning}")
        return run_batches

    def _sort_case_ids(self) -> list[str]:
        sort_keys: dict[str, tuple[int, bool, float]] = {}
        for run in self._runs:
            for case_id, case in run.ranked_cases.items():
                sort_keys[case_id] = min(case.sort_key, sort_keys.get(case_id, UNRANKED))
        cases = sorted(
            self._bundle.evidence.table.cases,
            key=lambda case: (sort_keys.get(case.id, UNRANKED), case.file or "", case.line or 0, case.id),
        )
        return [case.id for case in cases]

    def _draw_sample(self) -> dict[str, int]:
        """Return the rank of each case in a random sample. A selection, such as `--failed`, has no sample."""
        manifest, case_ids = self._bundle.manifest, sorted(self._bundle.evidence.table.row_indexes)
        size = 0 if manifest.eval.selection else min(_SAMPLE_SIZE, len(case_ids))
        sample = random.Random(manifest.run_id).sample(case_ids, size)
        return {case_id: rank for rank, case_id in enumerate(sample)}

    def _list_displayed_metrics(self) -> list[str]:
        definitions = self._bundle.manifest.eval.metrics
        gated_metrics = (name for name in self._bundle.evidence.policy.metrics if name in definitions)
        return list(dict.fromkeys(definitions[name].source or name for name in gated_metrics))

    def _list_questions(self) -> list[dict[str, Any]]:
        """Return what the judge was asked about whole answers, for the reviewer to answer too."""
        judge, definitions = None, self._bundle.manifest.eval.metrics
        with suppress(InputError):
            judge = load_config(resolve_config_directory(self._config)[0], self._config.name)[0].judge
        return [
            {"metric": metric, "criterion": question.pass_criterion, "fields": question.required_fields}
            for metric, question in get_questions(judge).items()
            if metric in definitions and definitions[metric].judged and question.item_field != "context"
            # The score of `declines` is inverted for some cases, so a label of the answer would not match it.
            if metric != "declines"
        ]

    def _build_header(self, questions: list[dict[str, Any]], saved_marks: MarksFile | None) -> dict[str, Any]:
        scorecard, row_indexes = self._bundle.scorecard, self._bundle.evidence.table.row_indexes
        memberships = {
            (category, case_id)
            for run in self._runs
            for case_id, case in run.ranked_cases.items()
            for category in case.categories
            if case_id in row_indexes
        }
        return {
            "id": self.id,
            "config_path": self.config_path,
            "decision": scorecard.decision if self._has_verdict else None,
            "reason": scorecard.reason if self._has_verdict else f"Compared with {self._runs[0].name}",
            "runs": [run.name for run in self._runs],
            "counts": Counter(category for category, _ in memberships) | Counter(all=len(row_indexes)),
            "questions": questions,
            "saved_marks": saved_marks and saved_marks.model_dump(mode="json"),
        }

    def _build_case(
        self, case_id: str, run_batches: list[_RunBatch], serializer: TrialSerializer
    ) -> dict[str, Any]:
        table, definitions = self._bundle.evidence.table, self._bundle.manifest.eval.metrics
        case = table.cases[table.row_indexes[case_id]]
        rankings = {
            index: ranked_case
            for index, run in reversed(list(enumerate(self._runs)))
            if (ranked_case := run.ranked_cases.get(case_id))
        }
        run_index = min(rankings, key=lambda index: rankings[index].sort_key, default=len(self._runs) - 1)
        score, note = rankings[run_index].score if rankings else None, None
        if score:
            note = self._runs[run_index].cause_analyzer.build_note(
                score.row, score.metric, score.baseline, explain=rankings[run_index].categories != {"better"}
            )
        runs: list[dict[str, Any] | None] = []
        for run, (traces_by_case, text) in zip(self._runs, run_batches, strict=True):
            if not (traces := traces_by_case.get(case_id)):
                runs.append(None)
                continue
            trace = traces[0]
            if note and note.metric in definitions:
                trace = select_trace(traces, note.metric, definitions[note.metric], best=not run.assessment)
            runs.append(
                serializer.serialize_trials(traces, text.entries, text.mismatched_calls)
                | {"default_trial": traces.index(trace), "is_edited": trace.case_hash != case.content_hash}
            )
        return {
            "id": case_id,
            "file": case.file,
            "line": case.line,
            "tags": case.tags,
            "known_failure": case.known_failure,
            "categories": [
                name for name in CATEGORIES if any(name in ranked.categories for ranked in rankings.values())
            ],
            "gates": sorted({gate_id for ranked in rankings.values() for gate_id in ranked.gate_ids}),
            "note": note
            and {"metric": note.metric, "cause": note.cause, "reason": note.reason, "turn": note.turn},
            "default_run": run_index,
            "runs": runs,
        }
