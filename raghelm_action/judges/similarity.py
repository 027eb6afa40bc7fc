"""The `similarity` metric: cosine similarity between the embeddings of the answer and an expected answer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain
from math import hypot, sumprod

from raghelm_action.contracts.digests import hash_json
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.judge import SimilarityConfig
from raghelm_action.contracts.ports import GradingTask
from raghelm_action.corpus.passages import MAX_PASSAGE_CHARS, split_text
from raghelm_action.files.directory import ProjectDirectory
from raghelm_action.judges.questions import (
    Grader,
    GradeResult,
    replace_surrogates,
    require_answer,
    require_expected_answers,
)
from raghelm_action.models.embeddings import open_embedder
from raghelm_action.transport.secrets import Secrets


def compute_similarity_method(config: SimilarityConfig) -> str:
    return hash_json(["cosine", MAX_PASSAGE_CHARS, config.model, bool(config.base_url)])


@asynccontextmanager
async def open_similarity(
    config: SimilarityConfig, secrets: Secrets, directory: ProjectDirectory
) -> AsyncIterator[Grader]:
    async with open_embedder(config, secrets, directory) as embed:

        async def grade(task: GradingTask) -> GradeResult:
            texts = [require_answer(task), *filter(str.strip, require_expected_answers(task))]
            if not texts[0].strip() or len(texts) == 1:
                return GradeResult(0, "There is no text to compare.")
            # Split into chunks, because a model silently truncates text that exceeds its context window.
            chunks_by_text = [list(split_text(replace_surrogates(text), MAX_PASSAGE_CHARS)) for text in texts]
            vectors = iter(await embed(list(chain(*chunks_by_text)), task.is_final_attempt))
            answer, *expected = (
                _combine_chunk_vectors([(len(chunk), next(vectors)) for chunk in chunks])
                for chunks in chunks_by_text
            )
            # Round, because floating-point error can give identical texts a similarity just below 1.
            return GradeResult(
                round(max(0.0, *(_compute_cosine_similarity(answer, vector) for vector in expected)), 6)
            )

        yield grade


def _combine_chunk_vectors(chunks: list[tuple[int, list[float]]]) -> list[float]:
    """Return the sum of the vectors in `chunks`, each weighted by the length of its chunk."""
    weighted = ([length * value for value in vector] for length, vector in chunks)
    return list(map(sum, zip(*weighted, strict=True)))


def _compute_cosine_similarity(left: list[float], right: list[float]) -> float:
    if len(left) != len(right):
        raise CallError("judge_error", "the embeddings differ in length")
    if not (norm_product := hypot(*left) * hypot(*right)):
        raise CallError("judge_error", "an embedding is all zeros")
    return min(1.0, sumprod(left, right) / norm_product)
