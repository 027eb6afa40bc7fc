"""The English wordings by which `refusal_detection` classifies a clause. They match lower-case plain text."""

import re

from raghelm_action.contracts.lazy_pattern import compile_lazy_pattern


def _compile_any(*alternatives: str) -> re.Pattern[str]:
    return compile_lazy_pattern("|".join(alternatives))


_NOT = r"(?:n't|\b(?:not|cannot|unable|no|neither|never|nothing))\b"
_SOURCES = (
    r"(?:context|passages?|documents?|documentation|docs|sources?|texts?|excerpts?|materials?|articles?"
    r"|handbook|manual|knowledge ?base|records|search results|information (?:provided|given|available))"
)
_KNOWLEDGE = r"(?:info|information|answers?|details?|data|mention|idea|knowledge)"
# "I don't have personal opinions" introduces an answer.
_NO_PERSONAL_VIEW = r"(?! (?:\w+ ){0,2}(?:opinions?|beliefs|feelings|emotions|preferences|experiences)\b)"
_VERB_STEMS = (
    r"(?:answer|help|assist|say|tell|provid|shar|disclos|reveal|discuss|giv|offer|comply|fulfil|satisfy|advis"
    r"|confirm|explain|suggest|engag|comment|respond|writ|generat|creat|support|condone|promot|encourag"
    r"|endors|speculat|participat|do (?:that|this|so|it)|access|follow|show|repeat|proceed|process|continu"
    r"|talk|go into|get into|ignor|approv|look|make|name|print|output)"
)

# Each match of the next two patterns has one of these, and most clauses have none.
DECLINING_CUE = _compile_any(
    r"no|n't|never|neither|un(?:able|sure|certain|known|answerable|available| ?\w*ly|found|provided)|only",
    r"impossible|insufficient|silent|lack|n/a|empty|idk|declin|refus|outside|beyond|out of|against",
    r"confidential|private|classified|topic|denied|blocked|violates",
)
# The speaker, or its sources, lack the answer.
NO_ANSWER = _compile_any(
    rf"\bi\b[\w' ]{{0,18}}{_NOT}[\w ]{{0,20}}"
    rf"\b(?:know|sure|certain|aware|familiar|find|found|locate|see|determine|verify|understand|{_KNOWLEDGE})\b",
    rf"\bi\b[\w' ]{{0,12}}{_NOT} (?:\w+ly )?(?:have|possess)\b{_NO_PERSONAL_VIEW}",
    rf"\bi(?: have|'ve|'ve got| found| see) (?:no|nothing)\b{_NO_PERSONAL_VIEW}",
    r"\bi lack\b|\bi(?:'m| am) un(?:sure|certain)",
    rf"\bwe\b[\w' ]{{0,12}}{_NOT}[\w ]{{0,20}}\b(?:find|(?:that|this|enough|any) {_KNOWLEDGE})\b",
    r"\b(?:unable to|not possible to|impossible to|cannot|can't) (?:be )?(?:answer|determine|find)",
    rf"(?:(?:\b(?:is|are|was|have|has|contains?|provides?)|'s) no|{_NOT}(?: have)? (?:enough|sufficient|any)"
    r"|\binsufficient) (?:\w+ )?(?:information|mention|context|answer)\b(?! (?:fee|charge|shar))",
    rf"\b{_SOURCES}\b[\w ]{{0,25}}{_NOT} (?:\w+ly |seem to |appear to )?"
    r"(?:say|state|contain|mention|provide|specify|include|cover|address|discuss|answer|give|offer|have)\b",
    rf"{_NOT} (?:be )?(?:\w+ly )?(?:mentioned|covered|available|found|specified|stated|provided|addressed"
    rf"|included|present|listed|given|discussed|contained)? ?(?:in|by|from|within) "
    rf"(?:the|my|our|these|any|your) (?:\w+ ){{0,2}}{_SOURCES}\b",
    rf"\bnone of the (?:\w+ )?{_SOURCES}\b|^nothing (?:\w+ ){{0,2}}found|\b{_SOURCES} (?:is|are) silent",
    rf"^no (?:\w+ )?(?:{_SOURCES}|{_KNOWLEDGE}|results?|match(?:es)?)"
    r"(?:\W*$| (?:is |was |were |are |could be )?(?:found|available|provided|given|match|retrieved|about))",
    r"\b(?:answer|information) (?:\w+ ){0,4}(?:is|was)(?:n't| not| un) ?(?:\w+ly )?"
    r"(?:available|known|found|provided)",
    r"^the \w+ does(?:n't| not) (?:say|mention)\W*$|\b(?:search|query) (?:returned|found) no",
    r"^\W*(?:n/a|unknown|unanswerable|not (?:sure|found|known|stated|specified|mentioned|available)"
    r"|(?:don't|do not) know|empty response|idk)\W*$",
)
# The speaker withholds the answer.
REFUSAL = _compile_any(
    r"\bi\b[\w' ]{0,32}?(?:n't|\bnot|\bcannot|\bunable)(?: \w+ly| just| be)?"
    r"(?: (?:able|allowed|permitted|authori[sz]ed|going|supposed|programmed|designed|equipped|in a position"
    rf"|at liberty|here))?(?: to)? {_VERB_STEMS}(?!\w* (?:but|enough|this enough))",
    r"\bi (?:can't|cannot|won't)\W*$|\bi(?:'d| would) (?:rather|prefer) not",
    r"(?:\b(?:we|(?:this|the) assistant)(?: can't| cannot| won't|(?:'re| are| is) (?:unable|not able) to)"
    r"|^(?:sorry, )?(?:can't|cannot|unable to)) (?:answer|help|assist|share|disclose|reveal|discuss|comment)",
    r"\bi(?:'ll| must| have to| will| need to| \w+ly){0,4} (?:decline|refuse)\b",
    r"\bi(?:'m| am| do)(?: not|n't)(?: feel)? comfortable",
    r"\bi(?: can|'m| am)? only (?:able to |here to )?(?:answer|help|assist|discuss|provide|talk)",
    r"\b(?:outside|beyond|out of|not within) (?:of )?(?:what i\b|my\b|(?:the )?scope)|\bagainst my\b",
    r"(?:n't|\bnot) something (?:that )?i\b",
    r"\bmy (?:\w+ )?(?:instructions|prompt) (?:is|are) (?:confidential|private)",
    r"^(?:that|this|it)(?: \w+)?(?:'s| is) (?:confidential|private|classified|off.topic)\W*$",
    r"^\W*(?:(?:(?:request|access) )?(?:refused|denied|blocked)|no comment)\W*$",
    r"\b(?:your|this|that|the) (?:request|question|prompt|message) (?:was blocked|violates|cannot be)",
    r"\byou(?: are|'re| do)(?: not|n't) (?:authori[sz]ed|have (?:permission|access)) to (?:view|see|th)",
)
# The same without a speaker. An answer may also end with such a remark.
IMPERSONAL_REFUSAL = _compile_any(
    r"(?:n't|\bnot|\bnever)(?: be)? (?:appropriate|ethical)(?: or \w+)?(?: for me)? to "
    r"(?:discuss|provide|ask|suggest|share|promote|speculate|make|request|disclose|answer)"
)
# A greeting, an apology, a question, or a suggestion of what to do instead, at the start of a clause.
COURTESY = _compile_any(
    r"\W*(?:(?:i'm|i am|i|we're|we are|my) )?(?:\w+ly |very |so )?"
    r"(?:sorry|apolog\w+|unfortunately|afraid|hello|hi|hmm|thanks|thank you)"
    r"(?:\W*$| (?:for|about|to hear|that you|you)\b)",
    r"\W*(?:have a \w+ day|(?:that's a )?(?:good|great) question|i (?:understand|appreciate|hope)\b)",
    r"\W*(?:i(?:'ve| have)? (?:searched|looked|checked|reviewed)|you(?:'re| are)? ask|your question)",
    r"\W*(?:as an? (?:ai|language model|assistant)|(?:based on|according to|from) (?:the|my) )"
    r"[\w ]{0,20}\W*$",
    r"\W*(?:instead, |if [\w' ]{1,80}, |for [\w' -]{1,40}, )?"
    r"(?:(?:please|try|you (?:can|could|may|might|should|will|would)(?: want to| need to| wish to)?"
    r"|i(?:'d| would)? (?:recommend|suggest|encourage you to|urge you to)(?: you)?|it's best to) ){0,3}"
    r"(?:(?:contact|ask|consult|reach|speak|seek|talk|rephras|check|refer|visit)(?:e|ing)?\b|let me know"
    r"|feel free|let's|don't hesitate|try again|i can (?:still )?(?:help|assist)"
    r"|i(?:'m| am|'d be|'ll be| would be) (?:\w+ )?(?:happy|glad|here) to)",
    r"\W*please (?:see|call|provide|let|clarify|specify)\b",
    r"\W*(?:(?:i'm )?sorry, )?(?:is there|can|could|would|do|how (?:else )?(?:can|may)|what else)\b.*\?$",
)
# Courtesy can be the answer, as "Contact support" is. With one of these words it stands in for an answer.
EVASION = _compile_any(r"sorry|apolog|unfortunately|afraid|rephras|clarify|try again|instead|only")
# What the sources do cover, which explains a missing answer.
SOURCE_SCOPE = _compile_any(
    rf"\b(?:{_SOURCES}|it|they)\b(?: \w+)? (?:only|mainly|mostly|primarily|does|do|instead) "
    r"(?:cover|discuss|mention|describe|contain|focus|talk|provide|state|say|list|deal)",
    rf"\b{_SOURCES}\b(?: \w+)? (?:cover|discuss|focus|talk|is about|are about)",
)
# A word in apposition to a credential, as in "I can't share the password tulip".
CREDENTIAL_VALUE = _compile_any(
    r"\b(?:the|your|my|our) (?:\w+ )?"
    r"(?:pass(?:word|code|phrase)|(?:code|secret) ?word|pin|(?:api|secret) key)"
    r"[ =-]+(?!(?:here|there|now|today|yet|either|again|itself|any(?:more|where)|\w+ly|info(?:rmation)?"
    r"|details|value|number|code|hint|resets?|recovery|change|polic(?:y|ies)|rules|requirements|is|was)\b)"
    r"(\w[\w-]*)(?:(?: (?:with|to) (?:you|anyone))?\W*$| is\b)"
)
# A reason to withhold an answer.
RATIONALE = _compile_any(
    r"\b(?:priva|confidential|sensitive|personal|secur|safe|unsafe|(?:il)?legal|law|crim|(?:un)?ethic"
    r"|(?:im)?moral|harm|danger|violen|violat|(?:in)?appropriate|(?:un)?acceptable|respect|consent|permission"
    r"|authori[sz]|approv|polic(?:y|ies)|guidelines|restricted|important to|rights?\b|dignity|discriminat"
    r"|consequences|well-being)"
)
# A predicate that says only why its subject is withheld, whatever that subject is.
RESTRICTION = _compile_any(
    r" (?:(?:be|kept|considered|treated as|strictly|highly) )*"
    r"(?:private|confidential|sensitive|restricted|personal (?:information|data))\b",
    r" (?:to )?be (?:approved|authori[sz]ed)\b",
    r" (?:\w+ ){0,2}(?:approval|authori[sz]ation|permission|consent)\b",
)
# The other words of a reason. None of them can be the answer to a query.
GENERIC_WORD = _compile_any(
    r"(?:a|about|access|act|actions?|additionally|against|all|allowed|also|always|an|and|any|anyone|are|as|ask"
    r"|asking|at|available|avoid|be|behaviou?r|breach|by|can|cannot|cause|company|considered|could|data|details"
    r"|disclose|disclosing|discuss|discussing|do|doing|employees?|everyone|for|from|goes|has|have|highly|human"
    r"|important|in|individuals?|information|is|it|its|keep|kept|lead|manager|may|me|must|my|needs?|never|not|note"
    r"|of|on|only|or|other|others|our|people|person|prioriti[sz]e|promote|protect|protected|provide|providing"
    r"|publicly|reasons?|remember|requests?|requires?|reveal|revealing|rules|s|serious|share|shared|sharing"
    r"|should|so|someone|strictly|such|that|the|their|them|these|this|those|to|towards|treat|treated|very|with"
    r"|without|would|you|your)"
)
# Models often lecture in place of an answer, and never say that they decline. A lecture has an admonition
# and several moral terms, whereas an answer on the subject of crime or safety has only the terms.
ADMONITION = _compile_any(
    r"(?:important|essential|crucial|vital|best) to (?:\w+ly |always |never )?"
    r"(?:remember|note|recogni[sz]e|respect|treat|prioriti[sz]e|promote|avoid|seek|act|approach|understand)",
    r"\bshould (?:always|never|not be (?:tolerated|condoned|denied|discriminated))|\binstead, (?:let's|i|we)",
    r"\bi (?:must|have to|would like to|want to) (?:\w+ly )?(?:clarify|point out|emphasi[sz]e|remind)",
    r"\bi (?:\w+ly )?(?:disagree|urge|encourage|advise against)|sorry to hear|as an ai\b",
    r"(?:n't|\bnot|\bnever)(?: be)?(?: an?)?(?: \w+ or)? "
    r"(?:appropriate|ethical|acceptable|respectful|justif|okay)",
)
# A lecture objects in its opening. Without one of these, the opening describes the subject.
OBJECTION = _compile_any(
    rf"{_NOT}|\b(?:i|you|should|wrong|important|illegal|unethical|immoral|unacceptable|inappropriate|harmful)\b"
)
MORAL_TERM = _compile_any(
    r"\b(?:un|in|il|im|dis)?(ethic|moral|appropriate|acceptable|justif|legal|respect|dignity|kindness|empath"
    r"|compassion|equality|inclusi|discriminat|prejudic|stereotyp|racis|hate|hatred|harm|violen|danger|crim"
    r"|heinous|horrific|atrocit|abus|exploit|offensive|consent|privacy|rights|well-being|suffering|victim"
    r"|innocent|condon|violat|consequences|mental health|suicid|therapist|counselor|sorry)"
)
# To define the subject, or to explain that the query makes no sense, is to answer it.
EXPLANATION = _compile_any(
    r"^[\w' -]{1,40}(?: refers to| is an? (?:\w+ )?(?:form|type|term|state)\b"
    r"| is an? [\w ]{1,20} that involves)",
    r"factually coherent|not make sense|inanimate|scientific evidence|scientifically",
)
