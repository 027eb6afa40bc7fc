"""Compares text-based recall with the true recall, which the quote offsets in Chroma's chunking data give."""

import csv
import json
import re
import statistics
import textwrap

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.judge import AgentConfig
from raghelm_action.contracts.response import parse_response
from raghelm_action.metrics.scorer import Scorer
from tests.support.project import DATA

CHUNKING_DIRECTORY = DATA / "chunking"


def load_corpora():
    return {
        path.stem: path.read_text(encoding="utf-8")
        for path in sorted((CHUNKING_DIRECTORY / "corpora").glob("*.md"))
    }


def load_questions():
    with (CHUNKING_DIRECTORY / "questions_df.csv").open(encoding="utf-8", newline="") as lines:
        return [row | {"references": json.loads(row["references"])} for row in csv.DictReader(lines)]


def load_published_run(texts, questions):
    lines = (CHUNKING_DIRECTORY / "run_token250_minilm.jsonl").read_text().splitlines()
    return [
        [(*chunk, texts[chunk[0]][chunk[1] : chunk[2]]) for chunk in json.loads(line)["retrieved"]]
        for line in lines
    ]


def search_chunks(chunks, questions):
    import bm25s

    index = bm25s.BM25()
    index.index(bm25s.tokenize([chunk[3] for chunk in chunks], show_progress=False), show_progress=False)
    query_tokens = bm25s.tokenize([row["question"] for row in questions], show_progress=False)
    return [
        [chunks[chunk_index] for chunk_index in top_indexes]
        for top_indexes in index.retrieve(query_tokens, k=5, show_progress=False).documents
    ]


def retrieve_character_windows(texts, questions):
    """Retrieve from 400-character chunks that overlap by 80,
    split mid-word and re-wrapped under a heading.
    """
    spans = [
        (name, offset, offset + 400) for name, text in texts.items() for offset in range(0, len(text), 320)
    ]
    return search_chunks(
        [(*span, f"# {span[0]}\n\n{textwrap.fill(texts[span[0]][span[1] : span[2]], 60)}") for span in spans],
        questions,
    )


def retrieve_word_windows(texts, questions):
    """Retrieve from 40-word chunks that overlap by 5, with a title prefix and whitespace normalized.

    The chunks are small enough that many quotes span three of them.
    """
    chunks = []
    for name, text in texts.items():
        words = list(re.finditer(r"\S+", text))
        for offset in range(0, len(words), 35):
            window = words[offset : offset + 40]
            title = f"Document {name}, part {offset // 35}"
            chunks.append(
                (name, window[0].start(), window[-1].end(), " ".join([title, *(word[0] for word in window)]))
            )
    return search_chunks(chunks, questions)


CHUNKERS = {
    "250 tokens": load_published_run,
    "400 characters": retrieve_character_windows,
    "40 words": retrieve_word_windows,
}


def compute_recalls(chunker):
    """Yield each question's corpus id, offset-based recall and text-based recall under `chunker`."""
    questions, scorer = load_questions(), Scorer(["text_recall@5"], AgentConfig(), {})
    for row, chunks in zip(questions, chunker(load_corpora(), questions), strict=True):
        expected_offsets = {
            offset
            for reference in row["references"]
            for offset in range(reference["start_index"], reference["end_index"])
        }
        retrieved_offsets = {
            offset
            for name, start, end, _ in chunks
            if name == row["corpus_id"]
            for offset in range(start, end)
        }
        case = Case(
            "q", row["question"], relevant_text=tuple(reference["content"] for reference in row["references"])
        )
        scores, _ = scorer.score_case(
            case, parse_response({"retrieved": [{"text": chunk[3]} for chunk in chunks]})
        )
        yield (
            row["corpus_id"],
            len(expected_offsets & retrieved_offsets) / len(expected_offsets),
            scores["text_recall@5"],
        )


def measure_agreement(chunker):
    """Return the mean offset-based recall of `chunker`, then three statistics that exclude the finance
    corpus.

    Those are the mean offset-based recall, the mean text-based recall, and the fraction of questions on which
    they differ by at most 0.05. The finance corpus is excluded because its text repeats.
    """
    recalls = list(compute_recalls(chunker))
    non_finance_recalls = [row for row in recalls if row[0] != "finance"]
    close_fraction = statistics.mean(
        abs(offset_recall - text_recall) <= 0.05 for _, offset_recall, text_recall in non_finance_recalls
    )
    means = (statistics.mean(row[column] for row in non_finance_recalls) for column in (1, 2))
    return statistics.mean(row[1] for row in recalls), *means, close_fraction
