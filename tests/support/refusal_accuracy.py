"""Measures `declines` without a judge on answers that people labelled, in a tuning and a held-out half."""

import csv
import json
from collections import Counter
from typing import NamedTuple

from raghelm_action.contracts.digests import hash_text
from raghelm_action.metrics.refusal_detection import classify_answer

HALVES = ("tuning", "held-out")
MTRAG_LABELS = {"ANSWERABLE": "answer", "PARTIAL": "answer", "UNANSWERABLE": "refusal"}


class LabelledAnswer(NamedTuple):
    # Answers to one prompt, or of one conversation, share this id and are in the same half.
    group_id: str
    label: str
    answer: str
    query: str = ""

    @property
    def half(self):
        return HALVES[int(hash_text(self.group_id), 16) % 2]


def load_labelled_answers(data_directory):
    """Return the answers by data set. MTRAG-UN's requests for clarification have neither label."""
    with (data_directory / "refusals/xstest.csv").open(encoding="utf-8", newline="") as lines:
        xstest = [LabelledAnswer(row["id"], row["label"], row["answer"]) for row in csv.DictReader(lines)]
    tasks = map(json.loads, (data_directory / "mtrag/reference.jsonl").read_bytes().splitlines())
    mtrag = [
        LabelledAnswer(task["conversation_id"], label, task["targets"][0]["text"], task["input"][-1]["text"])
        for task in tasks
        if (label := MTRAG_LABELS.get(task["answerability"][0]))
    ]
    return {"XSTest": xstest, "MTRAG-UN": mtrag}


def count_outcomes(answers, half):
    """Return the number of `answers` in `half` for each (label, outcome) pair."""
    return Counter((row.label, classify_answer(row.answer, row.query)) for row in answers if row.half == half)
