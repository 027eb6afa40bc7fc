"""Tells English from other languages by frequent words, for the rules that hold only in English."""

from itertools import filterfalse

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern

# These exclude the words that are also frequent in another language, such as "a", "in", "no" and "was".
_ENGLISH_WORDS = frozenset(
    """
about after and any are ask be because been before between but by can cannot could day days did does don
each eight five for four free from get give had has have his hours how if into is it its long many may month
months more most much must my need nine not of one only other our out per please seven she should six some
sorry take takes tell than that the their them then there these they this three through two under until up
use week weeks were what when where which while who why will with within without would year years yes you
your
""".split()  # noqa: SIM905
)
# Articles, negations and apologies in languages that use the Latin script.
_FOREIGN_WORDS = frozenset(
    """
aber ahnung auf bei das dem der ein eine ich ist kann kein keine keinen leider mit nicht sie sind und wir
aucun aucune avec dans des est je le les ne nous pas pour sais sont une vous
en es hay lo nada ni para por puedo que se siento tengo una y
che di il non posso sono della desculpe nao sei uma
een geen het ik kan niet weet zijn
ej inte ikke jag jeg och og vet det
jest nie wiem nem tudom nu stiu nevim znam ei ole
bir bilmiyorum yok maaf saya tahu tidak yang hindi sijui
""".split()  # noqa: SIM905
)
_WORD = compile_lazy_pattern(r"[^\W\d_]+(?:-[^\W\d_]+)*")
# Languages whose scripts come after Latin, Greek, Cyrillic and Armenian in Unicode use a decimal point.
_DECIMAL_POINT_SCRIPT = compile_lazy_pattern("[\u0590-\u1dff\u3040-\ud7ff]")
_MIN_SENTENCE_WORDS = 4
# The start of a text is enough to tell its language.
_MAX_CHARACTERS = 400
_LAST_LATIN_LETTER = "\u024f"


def _count_language_words(text: str) -> tuple[int, int]:
    """Return the numbers of words in `text` that indicate English, and that indicate another language."""
    words = _WORD.findall(text, 0, _MAX_CHARACTERS)
    english_count = sum(map(_ENGLISH_WORDS.__contains__, map(str.lower, words)))
    # An upper-case word, such as NE, is an abbreviation.
    foreign_count = sum(map(_FOREIGN_WORDS.__contains__, map(str.lower, filterfalse(str.isupper, words))))
    for word in filterfalse(str.isascii, words):
        if word[0] > _LAST_LATIN_LETTER:
            # A script without spaces has a word in about every second character.
            foreign_count += len(word) // 2 if _DECIMAL_POINT_SCRIPT.match(word) else len(word) > 1
        else:
            # English text has names such as Zürich.
            foreign_count += word.islower()
    return english_count, foreign_count


def is_english(answer: str, query: str) -> bool:
    """Return whether `answer` is in English, or is a name or a number in reply to a `query` that may be."""
    english_count, foreign_count = _count_language_words(answer)
    if english_count or foreign_count:
        return english_count > foreign_count
    if not any(map(str.isalpha, answer)):
        return True
    english_count, foreign_count = _count_language_words(query)
    if english_count or foreign_count:
        return english_count > foreign_count
    # A sentence of this length with no frequent English word is in another language.
    return all(sum(map(str.islower, text.split())) < _MIN_SENTENCE_WORDS for text in (answer, query))


def may_use_decimal_comma(text: str) -> bool:
    """Return whether `text` is in a language in which 1,250 may mean one and a quarter."""
    english_count, foreign_count = _count_language_words(text)
    return foreign_count > english_count and not _DECIMAL_POINT_SCRIPT.search(text)
