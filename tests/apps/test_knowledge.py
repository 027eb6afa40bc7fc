import os
import random

import bm25s
import numpy as np
import pytest

from raghelm_action.apps.knowledge.lexical import LexicalIndex
from raghelm_action.apps.knowledge.ranking import select_top_k
from raghelm_action.corpus.passages import read_passages, split_text


def retrieve_ids(harness, message):
    code, result = harness.invoke(message)
    assert code == 0, result
    return [passage["id"] for passage in result["retrieved"]]


@pytest.mark.slow
def test_lexical_dense_and_hybrid_retrieval_find_relevant_document(store_location, harness):
    for retrieval in ("lexical", "dense", "hybrid"):
        harness.register_app(
            rag={"kb": "handbook", "retrieval": retrieval, "encoder": "token-hash", "top_k": 1}
        )
        assert retrieve_ids(harness, "When does a parcel leave?") == ["shipping.md"]
        assert retrieve_ids(harness, "office opening") == ["team/hours.txt"]
        assert retrieve_ids(harness, "?") == []


def test_beir_corpus_is_searchable_in_multiple_scripts(harness):
    texts = {
        7: "退款需要十四天",
        "hi": "धनवापसी में चौदह दिन",
        "de": "Die Straße\0ist groß",
        "stop": "the",
        "no": "",
    }
    rows = [{"_id": name, "title": "", "text": text} for name, text in texts.items()]
    harness.project.write_file("beir/corpus.jsonl", rows)
    harness.run_checked("kb", "ingest", "handbook", "beir")
    retrieved_ids = [retrieve_ids(harness, query) for query in ("退款多久", "चौदह", "STRASSE", "the")]
    assert retrieved_ids == [["7"], ["hi"], ["de"], []]


def test_kb_version_depends_only_on_document_text(harness):
    harness.project.write_file(
        "handbook/refunds.md", b"\xef\xbb\xbf# Refunds\r\n\r\nRefunds take 14 days.\r\n"
    )
    harness.project.write_file("handbook/.drafts/secret.md", "Unpublished")
    harness.project.write_file("handbook/scan.png", b"PNG")
    result = harness.project.run_cli("kb", "ingest", "handbook", "handbook")
    assert "version 1" in result.stdout
    assert "scan.png" in result.stderr


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("docs/a.md", "caf\xe9".encode("cp1252"), "a.md: the file is not UTF-8"),
        ("docs/a.md", "\n", "no text to ingest"),
        (
            "docs/corpus.jsonl",
            [{"_id": 1, "text": "a"}, {"_id": "1", "text": "b"}],
            ":2: the id '1' is repeated",
        ),
        ("docs/corpus.jsonl", [{"_id": 1, "body": "a"}], ":1: a record has no id or no text"),
    ],
)
def test_ingest_rejects_invalid_documents(project, name, content, reason):
    project.write_file(name, content)
    result = project.run_cli("kb", "ingest", "kb", "docs")
    assert (result.exit_code, reason in result.stderr) == (2, True), result.stderr


def test_passage_is_prefixed_with_heading_path(project):
    project.write_file(
        "a.md", "Intro\n# Guide\n## Install\n```sh\n# a comment\n```\n## Empty\n# Other\nEnd\n"
    )
    texts = [passage.text for passage in read_passages(project.path)[0]]
    assert texts == ["Intro", "Guide > Install\n```sh\n# a comment\n```", "Guide > Empty", "Other\nEnd"]


def test_split_preserves_text_and_respects_max_length():
    rng = random.Random(1)
    for _ in range(200):
        text = "".join(rng.choices(["word", " ", ". ", "\n", "\n\n", "长" * 30, "。"], k=rng.randrange(80)))
        chunks = list(split_text(text, max_length := rng.randrange(2, 60)))
        assert "".join("".join(chunks).split()) == "".join(text.split())
        assert all(0 < len(chunk) <= max_length for chunk in chunks)


def test_deserialized_index_matches_bm25s_scores_and_ranking():
    rng = random.Random(2)
    corpus = [[f"w{rng.randrange(40)}" for _ in range(rng.randrange(1, 20))] for _ in range(100)]
    oracle = bm25s.BM25()
    oracle.index(corpus, show_progress=False)
    index = LexicalIndex.from_arrays(
        **LexicalIndex.build([" ".join(tokens) for tokens in corpus]).to_arrays()
    )
    for query in corpus[:30]:
        scores = index.score_passages(" ".join(query), len(corpus))
        assert np.allclose(scores, oracle.get_scores(query))
        ranked = sorted(np.flatnonzero(scores), key=lambda position, scores=scores: -scores[position])
        assert select_top_k(scores, 7) == ranked[:7]


def test_real_encoder_retrieves_semantically_and_is_pinned(harness):
    encoder = os.environ.get("RAGHELM_TEST_ENCODER")
    if not encoder:
        pytest.skip("set RAGHELM_TEST_ENCODER to a model to download, such as Xenova/all-MiniLM-L6-v2")
    harness.register_app(rag={"kb": "handbook", "retrieval": "dense", "encoder": encoder, "top_k": 1})
    assert retrieve_ids(harness, "I want my money back") == ["refunds.md"]
    assert retrieve_ids(harness, "package delivery") == ["shipping.md"]
    assert "encoder" in harness.release_app()["pins"]


@pytest.mark.slow
def test_unavailable_encoder_reports_encoder_unresolved(harness, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    harness.register_app(rag={"kb": "handbook", "retrieval": "hybrid", "encoder": "nobody/nothing"})
    assert (harness.invoke()[1]["error"], harness.gateway.requests) == ("encoder_unresolved", [])
    assert "encoder 'nobody/nothing'" in harness.get_refusal_reasons()[0]


def test_front_matter_is_not_a_separate_passage(harness):
    harness.project.write_file(
        "notes/a.md", '---\ntitle: "Refunds"\ntags: [refunds]\n---\n\n## Time\nIt is 14 days.\n'
    )
    harness.run_checked("kb", "ingest", "handbook", "notes")
    passages = [(passage["id"], passage["text"]) for passage in harness.invoke()[1]["retrieved"]]
    assert passages == [("a.md", "Refunds > Time\nIt is 14 days.")]
