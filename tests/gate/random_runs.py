"""Seeded random runs that reach most branches of a rule.

The snapshots in `snapshots/` depend on every random draw here, so the generator must not change.
"""

import json
import random
from copy import replace

from raghelm_action.contracts.base_rules import Approval, BaseRules
from raghelm_action.contracts.digests import hash_text
from raghelm_action.contracts.manifest import RAGRunManifest
from raghelm_action.contracts.policy import Policy
from raghelm_action.contracts.trace import TraceRecord
from raghelm_action.gate.decision import decide
from raghelm_action.gate.evidence import Baseline, Evidence
from raghelm_action.gate.rules import plan_next_trial
from raghelm_action.metrics.table import ScoreTable

_CREATED_AT = "2027-01-10T00:00:00Z"
_COMMIT = "a" * 40
_DEFINITIONS = {
    "exact_match": {"reads": ["expected"]},
    "f1": {"reads": ["expected"]},
    "contains": {"reads": ["contains"]},
    "pass^2": {"source": "exact_match"},
    "scores.toxicity": {"better": "lower", "from_scorer": True},
    "latency_p95_ms": {"better": "lower", "max": None, "source": "latency_ms"},
    "error_rate": {"better": "lower"},
}
_ABSOLUTE_THRESHOLDS = {
    "exact_match": ("min", [0, 0.4, 0.7]),
    "f1": ("min", [0, 0.6, 0.75]),
    "pass^2": ("min", [0, 0.3]),
    "scores.toxicity": ("max", [1, 0.25]),
    "latency_p95_ms": ("max", [700, 5000]),
}
_CHECK_FIELDS = {"id", "status", "codes", "value", "waived_until"}
_COMPARISON_FIELDS = {
    "change",
    "low",
    "high",
    "method",
    "noise",
    "p_value",
    "paired",
    "left_out",
    "limit",
    "detectable",
}


def simulate_run(rule_name, seed):
    """Return the evidence of a random run under the rule, and the trials that the rule requested."""
    rng = random.Random(seed)
    success_rates = [rng.choice([1, 1, 1, 1, 0, 0.5]) for _ in range(rng.choice([1, 6, 12, 24, 24]))]
    is_deterministic = rng.random() < 0.15
    baseline_table = ScoreTable()
    for _ in range(rng.choice([1, 2, 3, 3])):
        _add_trial(
            baseline_table, rng, success_rates, is_deterministic, error_rate=rng.choice([0, 0, 0, 0.03])
        )
    evidence = _draw_evidence(rng, rule_name, baseline_table)
    degradation, error_rate = rng.choice([0, 0, 0.05, 0.15, 0.4]), rng.choice([0, 0, 0, 0.05])
    requests = []
    while request := plan_next_trial(evidence):
        requests.append(request)
        is_graded = request.metrics is None or "scores.toxicity" in request.metrics
        _add_trial(evidence.table, rng, success_rates, is_deterministic, error_rate, degradation, is_graded)
    if rng.random() < 0.15:
        checks = ["exact_match", "base.changes", "base.rules"]
        approval = Approval(
            approver="a", head_sha=_COMMIT, via="review", approved_at=_CREATED_AT, checks=checks
        )
        evidence = replace(evidence, approvals=[approval])
    return evidence, requests


def summarize_run(rule_name, seed):
    """Return a line with the decision, the trial count and a digest of the requests and checks of a run."""
    evidence, requests = simulate_run(rule_name, seed)
    scorecard, _ = decide(evidence)
    results = {
        "requests": [None if request.metrics is None else sorted(request.metrics) for request in requests],
        "checks": [
            [
                check.model_dump(mode="json", include=_CHECK_FIELDS),
                check.comparison and check.comparison.model_dump(include=_COMPARISON_FIELDS),
                [[change.code, change.subjects, change.before, change.after] for change in check.changes],
            ]
            for check in scorecard.checks
        ],
    }
    # The last digits of a float depend on the platform's math library. Adding 0.0 normalizes -0.0.
    rounded_results = json.loads(json.dumps(results), parse_float=lambda text: round(float(text), 7) + 0.0)
    digest = hash_text(json.dumps(rounded_results, sort_keys=True))[:12]
    return f"seed {seed}: {scorecard.decision}, {len(requests)} trials, {digest}"


def _add_trial(table, rng, success_rates, is_deterministic, error_rate, degradation=0, is_graded=True):
    trial_number, retry_rate = len(table.trials) + 1, rng.choice([0, 0, 0, 0, 0, 0.2])
    score_rng = random.Random(0) if is_deterministic else rng
    for index, success_rate in enumerate(success_rates):
        scores = {
            "exact_match": float(score_rng.random() < success_rate * (1 - degradation)),
            "f1": (0.6 + 0.4 * score_rng.random()) * (1 - degradation / 2),
            "contains": float(score_rng.random() > degradation / 4),
            "scores.toxicity": 0.4 * score_rng.random() + degradation / 4,
        }
        trace = TraceRecord(
            trace_id="",
            run_id="",
            pass_number=trial_number,
            case_id=f"c{index}",
            case_hash=hash_text(str(index)),
            query_hash=hash_text(str(index)),
            field_hashes={"input": "0", "expected": "0", "contains": "0"},
            tags=("even",) if index % 2 == 0 else (),
            scores={name: score for name, score in scores.items() if is_graded or name != "scores.toxicity"},
            not_run=() if is_graded else ("scores.toxicity",),
            latency_ms=(400 + 200 * rng.random()) * (1 + degradation),
            error="timeout" if rng.random() < error_rate else None,
        )
        table.add_trace(trace)
        if rng.random() < retry_rate:
            table.trials[-1].retried.add(index)


def _draw_policy(rng):
    gates = []
    for metric, (kind, thresholds) in _ABSOLUTE_THRESHOLDS.items():
        if metric == "exact_match" or rng.random() < (0.1 if metric == "pass^2" else 0.4):
            gate = {
                "id": metric.replace("^", "_"),
                "metric": metric,
                "tag": rng.choice([None, None, None, "even"]),
                kind: rng.choice(thresholds),
                "max_regression": rng.choice([None, "auto", "auto", 0.03, "10%"]),
                "on_fail": rng.choice(["block", "block", "review"]),
            }
            gates.append({name: value for name, value in gate.items() if value is not None})
    waiver = {
        "gate": "exact_match",
        "reason": "r",
        "owner": "o",
        "expires": rng.choice(["2027-01-09", "2027-01-10"]),
    }
    return Policy(
        gates=gates,
        waivers=[waiver] if rng.random() < 0.15 else [],
        ungated=rng.choice([[], ["contains"], ["contains"]]),
        max_error_rate=rng.choice([0, 0.1]),
        max_retry_rate=0.05,
        min_cases=rng.choice([1, 1, 1, 6]),
        confirm_passes=rng.choice([3, 6, 6]),
        baseline_passes=3,
    )


def _draw_evidence(rng, rule_name, baseline_table):
    policy, base = _draw_policy(rng), None
    if rng.random() < 0.4:
        base = BaseRules(
            git_sha="b" * 40,
            new_config=rng.random() < 0.1,
            policy=rng.choice([policy, policy, _draw_policy(rng), _draw_policy(rng), None]),
            foreign_cases=rng.choice([[], ["c1"]]),
            base_tags=rng.choice([{}, {"c3": ["even"]}]),
        )
    baseline_ref = {
        "run_id": "baseline",
        "role": rng.choice(["gate"] * 6 + ["release", "drift"]),
        "behind": rng.choice([0] * 8 + [10, 11]),
        "disputed_by": ["other"] if rng.random() < 0.05 else [],
    }
    has_baseline, mode = rng.random() < 0.85, rng.choice(["local"] * 4 + ["staging", "production"])
    is_sequential = rule_name.startswith("sequential")
    manifest = RAGRunManifest.model_validate(
        {
            "schema_version": 2,
            "manifest_id": "simulated",
            "run_id": "simulated",
            "created_at": _CREATED_AT,
            "mode": mode,
            "source_control": {"git_sha": _COMMIT, "dirty": rng.random() < 0.2},
            "target": {
                "id": "t",
                "name": "t",
                "type": "external_rag",
                "remote": rng.random() < 0.15,
                "repeatable": rng.random() < 0.9,
            },
            "models": {"generation": {"provider": "local", "model": "writer"}},
            "retrieval": {"vector_backend": "bm25"},
            "privacy": {"contains_private_customer_data": False, "synthetic_demo_data": False},
            "pipeline": {"release_policy_id": "release", "release_policy_version": "1"},
            "eval": {
                "suite": "s",
                "mode": mode,
                "metrics": _DEFINITIONS,
                "rule": {
                    "name": rule_name,
                    "passes": rng.choice([1, 1, 1, 2] if is_sequential else [1, 2, 3]),
                    "records_baseline": rng.random() < 0.15,
                },
            },
            "baseline": baseline_ref if has_baseline else None,
            "history": rng.choice([None, {}, {}, {}, {"failed_run": "run 1", "failed_gates": ["f1"]}]),
        }
    )
    baseline = Baseline(manifest, baseline_table) if has_baseline else None
    return Evidence(manifest, policy, ScoreTable(), baseline, base)
