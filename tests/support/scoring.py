"""Scores one response on one metric, without a run."""

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.response import Response, parse_response
from raghelm_action.metrics.scorer import Scorer


def score_response(metric, response, query="Which?", **expected):
    scores, _ = Scorer([metric], AgentConfig(), {}).score_case(
        Case("c", query, **expected), response if isinstance(response, Response) else parse_response(response)
    )
    return scores[metric]
