"""Converts the hashes of a stored run to another hash key, so that its cases pair with those of a new run."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy, replace
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from raghelm_action.contracts.case import Case, compute_suite_hash, derive_case_id
from raghelm_action.contracts.hash_key import HashKey
from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.contracts.manifest import Artifact, HashKeyRef, MetricDefinition, RAGRunManifest
from raghelm_action.contracts.ports import GradingContext
from raghelm_action.contracts.reference import Reference, ReferenceCase, RunOrigin
from raghelm_action.contracts.run_description import RunDescription
from raghelm_action.contracts.trace import TurnRetrieval
from raghelm_action.evidence import layout
from raghelm_action.evidence.bundle import Bundle
from raghelm_action.evidence.ranked_ids import RankedIdEncoder, mark_hash_opaque
from raghelm_action.evidence.recorder import Trace, encode_trace, read_traces
from raghelm_action.metrics.catalog import is_custom_score
from raghelm_action.metrics.table import ScoreTable
from raghelm_action.scanning.redaction import MAX_ID_WORDS, MAX_TAG_WORDS, is_publishable, redact_name

_SHA256 = compile_lazy_pattern(r"[0-9a-f]{64}")

type Converter = Callable[[str], str]


class KeyConversion(NamedTuple):
    """The functions that convert each kind of value in a run's evidence to the key `key_id`."""

    key_id: str
    convert_digest: Converter
    convert_case_id: Converter
    convert_tag: Converter
    # For labels and revisions.
    convert_name: Converter
    convert_ranked_id: Converter


def build_unkeyed_conversion(key: HashKey) -> KeyConversion:
    """Return the conversion of unkeyed values to `key`. It also redacts what an earlier release did not."""
    id_encoder = RankedIdEncoder(key)
    return KeyConversion(
        key.id,
        key.blind,
        lambda name: key.blind_name(name if is_publishable(name, MAX_ID_WORDS) else derive_case_id(name)),
        lambda name: key.blind_name(redact_name(name, MAX_TAG_WORDS)),
        lambda name: key.blind_name(redact_name(name)),
        # An id that is already a hash stays one that no label can match.
        lambda name: (
            key.blind_name(name) if name.startswith("sha256:") else id_encoder.encode_ranking([name])[0]
        ),
    )


def build_keyed_conversion(
    old_key: HashKey, key: HashKey, cases: Iterable[Case], unkeyed_description: RunDescription | None
) -> KeyConversion:
    """Return the conversion from `old_key` to `key`.

    A keyed hash cannot be inverted, so only the hashes of `cases` and `unkeyed_description` are converted.
    Any other is left as it is, and so equals no hash under `key`.
    """
    new_values: dict[str, str] = {}
    for case in cases:
        new_values.update(zip(_list_case_hashes(case, old_key), _list_case_hashes(case, key), strict=True))

    def add_digest(digest: str) -> str:
        return new_values.setdefault(old_key.blind(digest), key.blind(digest))

    def convert_value(value: str) -> str:
        return new_values.get(value, value)

    if unkeyed_description:
        _convert_file_hashes(unkeyed_description, add_digest)
    return KeyConversion(key.id, convert_value, convert_value, convert_value, convert_value, mark_hash_opaque)


def _list_case_hashes(case: Case, key: HashKey) -> list[str]:
    (case := copy(case)).apply_hash_key(key)
    return [case.id, case.content_hash, *case.tags, *case.compute_field_hashes().values()]


def blind_description(description: RunDescription, key: HashKey) -> RunDescription:
    """Return `description` with the hashes of its files keyed by `key`."""
    return replace(description, **_convert_file_hashes(description, key.blind))


def _convert_file_hashes(run: RunDescription | RAGRunManifest, convert: Converter) -> dict[str, Any]:
    """Return the sections of `run` that hash the user's files, with `convert` applied to each such hash."""
    # The registry identifies an application's prompt and corpus by their unkeyed hashes.
    names = (
        "source_control",
        "target",
        "eval",
        *(() if run.target.application else ("retrieval", "prompts")),
    )
    sections = {name: _convert_sha256_fields(name, getattr(run, name), convert) for name in names}
    sections["eval"] = sections["eval"].model_copy(
        update={"metrics": _convert_methods(run.eval.metrics, convert)}
    )
    return sections


def blind_grading(grading: GradingContext, key: HashKey) -> GradingContext:
    """Return `grading` with the hashes of the user's rubrics, scorers and labels keyed by `key`."""
    calibrations = [
        record.model_copy(
            update={
                "method": key.blind(record.method) if is_custom_score(record.metric) else record.method,
                "labels_sha256": key.blind(record.labels_sha256),
            }
        )
        for record in grading.calibrations
    ]
    return replace(
        grading, definitions=_convert_methods(grading.definitions, key.blind), calibrations=calibrations
    )


def _convert_methods(
    definitions: Mapping[str, MetricDefinition], convert: Converter
) -> dict[str, MetricDefinition]:
    """Apply `convert` to the hash in the method of each of the user's rubrics and scorers."""
    return {
        name: definition.model_copy(
            update={"method": _SHA256.sub(lambda match: convert(match[0]), definition.method)}
        )
        if is_custom_score(name)
        else definition
        for name, definition in definitions.items()
    }


def _convert_sha256_fields(name: str, value: Any, convert: Converter) -> Any:
    if isinstance(value, BaseModel):
        fields = {field: _convert_sha256_fields(field, item, convert) for field, item in value}
        return value.model_copy(update=fields)
    if isinstance(value, list):
        return [_convert_sha256_fields(name, item, convert) for item in value]
    # `suite_sha256` is computed from hashes that are already keyed.
    return convert(value) if value and name.endswith("sha256") and name != "suite_sha256" else value


@dataclass(frozen=True, repr=False)
class _RekeyedBundle(Bundle):
    """A bundle whose manifest, scores and traces are converted. Its files and scorecard are the original."""

    conversion: KeyConversion

    def iter_traces(self) -> Iterator[Trace]:
        return _iter_converted_traces(self, self.conversion)

    def get_baseline_files(self) -> Mapping[str, Path | bytes]:
        return {
            layout.BASELINE_MANIFEST: self.manifest.model_dump_json(indent=2).encode() + b"\n",
            layout.BASELINE_TRACES: b"".join(map(encode_trace, self.iter_traces())),
        }


def rekey_bundle(bundle: Bundle, conversion: KeyConversion) -> Bundle:
    """Return a view of `bundle` with `conversion` applied. Nothing is written."""
    table, traces_digest, manifest = ScoreTable(), hashlib.sha256(), bundle.manifest
    for trace in _iter_converted_traces(bundle, conversion):
        table.add_trace(trace)
        traces_digest.update(encode_trace(trace))
    sections = _convert_file_hashes(manifest, conversion.convert_digest)
    sections["eval"] = sections["eval"].model_copy(
        update={
            "suite_sha256": compute_suite_hash((case.id, case.content_hash) for case in table.cases),
            "stale_labels": list(map(conversion.convert_case_id, manifest.eval.stale_labels)),
        }
    )
    if revision := manifest.target.revision:
        sections["target"] = sections["target"].model_copy(
            update={"revision": conversion.convert_name(revision)}
        )
    # The hashes of the original files could confirm a guess at their contents, so none is kept.
    traces = Artifact(kind="trace_bundle", path=layout.TRACES, sha256=traces_digest.hexdigest())
    manifest = manifest.model_copy(
        update=sections | {"hash_key": HashKeyRef(id=conversion.key_id), "artifacts": [traces]}
    )
    reference = bundle.evidence.reference and _convert_reference(bundle.evidence.reference, conversion)
    evidence = replace(bundle.evidence, manifest=manifest, table=table, reference=reference)
    return _RekeyedBundle(evidence, bundle.scorecard, bundle.summary, bundle.path, conversion)


def _convert_reference(reference: Reference, conversion: KeyConversion) -> Reference:
    convert_digest, convert_case_id = conversion.convert_digest, conversion.convert_case_id

    def convert_origin(origin: RunOrigin) -> RunOrigin:
        target = _convert_sha256_fields("target", origin.target, convert_digest)
        return origin.model_copy(update={"target": target, "hash_key_id": conversion.key_id})

    cases = [
        ReferenceCase(
            convert_case_id(case.id),
            convert_digest(case.case_hash),
            {name: convert_digest(value) for name, value in case.field_hashes.items()},
        )
        for case in reference.cases
    ]
    levels = {
        series: level.model_copy(
            update={
                "definitions": _convert_methods(level.definitions, convert_digest),
                "edited_cases": list(map(convert_case_id, level.edited_cases)),
                "origin": convert_origin(level.origin),
                "worse_since": level.worse_since and convert_origin(level.worse_since),
            }
        )
        for series, level in reference.levels.items()
    }
    last_accepted = convert_origin(reference.last_accepted)
    edited_cases = list(map(convert_case_id, reference.edited_cases))
    return reference.model_copy(
        update={
            "cases": cases,
            "levels": levels,
            "last_accepted": last_accepted,
            "edited_cases": edited_cases,
        }
    )


def _iter_converted_traces(bundle: Bundle, conversion: KeyConversion) -> Iterator[Trace]:
    _, convert_digest, convert_case_id, convert_tag, convert_name, convert_ranked_id = conversion

    def convert_ranks(retrieval: Trace | TurnRetrieval) -> None:
        if ranks := retrieval.relevant_ranks:
            retrieval.relevant_ranks = {convert_name(name): rank for name, rank in ranks.items()}

    for trace in read_traces(bundle.path / layout.TRACES):
        trace.case_id, trace.tags = convert_case_id(trace.case_id), tuple(map(convert_tag, trace.tags))
        trace.case_hash, trace.query_hash = convert_digest(trace.case_hash), convert_digest(trace.query_hash)
        trace.answer_hash = trace.answer_hash and convert_digest(trace.answer_hash)
        if trace.field_hashes:
            trace.field_hashes = {name: convert_digest(value) for name, value in trace.field_hashes.items()}
        trace.retrieved_chunk_ids = tuple(map(convert_ranked_id, trace.retrieved_chunk_ids))
        trace.revision = trace.revision and convert_name(trace.revision)
        convert_ranks(trace)
        for turn in trace.turn_retrieval or ():
            convert_ranks(turn)
        yield trace
