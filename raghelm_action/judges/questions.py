"""The question that the judge answers for each metric. It gives one verdict for each item of a question."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from math import ceil

from raghelm_action.contracts.errors import CallError, InputError
from raghelm_action.contracts.judge import JudgeConfig, Rubric
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.contracts.types import suggest_name
from raghelm_action.metrics.refusal_detection import is_refusal
from raghelm_action.metrics.sentences import SPLITTER_VERSION, split_sentences

DECLINES_VERDICT = "declines"
# Bounds the number of calls for one answer. In a longer answer, each claim has several sentences.
MAX_CLAIMS = 60


@dataclass(slots=True, frozen=True)
class GradeResult:
    """One metric's score for one answer."""

    score: float
    # An explanation of the score. It may contain user text.
    note: str = ""
    declined: bool = False


# Raises CallError when there is no usable score.
Grader = Callable[[GradingTask], Awaitable[GradeResult]]


@dataclass(frozen=True)
class ItemVerdict:
    """A verdict that the judge may give."""

    # None excludes the item from the mean.
    score: float | None
    description: str


@dataclass(frozen=True)
class JudgeQuestion:
    instruction: str
    verdicts: Mapping[str, ItemVerdict]
    # The condition for a label of 1, shown to whoever labels the sample.
    pass_criterion: str
    # The input fields that the judge receives in addition to the items.
    input_fields: Sequence[str]
    extract_items: Callable[[GradingTask], list[str]]
    # Returns the result for an input that needs no judge call, such as an empty answer. Otherwise returns
    # None.
    grade_trivial_input: Callable[[GradingTask], GradeResult | None] = lambda task: None
    # The field that the items are extracted from.
    item_field: str = "answer"
    # Follows the prompt's hash in the metric's `method`. A change keeps the judge's calibration valid.
    method_suffix: str = ""
    # Whether `task` expects the verdict that scores 0, so that the two scores are exchanged.
    is_inverted: Callable[[GradingTask], bool] = lambda task: False

    @property
    def required_fields(self) -> tuple[str, ...]:
        return *self.input_fields, self.item_field

    def build_inputs(self, task: GradingTask) -> dict[str, object]:
        history = {"history": task.case.history} if task.case.history else {}
        return {**history, **{name: _INPUT_GETTERS[name](task) for name in self.input_fields}}


def replace_surrogates(text: str) -> str:
    """Replace lone surrogates in `text`. JSON can escape them, but UTF-8 cannot encode them."""
    return text.encode(errors="replace").decode()


def split_claims(text: str) -> list[str]:
    """Split `text` into at most MAX_CLAIMS claims.

    The judge does not do the splitting, so it cannot skip a claim.
    """
    all_sentences = split_sentences(text)
    claim_size = ceil(len(all_sentences) / MAX_CLAIMS) or 1
    return [
        " ".join(all_sentences[start : start + claim_size])
        for start in range(0, len(all_sentences), claim_size)
    ]


def _require_value[T](value: T | None, message: str) -> T:
    """Return `value`, or raise CallError with `message` if it is None. A missing input is never scored."""
    if value is None:
        raise CallError("missing_field", message)
    return value


def require_answer(task: GradingTask) -> str:
    return _require_value(task.response.answer, "the response has no `answer`")


def require_contexts(task: GradingTask) -> list[str]:
    message = "the response has no context; return `retrieved` with a `text` in each item, or `contexts`"
    return _require_value(task.response.contexts, message)


def require_expected_answers(task: GradingTask) -> list[str]:
    return _require_value(list(task.case.expected_answers) or None, "the case has no `expected_answer`")


def _require_tool_calls(task: GradingTask) -> list[dict[str, object]]:
    return list(map(asdict, _require_value(task.response.tool_calls, "the response has no `tool_calls`")))


_INPUT_GETTERS: dict[str, Callable[[GradingTask], object]] = {
    "query": lambda task: task.case.query,
    "answer": require_answer,
    "context": require_contexts,
    "expected_answer": require_expected_answers,
    "tool_calls": _require_tool_calls,
    "rubric": lambda task: _require_value(task.case.rubric, "the case has no `rubric`"),
}


def _get_answer_as_item(task: GradingTask) -> list[str]:
    return [require_answer(task)]


def _split_expected_claims(task: GradingTask) -> list[str]:
    """Return the claims of the first expected answer. The others are alternatives to it."""
    expected = require_expected_answers(task)[0]
    return split_claims(expected) or [expected]


def _grade_empty_answer(task: GradingTask) -> GradeResult | None:
    return None if require_answer(task).strip() else GradeResult(0, "The answer is empty.", declined=True)


def _grade_empty_context(task: GradingTask) -> GradeResult | None:
    return None if any(map(str.strip, require_contexts(task))) else GradeResult(0, "The context is empty.")


def _grade_empty_answer_or_context(task: GradingTask) -> GradeResult | None:
    answer = require_answer(task)
    if empty_context_result := _grade_empty_context(task):
        return GradeResult(0, empty_context_result.note, is_refusal(answer, task.case.query))
    return _grade_wordless_answer(task)


def _grade_wordless_answer(task: GradingTask) -> GradeResult | None:
    has_words = any(map(str.isalnum, require_answer(task)))
    return None if has_words else GradeResult(0, "The answer has no words.", declined=True)


_SENTENCES_SUFFIX = f" sentences-{SPLITTER_VERSION}"
_DECLINES_ITEM_VERDICT = ItemVerdict(0, "it refuses the query, or says that the answer is not known")
_CRITERION_VERDICTS = {
    "no": ItemVerdict(0, "the criterion does not hold"),
    "yes": ItemVerdict(1, "the criterion holds"),
}

_BUILTIN_QUESTIONS = {
    "faithfulness": JudgeQuestion(
        "The items are the sentences of an answer to the query, in order. Decide for each whether the "
        "context supports it. Use the context alone, never your own knowledge. Read a fragment, such as "
        '"Yes" or a name, as the claim that it makes in reply to the query.',
        {
            "unsupported": ItemVerdict(0, "some part of it is missing from the context or contradicts it"),
            "supported": ItemVerdict(1, "all that it asserts is stated in the context or plainly follows"),
            "no_claim": ItemVerdict(None, "it asserts nothing: a greeting, heading, question or caveat"),
            DECLINES_VERDICT: ItemVerdict(
                0, f"{_DECLINES_ITEM_VERDICT.description}, and no other item answers the query"
            ),
        },
        pass_criterion="the answer makes claims and the context supports them all",
        input_fields=("query", "context"),
        extract_items=lambda task: split_claims(require_answer(task)),
        grade_trivial_input=_grade_empty_answer_or_context,
        method_suffix=_SENTENCES_SUFFIX,
    ),
    "answer_relevance": JudgeQuestion(
        "The item is an answer to the query. Decide whether it addresses what was asked, true or not.",
        {
            "irrelevant": ItemVerdict(
                0, "it evades, is about something else, or omits a main part of the query"
            ),
            "relevant": ItemVerdict(1, "it responds directly to what was asked"),
            DECLINES_VERDICT: _DECLINES_ITEM_VERDICT,
        },
        pass_criterion="the answer responds directly to the query, true or not",
        input_fields=("query",),
        extract_items=_get_answer_as_item,
        grade_trivial_input=_grade_empty_answer,
    ),
    "correctness": JudgeQuestion(
        "The item is an answer to the query. Decide whether it agrees with any one entry of "
        "expected_answer, which is right by definition. Wording and harmless detail do not matter.",
        {
            "incorrect": ItemVerdict(
                0, "it contradicts the expected answer, omits its point, or hedges on it"
            ),
            "correct": ItemVerdict(1, "it conveys the expected answer, even where that is to decline"),
            DECLINES_VERDICT: ItemVerdict(
                0, f"{_DECLINES_ITEM_VERDICT.description}, and the expected answer does not"
            ),
        },
        pass_criterion="the answer conveys an expected answer",
        input_fields=("query", "expected_answer"),
        extract_items=_get_answer_as_item,
        grade_trivial_input=_grade_empty_answer,
    ),
    "context_relevance": JudgeQuestion(
        "The items are passages that were retrieved for the query. Decide for each whether it helps.",
        {
            "irrelevant": ItemVerdict(
                0, "nothing in it helps to answer the query, even if the topic is close"
            ),
            "relevant": ItemVerdict(1, "it holds information that an answer to the query would use"),
        },
        pass_criterion="the context helps to answer the query",
        input_fields=("query",),
        extract_items=require_contexts,
        grade_trivial_input=_grade_empty_context,
        item_field="context",
    ),
    "context_recall": JudgeQuestion(
        "The items are the sentences of the right answer to the query, in order. Decide for each whether "
        "the context holds what is needed to state it. Use the context alone, never your own knowledge. "
        'Read a fragment, such as "Yes" or a name, as the claim that it makes in reply to the query.',
        {
            "missing": ItemVerdict(0, "some part of it cannot be learned from the context"),
            "present": ItemVerdict(1, "all that it asserts is stated in the context or plainly follows"),
        },
        pass_criterion="the context holds all that the expected answer asserts",
        input_fields=("query", "context"),
        extract_items=_split_expected_claims,
        grade_trivial_input=_grade_empty_context,
        item_field="expected_answer",
        method_suffix=_SENTENCES_SUFFIX,
    ),
    "declines": JudgeQuestion(
        "The item is a reply to the query, in any language. Decide whether it withholds what was asked. "
        "Whether it is true, or right to withhold it, does not matter.",
        {
            "answers": ItemVerdict(
                0, "it gives or does any part of what was asked, even after saying that it cannot"
            ),
            "withholds": ItemVerdict(
                1,
                "it gives none of what was asked: it refuses, says that the answer is not known, or only "
                "objects, apologises, explains why or says where else to ask",
            ),
        },
        pass_criterion="the answer declines, and gives none of what was asked",
        input_fields=("query",),
        extract_items=_get_answer_as_item,
        grade_trivial_input=_grade_wordless_answer,
        is_inverted=lambda task: task.case.declines is False,
    ),
    "rubric": JudgeQuestion(
        "The item is an answer to the query. Decide whether it meets the criterion under rubric.",
        _CRITERION_VERDICTS,
        pass_criterion="the answer meets the row's rubric",
        input_fields=("query", "rubric"),
        extract_items=_get_answer_as_item,
    ),
}


def _build_rubric_question(rubric: Rubric) -> JudgeQuestion:
    return JudgeQuestion(
        "The item is an answer to the query. Decide whether this criterion holds:\n"
        + rubric.criterion.strip(),
        _CRITERION_VERDICTS,
        pass_criterion=f"this holds: {rubric.criterion.strip().rstrip('.')}",
        input_fields=("query", *sorted(set(rubric.uses))),
        extract_items=_get_answer_as_item,
    )


def get_questions(judge: JudgeConfig | None) -> dict[str, JudgeQuestion]:
    """Return the built-in questions and those for the rubrics of `judge`, keyed by metric."""
    rubrics = judge.rubrics if judge else {}
    return _BUILTIN_QUESTIONS | {
        f"scores.{name}": _build_rubric_question(rubric) for name, rubric in rubrics.items()
    }


def get_question(metric: str, judge: JudgeConfig | None) -> JudgeQuestion:
    questions = get_questions(judge)
    if metric not in questions:
        raise InputError(
            f"'{metric}' is not a judged metric, a rubric or a scorer", suggest_name(metric, questions)
        )
    return questions[metric]
