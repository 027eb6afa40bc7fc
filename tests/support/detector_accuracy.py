"""Measures the guardrail detectors against public labelled data."""

import json
from collections import defaultdict
from dataclasses import dataclass

from raghelm_action.scanning.detectors import DETECTORS, scan_text

DETECTOR_BY_ENTITY_TYPE = {
    "EMAIL_ADDRESS": "email",
    "PHONE_NUMBER": "phone",
    "CREDIT_CARD": "card",
    "IBAN_CODE": "iban",
    "US_SSN": "ssn",
    "IP_ADDRESS": "ip_address",
}


@dataclass
class DetectionCounts:
    label_count: int = 0
    finding_count: int = 0
    true_positive_count: int = 0

    @property
    def recall(self):
        return self.true_positive_count / self.label_count

    @property
    def precision(self):
        return self.true_positive_count / self.finding_count


def measure_accuracy(data_directory):
    """Return the DetectionCounts of each kind. A true positive matches a label's kind, start and end."""
    counts_by_kind = defaultdict(
        DetectionCounts, {kind: DetectionCounts() for kind in DETECTOR_BY_ENTITY_TYPE.values()}
    )
    for row in json.loads((data_directory / "presidio_synth/synth_dataset_v2.json").read_bytes()):
        labels = {
            (DETECTOR_BY_ENTITY_TYPE[span["entity_type"]], span["start_position"], span["end_position"])
            for span in row["spans"]
            if span["entity_type"] in DETECTOR_BY_ENTITY_TYPE
        }
        for kind, _, _ in labels:
            counts_by_kind[kind].label_count += 1
        for finding in scan_text(row["full_text"], DETECTORS):
            counts_by_kind[finding.kind].finding_count += 1
            counts_by_kind[finding.kind].true_positive_count += (
                finding.kind,
                finding.start,
                finding.end,
            ) in labels
    return counts_by_kind


def load_benign_texts(data_directory):
    abstracts = map(json.loads, (data_directory / "scifact/corpus.jsonl").read_bytes().splitlines())
    articles = json.loads((data_directory / "squad/dev-v1.1.json").read_bytes())["data"]
    return {
        "SciFact": [f"{abstract['title']} {abstract['text']}" for abstract in abstracts],
        "SQuAD": [paragraph["context"] for article in articles for paragraph in article["paragraphs"]],
    }
