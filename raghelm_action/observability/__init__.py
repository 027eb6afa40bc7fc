"""The evidence store and its queries. The names exported here are the public Python API."""

from raghelm_action.gate.badge_eligibility import compute_scorecard_sha256 as scorecard_sha256
from raghelm_action.observability.store import SQLiteObservabilityStore
from raghelm_action.observability.summary import latest_ragops_summary

__all__ = ["SQLiteObservabilityStore", "latest_ragops_summary", "scorecard_sha256"]
