"""Knowledge base encoders: the built-in feature-hashing encoder, or a model from Hugging Face."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from raghelm_action.apps.errors import ApplicationError
from raghelm_action.apps.knowledge.lexical import stem_words, tokenize_words
from raghelm_action.contracts.application import HASH_DIMENSIONS, TOKEN_HASH_ENCODER
from raghelm_action.contracts.errors import InputError
from raghelm_action.models.onnx import EncodeFunction, Vectors, describe_model, load_model, normalize_vectors

__all__ = ["EncodeFunction", "Vectors", "describe_encoder", "load_encoder"]

_MAX_WEIGHT = 6


def describe_encoder(name: str) -> dict[str, Any]:
    with _translate_input_errors():
        return describe_model(name)


def load_encoder(description: dict[str, Any]) -> EncodeFunction:
    with _translate_input_errors():
        return _encode_by_hashing if description["model"] == TOKEN_HASH_ENCODER else load_model(description)


@contextmanager
def _translate_input_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ApplicationError(
            "encoder_unresolved", error.message, error.remedy, detail=error.detail
        ) from None


def _encode_by_hashing(texts: Sequence[str]) -> Vectors:
    vectors = np.zeros((len(texts), HASH_DIMENSIONS), np.float32)
    features: dict[str, tuple[int, int]] = {}
    for row_index, text in enumerate(texts):
        text_words = set(tokenize_words(text))
        new_words = list(text_words.difference(features))
        features.update(zip(new_words, map(_compute_feature, stem_words(new_words)), strict=True))
        if distinct_features := {features[word] for word in text_words}:
            hashes, weights = np.array(list(distinct_features)).T
            vectors[row_index] = np.bincount(hashes % HASH_DIMENSIONS, weights, HASH_DIMENSIONS)
    return normalize_vectors(vectors)


def _compute_feature(stem: str) -> tuple[int, int]:
    """Return the hash and the signed weight of `stem`.

    Short words are common, so they weigh less. The sign lets hash collisions cancel out.
    """
    stem_hash, weight = zlib.crc32(stem.encode()), min(len(stem), _MAX_WEIGHT)
    return stem_hash, weight if stem_hash >> 31 else -weight
