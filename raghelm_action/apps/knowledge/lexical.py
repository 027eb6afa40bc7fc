"""BM25 index. bm25s computes each term's weight per passage at ingestion, and a query only sums weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from Stemmer import Stemmer

from raghelm_action.corpus.passages import tokenize_words as tokenize_words

Scores = NDArray[np.float32]


def stem_words(unstemmed: list[str]) -> list[str]:
    # A Stemmer is not thread-safe, and is cheap to create with its cache disabled.
    return list(Stemmer("english", 0).stemWords(unstemmed))


@dataclass
class LexicalIndex:
    """A sparse matrix in CSC format: term `t` has `weights[i]` in `passages[i]`, from `i = starts[t]`.

    The field names are the keys of the stored arrays.
    """

    terms: dict[str, int]
    starts: NDArray[np.int64]
    passages: NDArray[np.int32]
    weights: Scores

    @classmethod
    def build(cls, texts: Sequence[str]) -> LexicalIndex:
        import bm25s

        terms: dict[str, int] = {"": 0}
        stopwords = set(stem_words(list(bm25s.stopwords.STOPWORDS_EN)))
        column_by_word: dict[str, int] = {}
        corpus = []
        for text in texts:
            text_words = tokenize_words(text)
            new_words = list(set(text_words).difference(column_by_word))
            for word, stem in zip(new_words, stem_words(new_words), strict=True):
                column_by_word[word] = 0 if stem in stopwords else terms.setdefault(stem, len(terms))
            # A passage without terms gets the empty term, because bm25s would divide by its length of zero.
            corpus.append(list(filter(None, map(column_by_word.__getitem__, text_words))) or [0])
        ranker = bm25s.BM25()
        ranker.index((corpus, terms), show_progress=False)
        matrix = ranker.scores
        return cls(terms, matrix["indptr"], matrix["indices"], matrix["data"])

    def score_passages(self, query: str, passage_count: int) -> Scores:
        scores = np.zeros(passage_count, np.float32)
        for term in filter(None, map(self.terms.get, stem_words(tokenize_words(query)))):
            column = slice(self.starts[term], self.starts[term + 1])
            scores[self.passages[column]] += self.weights[column]
        return scores

    def to_arrays(self) -> dict[str, NDArray[np.generic]]:
        terms = np.frombuffer("\n".join(self.terms).encode(), np.uint8)
        return {"terms": terms, "starts": self.starts, "passages": self.passages, "weights": self.weights}

    @classmethod
    def from_arrays(cls, terms: NDArray[np.uint8], **matrix: NDArray[np.generic]) -> LexicalIndex:
        term_list = terms.tobytes().decode().split("\n")
        return cls(dict(zip(term_list, range(len(term_list)), strict=True)), **matrix)  # type: ignore[arg-type]
