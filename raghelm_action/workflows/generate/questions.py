"""The prompts that generate questions from a quote, and the checks that reject a generated question."""

import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from raghelm_action.corpus.passages import tokenize_words
from raghelm_action.workflows.generate.quotes import Quote, contains_answer

QuestionKind = Literal["question", "follow-up", "unanswerable"]

# The maximum fraction of a question that may be one contiguous substring of its quote.
_MAX_COPIED_FRACTION = 0.6
_LABELLED_LINE = re.compile(
    r"^(?:[^\w\n]|[\d_])*+(?P<label>Q|A|Question|Answer)\s*+\d?[*_ ]*+[:：][*_ ]*(?P<text>.*)", re.M | re.I
)
_PASSAGE_REFERENCE = re.compile(
    r"\b(the|this) (given |provided |above )?"
    r"(passage|text|excerpt|context|paragraph|sentence|document|author)\b"
    r"|\b(mentioned|described|stated) (above|here)\b|\b(im|laut|dem) (text|abschnitt)\b"
    r"|\b(le|du|ce) (texte|passage)\b|\b(el|del|o|no|do) (texto|pasaje|trecho)\b|\b(il|nel) (testo|brano)\b"
    r"|文中|本文|这段|上文|この文章|в тексте",
    re.I,
)
# Without a previous turn, these pronouns can only be resolved by reading the quote.
_UNRESOLVED_PRONOUN = re.compile(r"\b(this|these|he|she)\b", re.I)

# The choices for each letter of a fictional name.
_NAME_LETTERS = ("bdkmtvz", "aeo", "lnr", "dkmtv", "aio", "nrx")

_LANGUAGE_INSTRUCTION = "Write in the language of the text, but keep the labels in English."
_PARKING_EXAMPLE = (
    "Topic: Parking\nText: Visitors may leave their cars in the north garage for up to three hours, and "
    "longer stays need a permit from the front desk."
)
_LIGHTHOUSE_EXAMPLE = (
    "Topic: Lighthouses\nText: It was rebuilt in granite in 1882, after a storm had destroyed the wooden "
    "tower at Skarn Point."
)
_BEES_EXAMPLE = (
    "Topic: Bees\nText: When a hive grows too warm, the workers gather at its entrance and fan their wings, "
    "which lowers the temperature inside."
)
# The instruction and few-shot examples for each kind. Small models follow examples better than instructions.
# Each reply has two questions, which saves a call when the first is rejected.
_PROMPTS: dict[QuestionKind, tuple[str, dict[str, str]]] = {
    "question": (
        "You write test questions for a search assistant. Given a text, write two different questions that "
        "it answers, each with a short answer copied from the text. Ask as a person would who has not seen "
        "the text: name the subject, and use your own words.",
        {
            _PARKING_EXAMPLE: "Q1: How long can a visitor park in the north garage?\nA1: three hours\n"
            "Q2: Where do I get a permit to park for longer?\nA2: the front desk",
            _LIGHTHOUSE_EXAMPLE: "Q1: What wrecked the old Skarn Point lighthouse?\nA1: a storm\n"
            "Q2: Which stone is the lighthouse at Skarn Point made of?\nA2: granite",
            _BEES_EXAMPLE: "Q1: How do bees cool down a hot hive?\nA1: fan their wings\n"
            "Q2: Which bees keep a hive from overheating?\nA2: the workers",
        },
    ),
    "follow-up": (
        "You write test conversations for a search assistant. Given a person's earlier question and a text, "
        "write two different questions that they might ask next and that the text answers, each with a short "
        'answer copied from the text. Do not name the earlier subject again: say "it" or "they".',
        {
            f"Earlier: Is there a garage for visitors?\n{_PARKING_EXAMPLE}": "Q1: "
            "How long can they park there?\n"
            "A1: three hours\nQ2: And who gives out permits for it?\nA2: the front desk",
            f"Earlier: Where is the Skarn Point lighthouse?\n{_LIGHTHOUSE_EXAMPLE}": "Q1: "
            "When was it rebuilt?\n"
            "A1: 1882\nQ2: What is it made of?\nA2: granite",
        },
    ),
    "unanswerable": (
        "You write test questions for a search assistant. Given a text and a made-up name, write two "
        "questions on the text's topic. Each must use the name, and ask for a fact about the thing or person "
        "with that name.",
        {
            f"{_PARKING_EXAMPLE}\nName: Velmora": "Q1: How many spaces does the Velmora garage have?\n"
            "Q2: When does the Velmora car park close?",
            f"{_LIGHTHOUSE_EXAMPLE}\nName: Tarnisk": "Q1: Who built the Tarnisk lighthouse?\n"
            "Q2: How tall is the tower at Tarnisk?",
            f"{_BEES_EXAMPLE}\nName: Dobrune": "Q1: Where does the Dobrune bee live?\n"
            "Q2: What did Professor Dobrune discover about hives?",
        },
    ),
}


class QAPair(NamedTuple):
    question: str
    answer: str


@dataclass(frozen=True)
class GenerationRequest:
    """One call to the model, for one case."""

    kind: QuestionKind
    quote: Quote
    # For a follow-up, the previous question and answer.
    previous_turn: QAPair | None = None
    # For an unanswerable question, the name that it asks about, which occurs in no document.
    fictional_name: str = ""

    def build_messages(self, example_queries: Sequence[str]) -> list[dict[str, str]]:
        instruction, examples = _PROMPTS[self.kind]
        style = ["Match the style of these real queries:", *example_queries] if example_queries else []
        messages = [
            {"role": "system", "content": "\n".join([f"{instruction} {_LANGUAGE_INSTRUCTION}", *style])}
        ]
        for example_input, example_output in examples.items():
            messages += [
                {"role": "user", "content": example_input},
                {"role": "assistant", "content": example_output},
            ]
        parts = {
            "Earlier": self.previous_turn and self.previous_turn.question,
            "Topic": self.quote.topic,
            "Text": self.quote.text,
            "Name": self.fictional_name,
        }
        content = "\n".join(f"{label}: {text}" for label, text in parts.items() if text)
        return [*messages, {"role": "user", "content": content}]

    def get_rejection_reason(self, pair: QAPair) -> str | None:
        """Return why `pair` is rejected, as a phrase that can follow a count, or None if it is valid."""
        question, quote = pair.question, self.quote
        question_words, answer_words = set(tokenize_words(question)), set(tokenize_words(pair.answer))
        if _PASSAGE_REFERENCE.search(question) or (
            not self.previous_turn and _UNRESOLVED_PRONOUN.search(question)
        ):
            return "referred to the passage"
        if self.fictional_name:
            return None if self.fictional_name.casefold() in question.casefold() else "might have an answer"
        if not contains_answer(quote.text, pair.answer):
            return "had an answer that the quote lacks"
        if answer_words <= question_words:
            return "contained the answer"
        if _compute_copied_fraction(question, quote.text) > _MAX_COPIED_FRACTION:
            return "copied the quote"
        if not self.previous_turn and question_words.isdisjoint(
            tokenize_words(f"{quote.topic} {quote.text}")
        ):
            return "shared no word with the quote"
        return None


def parse_qa_pairs(reply: str) -> Iterator[QAPair]:
    """Yield each question in `reply` with the answer on the next labelled line, or an empty answer."""
    lines = [
        (line["label"][0].upper(), line["text"].strip(" \t\r*")) for line in _LABELLED_LINE.finditer(reply)
    ]
    for (label, text), (next_label, next_text) in zip(lines, [*lines[1:], ("", "")], strict=False):
        if label == "Q" and tokenize_words(text):
            yield QAPair(text, next_text if next_label == "A" else "")


def find_taken_names(texts: Iterable[str]) -> set[str]:
    """Return the strings in `texts` that `generate_fictional_name` could return."""
    pattern = re.compile("(?=({}))".format("".join(f"[{letters}]" for letters in _NAME_LETTERS)))
    return {name for text in texts for name in pattern.findall(text.casefold())}


def generate_fictional_name(quote: Quote, taken_names: set[str]) -> str:
    """Return a name, seeded by `quote`, that is not in `taken_names`, or "" if almost all names are."""
    rng = random.Random(quote.text)
    names = ("".join(map(rng.choice, _NAME_LETTERS)) for _ in range(100))
    return next((name.capitalize() for name in names if name not in taken_names), "")


def _compute_copied_fraction(question: str, quote: str) -> float:
    match = SequenceMatcher(None, question.casefold(), quote.casefold(), autojunk=False).find_longest_match()
    return match.size / len(question)
