"""The data models, errors and protocols that every layer shares. `__all__` is public Python API."""

from raghelm_action.contracts.manifest import PrivacySummary, PromptRef, RAGRunManifest
from raghelm_action.contracts.scorecard import ReadinessScorecard
from raghelm_action.contracts.store import ObservabilityStore
from raghelm_action.contracts.trace import TraceRecord

__all__ = [
    "ObservabilityStore",
    "PrivacySummary",
    "PromptRef",
    "RAGRunManifest",
    "ReadinessScorecard",
    "TraceRecord",
]
