"""Score fusion and top-k selection."""

import numpy as np

from raghelm_action.apps.knowledge.lexical import Scores


def fuse_scores(lexical: Scores, dense: Scores) -> Scores:
    """Return the mean of the min-max normalized scores. Rank fusion would discard the score margins."""
    return (_normalize_scores(lexical) + _normalize_scores(dense)) / 2


def select_top_k(scores: Scores, top_k: int) -> list[int]:
    """Return the positions of the `top_k` highest positive `scores`. Ties go to the lower position."""
    cutoff = np.partition(scores, -top_k)[-top_k] if top_k < len(scores) else 0
    candidates = np.flatnonzero(scores >= cutoff if cutoff > 0 else scores > 0)
    positions: list[int] = candidates[np.argsort(-scores[candidates], kind="stable")[:top_k]].tolist()
    return positions


def _normalize_scores(scores: Scores) -> Scores:
    low, high = scores.min(), scores.max()
    normalized: Scores = (scores - low) / (high - low) if high > low else (scores > 0).astype(np.float32)
    return normalized
