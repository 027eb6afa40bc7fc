"""Infer the scale and direction of another tool's score from its name."""

import re
from typing import Literal

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern
from raghelm_action.contracts.manifest import ScoreScale

# A Ragas file has no metadata about its scores, so scales are inferred from the column names.
_RAGAS_SCALES = {
    ("noise_sensitivity", "harmfulness", "maliciousness"): ScoreScale(better="lower"),
    ("domain_specific_rubrics", "instance_rubrics", "rubrics_score"): ScoreScale(min=1, max=5),
}
# Ragas computes these from a cosine similarity, which can be slightly below their documented minimum of 0.
COSINE_SCORE_NAMES = frozenset(
    {
        "answer_relevancy",
        "response_relevancy",
        "answer_similarity",
        "semantic_similarity",
        "answer_correctness",
    }
)


def _compile_word_pattern(pattern: str) -> re.Pattern[str]:
    return compile_lazy_pattern(rf"(?:^|_)(?:{pattern})(?:_|$)")


_TIME_OR_COST = _compile_word_pattern(
    r"latency|duration|elapsed|seconds|ms|(response|execution|total)_time|cost|tokens"
)
_HARM = _compile_word_pattern(
    r"toxic(ity)?|hallucinat\w+|bias(ed)?|harm(ful(ness)?)?|malicious(ness)?|noise_sensitivity|misuse|violence"
    r"|sexual|hate|profanity|leak(age|ed)?|unsafe|ungrounded|irrelevant|incorrect|perplexity|distance|loss"
)
_QUALITY = _compile_word_pattern(
    r"faithful(ness)?|grounded(ness)?|relevanc[ey]|correct(ness)?|accuracy|precision|recall|f1|similarity|coherence"
    r"|fluency|helpful(ness)?|completeness|exact_match|bleu|rouge\w*|meteor|ndcg|mrr|hit_rate|success|passed"
    r"|reward|rubrics?|adherence|quality|match|includes|model_graded|pass"
)
_OVERLAP = _compile_word_pattern(r"precision|recall|f1|match|bleu|rouge\w*|meteor|ndcg|mrr|hit_rate")
_SETTING = _compile_word_pattern(
    r"threshold|temperature|top_[kp]|seed|max|min|limit|weight|budget|expected|count|id"
)
# Words that reverse, or may reverse, the direction of a name, as in `non_toxic` and `correctness_error`.
_REVERSING = _compile_word_pattern(
    r"no|non|not|anti|free|without|errors?|fail(ed|ures?)?|drop|gap|diff|delta|std|variance"
)


def get_default_scale(name: str) -> ScoreScale | None:
    """Return the scale of the score `name`, or None if it is the default: 0 to 1, higher is better."""
    return next((scale for names, scale in _RAGAS_SCALES.items() if name.startswith(names)), None)


def is_time_or_cost(name: str) -> bool:
    return bool(_TIME_OR_COST.search(name))


def is_overlap(name: str) -> bool:
    """Return whether the score `name` measures word or document overlap, where a low value can be normal."""
    return bool(_OVERLAP.search(name))


def infer_direction(name: str) -> Literal["higher", "lower"] | None:
    """Return whether a higher or a lower value is better, or None if `name` does not determine it."""
    if _SETTING.search(name.removeprefix("id_based_")) or _REVERSING.search(name.replace("non_llm", "")):
        return None
    lower_is_better, higher_is_better = is_time_or_cost(name) or _HARM.search(name), _QUALITY.search(name)
    return (
        None if bool(lower_is_better) == bool(higher_is_better) else "lower" if lower_is_better else "higher"
    )


def is_measurement(name: str) -> bool:
    """Return whether the column `name` holds a measurement from a run."""
    return infer_direction(name) is not None
