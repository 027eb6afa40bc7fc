"""Builds valid bundles for synthetic runs with any timestamp, without calling a target."""

import random
import tempfile
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml

from raghelm_action.contracts import RAGRunManifest, TraceRecord
from raghelm_action.contracts.case import compute_suite_hash
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.policy import Policy
from raghelm_action.evidence import layout
from raghelm_action.evidence.recorder import TraceRecorder
from raghelm_action.evidence.writer import write_bundle
from raghelm_action.gate.evidence import Evidence
from raghelm_action.metrics import catalog
from raghelm_action.workflows.run.manifest import build_run_identity

PUBLIC_PRIVACY = {"contains_private_customer_data": False, "synthetic_demo_data": False, "public_safe": True}
GATES = [
    {"metric": "ndcg@10", "min": 0.6},
    {"metric": "exact_match", "min": 0.5},
    {"metric": "f1", "min": 0.65, "on_fail": "review"},
    {"metric": "latency_p95_ms", "max": 2000},
]
MEAN_SCORE_BY_DECISION = {"ship": 0.9, "review": 0.62, "block": 0.3}
_CONTINUOUS_METRICS = ("ndcg@10", "recall@10", "precision@10", "map", "mrr", "f1", "tool_f1")
_METRICS = (*_CONTINUOUS_METRICS, "exact_match", "latency_p50_ms", "latency_p95_ms", "cost_usd", "error_rate")


def make_run(
    directory,
    quality="ship",
    *,
    days_ago=0,
    cases=10,
    gates=GATES,
    baseline=None,
    waivers=(),
    **manifest_options,
):
    """Write and return a Bundle under `directory`. `quality` is a decision or a mean score.
    `manifest_options` are passed to `_build_manifest`.
    """
    run_identity = build_run_identity(
        created_at=manifest_options.pop("at", None) or datetime.now(UTC) - timedelta(days=days_ago)
    )
    traces = list(
        _generate_traces(
            MEAN_SCORE_BY_DECISION.get(quality, quality), cases, random.Random(f"{quality} {days_ago}")
        )
    )
    manifest = _build_manifest(
        run_identity,
        compute_suite_hash((trace.case_id, trace.case_hash) for trace in traces),
        baseline=baseline and baseline.to_baseline_ref(),
        **manifest_options,
    )
    policy = {"gates": gates, "waivers": list(waivers)}
    with tempfile.TemporaryDirectory() as temp_directory:
        with closing(TraceRecorder(Path(temp_directory, layout.TRACES), manifest.run_id)) as recorder:
            for trace in traces:
                recorder.add(trace)
        evidence = Evidence(manifest, Policy(**policy), recorder.table, baseline and baseline.to_baseline())
        files = {layout.POLICY: yaml.safe_dump(policy).encode(), layout.TRACES: recorder.path}
        files |= baseline.get_baseline_files() if baseline else {}
        return write_bundle(directory / manifest.run_id, evidence, files)


def _generate_traces(quality, case_count, rng):
    for number in range(case_count):
        offset = min(quality, 1 - quality) * (2 * (number + 0.5) / case_count - 1)
        scores = dict.fromkeys(_CONTINUOUS_METRICS, quality + offset) | {
            "exact_match": float(number < quality * case_count)
        }
        yield TraceRecord(
            trace_id="",
            run_id="",
            case_id=f"case-{number}",
            case_hash=hash_text(f"case {number}"),
            query_hash=hash_text(f"query {number}"),
            answer_hash=hash_text(f"answer {rng.random()}"),
            retrieved_chunk_ids=[f"doc-{document}" for document in rng.sample(range(5000), 10)],
            scores=scores,
            latency_ms=rng.uniform(300, 600) + 700 * rng.random() ** 6,
            cost_usd=rng.uniform(0.001, 0.003),
        )


def _build_manifest(
    run_identity,
    cases_hash,
    target="bot",
    suite="golden",
    mode="production",
    method=None,
    without=(),
    **fields,
):
    metrics = {
        name: catalog.define_metric(name, AgentConfig(), {}) for name in _METRICS if name not in without
    }
    config_path = fields.pop("config", None)
    if method:
        metrics["f1"] = metrics["f1"].model_copy(update={"method": method})
    defaults = {
        "source_control": {"git_sha": hash_text(run_identity["run_id"])[:40], "dirty": False},
        "target": {"id": target, "name": target, "type": "external_rag", "kind": "python", "remote": False},
        "pipeline": {"release_policy_id": "release", "release_policy_version": "1"},
        "models": {"generation": {"provider": "local", "model": "writer"}},
        "retrieval": {"vector_backend": "bm25", "corpus_sha256": hash_text("corpus")},
        "prompts": [{"name": "system.md", "sha256": hash_text("prompt")}],
        "eval": {
            "suite": suite,
            "config_path": config_path,
            "mode": mode,
            "suite_sha256": cases_hash,
            "metrics": metrics,
            "rule": {"name": "fixed-3"},
        },
        "privacy": PUBLIC_PRIVACY,
    }
    return RAGRunManifest(**run_identity, mode=mode, **defaults | fields)
