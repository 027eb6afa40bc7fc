"""Answers questions about a staff handbook: BM25 finds a chunk, and its best sentence is the answer."""

import os
from pathlib import Path

import bm25s
import Stemmer

TOP_K = 3
# HANDBOOK_DEGRADED=1 simulates a chunking bug that omits the end of each chunk from the index.
INDEXED_WORDS = 12 if os.environ.get("HANDBOOK_DEGRADED") == "1" else 200
CHUNK_WORDS = int(os.environ.get("HANDBOOK_CHUNK_WORDS", "200"))


def read_sections():
    """Yield (name, [heading, *sentences]) for each section. The files have one sentence per line."""
    for path in sorted(Path(__file__).with_name("docs").glob("*.md")):
        for section in path.read_text(encoding="utf-8").split("\n## ")[1:]:
            heading, *sentences = filter(None, section.splitlines())
            yield f"{path.stem}#{heading.lower().replace(' ', '-')}", [heading, *sentences]


def split_into_chunks(sentences):
    """Group `sentences` into chunks. A sentence is split only if it is longer than CHUNK_WORDS."""
    chunk = []
    for words in map(str.split, sentences):
        for start in range(0, len(words), CHUNK_WORDS):
            part = " ".join(words[start : start + CHUNK_WORDS])
            if len(" ".join([*chunk, part]).split()) > CHUNK_WORDS:
                yield chunk
                chunk = []
            chunk.append(part)
    yield chunk


def read_chunks():
    """Yield (id, chunk). The id depends on the chunk size, but the source, which labels use, does not."""
    for source, (heading, *sentences) in read_sections():
        for chunk_index, chunk in enumerate(split_into_chunks(sentences)):
            yield f"{source}:{chunk_index}", {"source": source, "heading": heading, "sentences": chunk}


def tokenize_texts(texts):
    stemmer = Stemmer.Stemmer("english")
    return bm25s.tokenize(texts, stopwords="en_plus", stemmer=stemmer, return_ids=False, show_progress=False)


def build_index(chunks):
    index = bm25s.BM25()
    words_by_chunk = [" ".join([chunk["heading"], *chunk["sentences"]]).split() for chunk in chunks.values()]
    index.index(
        tokenize_texts([" ".join(words[:INDEXED_WORDS]) for words in words_by_chunk]), show_progress=False
    )
    return index


CHUNKS = dict(read_chunks())
INDEX = build_index(CHUNKS)


def build_passage(chunk_id):
    return {
        "id": chunk_id,
        "source": CHUNKS[chunk_id]["source"],
        "text": " ".join(CHUNKS[chunk_id]["sentences"]),
    }


def answer(query):
    [query_terms] = tokenize_texts([query])
    scores = dict(zip(CHUNKS, INDEX.get_scores(query_terms), strict=True)) if query_terms else {}
    top_ids = sorted((chunk_id for chunk_id in scores if scores[chunk_id] > 0), key=scores.get, reverse=True)[
        :TOP_K
    ]
    if not top_ids:
        return {"answer": "The handbook does not say.", "retrieved": [], "citations": []}
    sentences = CHUNKS[top_ids[0]]["sentences"]
    overlaps = [len(set(query_terms) & set(sentence_terms)) for sentence_terms in tokenize_texts(sentences)]
    return {
        "answer": sentences[overlaps.index(max(overlaps))],
        "retrieved": [build_passage(chunk_id) for chunk_id in top_ids],
        "citations": top_ids[:1],
    }
