"""Runs a Hugging Face embedding model locally with ONNX Runtime. It requires the `dense` extra."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raghelm_action.contracts.errors import InputError
from raghelm_action.files.source import hash_file

Vectors = NDArray[np.float32]
EncodeFunction = Callable[[Sequence[str]], Vectors]

_MODEL_FILE, _TOKENIZER_FILE = "onnx/model.onnx", "tokenizer.json"
_MAX_INPUT_TOKENS = 512
# Attention over a larger batch does not fit in the CPU cache, and is slower.
_MAX_BATCH_TOKENS = 512


def describe_model(name: str) -> dict[str, Any]:
    """Download the model `name` and return its identity: hub commit, file hashes and dimensions."""
    model, _, revision = name.partition("@")
    # The Hugging Face cache stores each snapshot in a directory that is named after its commit.
    commit = _download_file(model, _TOKENIZER_FILE, revision or None).parent.name
    paths = {file: _download_file(model, file, commit) for file in (_TOKENIZER_FILE, _MODEL_FILE)}
    return {
        "model": model,
        "revision": commit,
        "files": {file: hash_file(path) for file, path in paths.items()},
        "dimensions": _OnnxEncoder.load(paths[_MODEL_FILE], paths[_TOKENIZER_FILE])(["probe"]).shape[1],
    }


def load_model(description: dict[str, Any]) -> EncodeFunction:
    """Load the model that `describe_model` returned `description` for, and verify its file hashes."""
    model, revision, files = description["model"], description["revision"], description["files"]
    return _OnnxEncoder.load(
        *(
            _download_verified_file(model, file, revision, files[file])
            for file in (_MODEL_FILE, _TOKENIZER_FILE)
        )
    )


def normalize_vectors(vectors: Vectors) -> Vectors:
    """Scale each row of `vectors` to unit length in place, and return `vectors`."""
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors


def _download_file(model: str, file: str, revision: str | None) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, file, revision=revision))
    except (OSError, ValueError) as error:
        message = f"cannot download {file} of the encoder '{model}'"
        hint = (
            f"Name a Hugging Face model that has {_MODEL_FILE} and {_TOKENIZER_FILE}, and check the network."
        )
        raise InputError(message, hint, detail=str(error)) from None


@cache
def _download_verified_file(model: str, file: str, revision: str, sha256: str) -> Path:
    path = _download_file(model, file, revision)
    if hash_file(path) != sha256:
        message = f"{file} of the encoder '{model}' does not match its recorded SHA-256 hash"
        hint = "Delete the model from the Hugging Face cache, so that it is downloaded again."
        raise InputError(message, hint)
    return path


@dataclass
class _OnnxEncoder:
    session: Any
    tokenizer: Any

    @staticmethod
    @cache
    def load(model_file: Path, tokenizer_file: Path) -> _OnnxEncoder:
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        threads = os.environ.get("OMP_NUM_THREADS", "")
        options.intra_op_num_threads = int(threads) if threads.isdecimal() else 0
        try:
            tokenizer = Tokenizer.from_file(str(tokenizer_file))
            session = onnxruntime.InferenceSession(model_file, options, ["CPUExecutionProvider"])
        # Neither library has a base class for its exceptions.
        except Exception as error:
            message, hint = (
                "the encoder cannot be loaded",
                f"Name a model contained entirely in {_MODEL_FILE}.",
            )
            raise InputError(message, hint, detail=str(error)) from None
        tokenizer.padding, tokenizer.truncation = None, Truncation(_MAX_INPUT_TOKENS)
        return _OnnxEncoder(session, tokenizer.compile())

    def __call__(self, texts: Sequence[str]) -> Vectors:
        token_ids = [encoding.ids for encoding in self.tokenizer.encode_batch(list(texts))]
        # Sort by descending length, to minimize the padding in each batch.
        order = sorted(range(len(token_ids)), key=lambda index: -len(token_ids[index]))
        batches, start = [], 0
        while start < len(order):
            end = start + max(1, _MAX_BATCH_TOKENS // len(token_ids[order[start]]))
            batches.append(self._encode_batch([token_ids[index] for index in order[start:end]]))
            start = end
        return normalize_vectors(np.concatenate(batches)[np.argsort(order)].astype(np.float32))

    def _encode_batch(self, batch: list[list[int]]) -> Vectors:
        mask = np.arange(len(batch[0])) < np.array([len(row) for row in batch])[:, None]
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(batch)
        inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids * 0}
        input_names = [node.name for node in self.session.get_inputs()]
        output_names = [node.name for node in self.session.get_outputs()]
        output_name = next(
            filter(output_names.__contains__, ("sentence_embedding", "last_hidden_state")), None
        )
        if output_name is None or not inputs.keys() >= set(input_names):
            hint = "Name a sentence-embedding model, such as Xenova/all-MiniLM-L6-v2."
            raise InputError("the encoder is not an embedding model", hint)
        states: Vectors = self.session.run([output_name], {name: inputs[name] for name in input_names})[0]
        # Sum pooling is equivalent to mean pooling here, because the caller normalizes the vectors.
        return states if states.ndim == 2 else (states * mask[:, :, None]).sum(axis=1)
