"""Scores faithfulness by the word overlap of each claim with the context. It needs no model or API key."""

import re
from math import log

from raghelm_action.contracts.digests import hash_json
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.judges.questions import GradeResult, require_answer, require_contexts
from raghelm_action.metrics.numbers import normalize_numbers
from raghelm_action.metrics.refusal_detection import CLASSIFIER_VERSION, is_refusal
from raghelm_action.metrics.sentences import SPLITTER_VERSION, split_sentences
from raghelm_action.metrics.text import normalize_text, tokenize_texts

MODEL_NAME = "word-overlap"

# The maximum fraction of a claim's terms that may be absent from the context.
_MAX_NOVEL_FRACTION = 0.2
# Extra novel terms allowed per claim, times log(claim count). An answer with more claims is more likely to
# contain a harmless paraphrase.
_NOVEL_TERM_TOLERANCE = 1.25
_STEM_LENGTH = 4

_FUNCTION_WORDS = """
about above after again all also am and any are as at be because been before being below between
both but by can could did do does doing down during each either few for from further had has have having he
her here hers him his how however if in into is it its itself just may might more most much must of off oh on
once only or other out over own s same shall she should so some such sure t than that their them then there
therefore these they this those through to too under until up us very was well were what when where whether
which while who whom why will with would yeah yes you your"""
_SOURCE_REFERENCE_WORDS = """
according additionally answer based context contexts document documents finally follow
following given information mention mentioned mentions note overall passage passages provided question source
sources state stated states step steps"""
_STOP_WORDS = frozenset(f"a an the {_FUNCTION_WORDS} {_SOURCE_REFERENCE_WORDS}".split())

_NUMBERING = re.compile(
    r"^\W*\d{1,2}[.)]\s|\[[\d, ]+\]|\b(?:passage|source|document|step)s? \d+(?:(?:,| and|, and) \d\b)*", re.I
)
_NUMBER = re.compile(r"(?:(?<![a-z0-9%°)\]-])-)?\d+(?:\.\d+)?")
_MONTH = (
    r"(?:januar|februar|march|märz|april|mai\b|ju[nl][eiy]\b|august|september|o[ck]tober|november"
    r"|de[cz]ember)"
)
# A day and its month are one term, because the context may have each of them in another date.
_DATE = re.compile(rf"\b(\d\d?)(?:\.|st|nd|rd|th)? (?:of )?({_MONTH})|\b({_MONTH})y? (\d\d?)(?!\d)")
_LETTERS = re.compile(r"[^\W\d_]+")
_NEGATION = re.compile(
    r"\b(?:not|no|never|cannot|neither|nor|nicht|kein\w*|pas|nunca|não|niet|не)\b|n ?'t\b|[不没沒無无未]"
)
# In Japanese, the negation follows the word that it negates.
_POSTFIX_NEGATION = re.compile(r"(\w{1,3})(?:ない|ません)")
# Implicit negations. A sentence that contains one may agree with an explicitly negated sentence.
_IMPLIED_NEGATION = re.compile(r"\b(?:avoid|prevent|unlikely|rather than|instead of|without)")
_CLAUSE_END = re.compile(r"[,;:()、]|\b(?:but|and|or|because|while)\b|\b(?=(?:if|unless)\b)")
# The number of terms after a negation that it applies to.
_NEGATION_SCOPE = 2
_NEGATION_TERM = "not"
# A number or a negation can reverse a claim, however many other terms it shares with the context.
_CRITICAL_TERM = re.compile(r"-?\d|not$")

_PATTERNS = (
    _NUMBERING,
    _NUMBER,
    _DATE,
    _NEGATION,
    _POSTFIX_NEGATION,
    _IMPLIED_NEGATION,
    _CLAUSE_END,
    _CRITICAL_TERM,
)
METHOD_HASH = hash_json(
    [
        MODEL_NAME,
        _MAX_NOVEL_FRACTION,
        _NOVEL_TERM_TOLERANCE,
        _STEM_LENGTH,
        _NEGATION_SCOPE,
        sorted(_STOP_WORDS),
        CLASSIFIER_VERSION,
        SPLITTER_VERSION,
        [regex.pattern for regex in _PATTERNS],
    ]
)


async def grade_faithfulness(task: GradingTask) -> GradeResult:
    answer, context = require_answer(task), "\n".join(require_contexts(task))
    if is_refusal(answer, task.case.query):
        return GradeResult(0, "The answer declines.", declined=True)
    answer_texts = split_sentences(answer)
    texts = [*(_NUMBERING.sub("", text) for text in answer_texts), *split_sentences(context)]
    sentences = list(map(_Sentence, normalize_numbers(list(map(normalize_text, texts)))))
    context_sentences = sentences[len(answer_texts) :]
    context_terms = set[str]().union(*(sentence.terms for sentence in context_sentences))
    claims = [(text, claim) for text, claim in zip(answer_texts, sentences, strict=False) if claim.terms]
    if not claims or not context_terms:
        return GradeResult(0, "The answer and the context have no words to compare.")
    tolerance = _NOVEL_TERM_TOLERANCE * log(len(claims))
    unsupported = [
        f"unsupported: {text}"
        for text, claim in claims
        if len(novel_terms := claim.terms - context_terms)
        > _MAX_NOVEL_FRACTION * len(claim.terms) + tolerance
        or any(map(_CRITICAL_TERM.match, novel_terms))
        or _is_contradicted(claim, context_sentences)
    ]
    return GradeResult(1 - len(unsupported) / len(claims), "\n".join(unsupported))


class _Sentence:
    def __init__(self, normalized_text: str) -> None:
        """Extract `terms`, the numbers and content-word stems, from `normalized_text`."""
        normalized = _POSTFIX_NEGATION.sub(r" not \1", _NEGATION.sub(" not ", normalized_text))
        self.terms, self.negated_terms = set(_NUMBER.findall(normalized)), set[str]()
        self.terms |= {f"{date[1] or date[4]} {date[2] or date[3]}" for date in _DATE.finditer(normalized)}
        affirmed_terms: set[str] = set()
        for clause in _CLAUSE_END.split(normalized):
            remaining_scope = 0
            for word in tokenize_texts([" ".join(_LETTERS.findall(clause))])[0]:
                if word == _NEGATION_TERM:
                    self.terms.add(_NEGATION_TERM)
                    # Ignore negation in a conditional clause: it asserts nothing, and can be phrased with
                    # either polarity.
                    remaining_scope = 0 if clause.startswith(("if ", "unless ")) else _NEGATION_SCOPE
                elif word not in _STOP_WORDS:
                    (self.negated_terms if remaining_scope > 0 else affirmed_terms).add(word[:_STEM_LENGTH])
                    remaining_scope -= 1
        self.terms |= self.negated_terms | affirmed_terms
        self.negated_terms -= affirmed_terms
        self.is_affirmative = _NEGATION_TERM not in self.terms and not _IMPLIED_NEGATION.search(normalized)

    def contradicts(self, other: _Sentence) -> bool:
        """Return whether one of the two sentences negates a term that the other uses without negation."""
        return any(
            affirming.is_affirmative and negating.negated_terms & affirming.terms
            for negating, affirming in ((self, other), (other, self))
        )


def _is_contradicted(claim: _Sentence, context_sentences: list[_Sentence]) -> bool:
    """Return whether `claim` nearly repeats one of `context_sentences`, except for a negation."""
    claim_terms = claim.terms - {_NEGATION_TERM}
    overlaps = [len(claim_terms & sentence.terms) for sentence in context_sentences]
    max_overlap = max(overlaps)
    closest = (
        sentence
        for sentence, overlap in zip(context_sentences, overlaps, strict=True)
        if overlap == max_overlap
    )
    # The overlap must cover a third of the sentence: in a longer one, the negation may apply to something
    # else.
    is_near_duplicate = max_overlap >= (1 - _MAX_NOVEL_FRACTION) * len(claim_terms)
    return is_near_duplicate and all(
        3 * max_overlap >= len(sentence.terms) and claim.contradicts(sentence) for sentence in closest
    )
