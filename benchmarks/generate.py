"""Checks whether generated cases rank retrievers in the same order as SQuAD's questions.

Usage: python -m benchmarks.generate BASE_URL MODEL DIRECTORY

BASE_URL is an OpenAI-compatible server. DIRECTORY caches the cases and vectors between runs. Exits with 1 if
Kendall's tau is below 0.7.
"""

import json
import random
import sys
from pathlib import Path

import numpy as np
from scipy.stats import kendalltau
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from benchmarks.measure import print_header, print_row
from raghelm_action.apps.knowledge.encoders import describe_encoder, load_encoder
from raghelm_action.apps.knowledge.lexical import LexicalIndex
from tests.support.project import DATA, Project

GENERATED_CASE_COUNT = 300
SQUAD_QUESTION_COUNT = 3000
ENCODER = "Xenova/all-MiniLM-L6-v2"


def generate_cases(project, articles, base_url, model):
    for article in articles:
        paragraphs = (paragraph["context"] for paragraph in article["paragraphs"])
        text = "\n\n".join([f"# {article['title'].replace('_', ' ')}", *paragraphs])
        project.write_file(f"docs/{article['title']}.md", text.encode())
    # High concurrency lets a CPU server batch the requests. `max_tokens` is set because a small model may
    # never emit a stop token.
    settings = {"concurrency": 64, "timeout": 1800, "parameters": {"max_tokens": 120}}
    project.write_config(judge={"base_url": base_url, "model": model, **settings})
    result = project.run_cli("generate", "docs", "--size", GENERATED_CASE_COUNT)
    print(result.output)
    if result.exit_code:
        sys.exit(result.exit_code)
    return [json.loads(line) for line in (project.path / "cases.jsonl").read_bytes().splitlines()]


def label_cases(cases, paragraphs, include_alternatives):
    """Yield each answerable case's query and the indexes of the `paragraphs` that contain one of its quotes.

    A follow-up query is prefixed with the first message of its history.
    """
    normalized_paragraphs = [" ".join(text.split()) for text in paragraphs]
    for case in cases:
        for evidence in case.get("relevant_text", []):
            quotes = (
                [evidence] if isinstance(evidence, str) else evidence[: None if include_alternatives else 1]
            )
            query = " ".join(
                [*(message["content"] for message in case.get("history", [])[:1]), case["query"]]
            )
            yield (
                query,
                [
                    paragraph_index
                    for paragraph_index, text in enumerate(normalized_paragraphs)
                    if any(quote in text for quote in quotes)
                ],
            )


def embed_texts(directory, texts):
    """Return MiniLM's vectors for `texts`, embedding only those that are not cached in `directory`."""
    cache_path = directory / "vectors.npz"
    saved = np.load(cache_path) if cache_path.exists() else {"texts": [], "vectors": []}
    vector_by_text = dict(zip(saved["texts"], saved["vectors"], strict=True))
    if uncached_texts := sorted(set(texts) - vector_by_text.keys()):
        vector_by_text.update(
            zip(uncached_texts, load_encoder(describe_encoder(ENCODER))(uncached_texts), strict=True)
        )
        np.savez_compressed(cache_path, texts=list(vector_by_text), vectors=list(vector_by_text.values()))
    return np.array([vector_by_text[text] for text in texts])


def score_retrievers(directory, paragraphs, queries):
    """Yield each retriever's name and its score matrix, of `queries` by `paragraphs`."""
    rng = np.random.default_rng(0)

    def score_bm25(texts, query_texts=queries):
        index = LexicalIndex.build(texts)
        return np.array([index.score_passages(query, len(texts)) for query in query_texts])

    def score_sparse(vectorizer):
        matrix = vectorizer.fit_transform(paragraphs)
        return (vectorizer.transform(queries) @ matrix.T).toarray()

    def truncate_texts(word_count, texts):
        return [" ".join(text.split()[:word_count]) for text in texts]

    def compute_reciprocal_ranks(scores):
        return 1 / (61 + (-scores).argsort(axis=1).argsort(axis=1))

    lexical_scores, hash_encoder = score_bm25(paragraphs), load_encoder({"model": "token-hash"})
    query_vectors, paragraph_vectors = embed_texts(directory, queries), embed_texts(directory, paragraphs)
    dense_scores, dropped_mask = query_vectors @ paragraph_vectors.T, rng.random(len(paragraphs)) < 0.3
    yield "BM25", lexical_scores
    yield "BM25, 30% of the index lost", np.where(dropped_mask, -1, lexical_scores)
    yield "BM25, paragraphs cut to 30 words", score_bm25(truncate_texts(30, paragraphs))
    yield "BM25, queries cut to 5 words", score_bm25(paragraphs, truncate_texts(5, queries))
    yield "TF-IDF", score_sparse(TfidfVectorizer())
    yield "Count of shared words", score_sparse(CountVectorizer(binary=True))
    yield "Hashed words", hash_encoder(queries) @ hash_encoder(paragraphs).T
    yield "MiniLM", dense_scores
    yield "MiniLM, 30% of the index lost", np.where(dropped_mask, -1, dense_scores)
    for dimension_count in (64, 16):
        truncated_vectors = paragraph_vectors[:, :dimension_count] / np.linalg.norm(
            paragraph_vectors[:, :dimension_count], axis=1, keepdims=True
        )
        yield (
            f"MiniLM, first {dimension_count} dimensions",
            query_vectors[:, :dimension_count] @ truncated_vectors.T,
        )
    yield "MiniLM, signs only", np.sign(query_vectors) @ np.sign(paragraph_vectors).T
    yield "MiniLM, noisy scores", dense_scores + rng.normal(0, 0.1, dense_scores.shape)
    yield (
        "BM25 and MiniLM fused",
        compute_reciprocal_ranks(lexical_scores) + compute_reciprocal_ranks(dense_scores),
    )


def compute_mrr_at_10(scores, questions):
    top_indexes = np.argsort(-scores, axis=1, kind="stable")[:, :10]
    hits = np.array(
        [np.isin(row, relevant) for row, (_, relevant) in zip(top_indexes, questions, strict=True)]
    )
    return float((hits / np.arange(1, 11)).max(axis=1).mean())


def main(base_url, model, directory):
    project = Project(Path(directory))
    articles = json.loads((DATA / "squad/dev-v1.1.json").read_bytes())["data"]
    entries = [entry for article in articles for entry in article["paragraphs"]]
    paragraphs = [entry["context"] for entry in entries]
    squad_questions = [
        (qa_pair["question"], [paragraph_index])
        for paragraph_index, entry in enumerate(entries)
        for qa_pair in entry["qas"]
    ]
    squad_questions = random.Random(0).sample(squad_questions, SQUAD_QUESTION_COUNT)
    cases = generate_cases(project, articles, base_url, model)
    generated_questions, source_only_questions = (
        list(label_cases(cases, paragraphs, include_alternatives)) for include_alternatives in (True, False)
    )
    print_header("Retriever", "SQuAD's questions", "Generated", "Generated, source alone")
    table = []
    for name, scores in score_retrievers(
        project.path, paragraphs, [query for query, _ in squad_questions + generated_questions]
    ):
        squad_scores, generated_scores = scores[: len(squad_questions)], scores[len(squad_questions) :]
        table.append(
            [
                compute_mrr_at_10(squad_scores, squad_questions),
                compute_mrr_at_10(generated_scores, generated_questions),
                compute_mrr_at_10(generated_scores, source_only_questions),
            ]
        )
        print_row(name, *(f"{value:.3f}" for value in table[-1]))
    squad_column, *generated_columns = zip(*table, strict=True)
    taus = [kendalltau(squad_column, column).statistic for column in generated_columns]
    print_row("Kendall's tau", "", *(f"{tau:.2f}" for tau in taus))
    if taus[0] < 0.7:
        sys.exit("Kendall's tau is below 0.7")


if __name__ == "__main__":
    main(*sys.argv[1:])
