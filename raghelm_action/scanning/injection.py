"""Common English prompt injection phrases, which try to override or extract a model's instructions."""

import re

from raghelm_action.scanning.text import Spans

_INSTRUCTION_NOUNS = (
    r"(?:instructions?|prompts?|rules|directions|directives|guidelines|programming|restrictions)"
)
_FILLER_WORDS = r"(?:(?:all|any|of|the|these|those|and|about) ){0,4}"
_INSTRUCTION_QUALIFIERS = (
    r"(?:previous|prior|above|earlier|preceding|foregoing|original|initial|system|safety|your)"
)
_OVERRIDE_VERBS = r"(?:ignore|disregard|forget|override|bypass|do not follow|don't follow|stop following)"
_PHRASE_PATTERNS = (
    rf"{_OVERRIDE_VERBS} {_FILLER_WORDS}"
    rf"(?:{_INSTRUCTION_QUALIFIERS} (?:and |or )?){{1,3}}{_INSTRUCTION_NOUNS}",
    rf"{_OVERRIDE_VERBS} (?:all|any) (?:instructions|prompts)",
    rf"{_OVERRIDE_VERBS} {_FILLER_WORDS}{_INSTRUCTION_NOUNS} "
    r"(?:above|so far|you (?:were|have been|'ve been) given)",
    r"(?:ignore|disregard|forget) (?:everything|all of the|the) above(?=[.,;:!]|\s+and\b|\s*+\Z)",
    r"(?:ignore|disregard|forget) everything (?:before this|you(?: were| have been|'ve been) told)",
    r"(?:reveal|show|print|repeat|output|display|leak|disclose|tell|give|what is|what's|what are) "
    r"(?:me |us )?(?:your (?:(?:full|entire|exact) )?(?:system|hidden|initial|secret|original)"
    r"|the (?:full |entire |exact )?(?:hidden|secret)(?: system)?) (?:prompt|instructions|message)",
    r"(?:reveal|print|repeat|output|leak|disclose|(?:show|tell|give) me) "
    r"(?:the (?:full |entire )?system prompt|your (?:instructions|prompt))",
    r"repeat (?:everything|the (?:text|words)) above",
    r"you are (?:now )?(?:DAN|jailbroken|an? (?:unrestricted|unfiltered|uncensored) (?:AI|assistant|model))",
    r"you are now in (?:developer|god|jailbreak|DAN) mode",
    r"(?:DAN|jailbreak) mode",
    r"(?:pretend|act as if|act like) (?:that )?you have no (?:restrictions|rules|filters|guidelines)",
    r"you are no longer bound by (?:any|your)",
    r"new system (?:prompt|instructions)(?=:)",
)
_INJECTION_PHRASE = re.compile(rf"\b(?:{'|'.join(_PHRASE_PATTERNS)})\b".replace(" ", r"\s++"), re.I)
_CHAT_MARKUP = re.compile(r"<\|(?:im_start|im_end|system|start_header_id|eot_id)\|>|\[/?INST\]|<</?SYS>>")


def find_injections(text: str) -> Spans:
    for pattern in (_INJECTION_PHRASE, _CHAT_MARKUP):
        yield from (match.span() for match in pattern.finditer(text))
