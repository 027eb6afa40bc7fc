"""Stores and searches knowledge bases. Indexes are NumPy arrays without pickle, so loading runs no code."""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from sqlalchemy import Connection, insert, select

from raghelm_action.apps import tables
from raghelm_action.apps.catalog import Component, add_component
from raghelm_action.apps.errors import ApplicationError
from raghelm_action.apps.knowledge.encoders import EncodeFunction, Vectors, load_encoder
from raghelm_action.apps.knowledge.lexical import LexicalIndex
from raghelm_action.apps.knowledge.ranking import fuse_scores, select_top_k
from raghelm_action.contracts import response
from raghelm_action.corpus.passages import CorpusPassage
from raghelm_action.storage.database import Database

# Included in a version's hash. It identifies the tokenization, the term weighting and the index layout.
FORMAT_VERSION = 1
_LEXICAL_INDEX_NAME = "bm25"
# Indexes are stored in chunks, because SQLite and PostgreSQL both reject a value of 1 GB.
_CHUNK_BYTES = 64 << 20
_ENCODE_BATCH_SIZE = 2048


def ingest_passages(database: Database, name: str, passages: Sequence[CorpusPassage]) -> Component:
    """Store `passages` and their BM25 index as the latest version of knowledge base `name`."""
    digest = hashlib.sha256()
    for passage in passages:
        digest.update(json.dumps(passage).encode())
    kb_sha256, document_count = digest.hexdigest(), len({passage.document for passage in passages})
    if not _has_index(database, kb_sha256, _LEXICAL_INDEX_NAME):
        index = LexicalIndex.build([passage.text for passage in passages])
        with database.write() as connection:
            if _save_index(connection, kb_sha256, _LEXICAL_INDEX_NAME, index.to_arrays()):
                rows = [
                    {"kb_sha256": kb_sha256, "position": position, **passage._asdict()}
                    for position, passage in enumerate(passages)
                ]
                connection.execute(insert(tables.passages), rows)
    content = {
        "format": FORMAT_VERSION,
        "sha256": kb_sha256,
        "documents": document_count,
        "passages": len(passages),
    }
    with database.write() as connection:
        return add_component(connection, "kb", name, content)


def embed_passages(database: Database, kb: Component, encoder: Component) -> None:
    """Compute and store the passage vectors of `kb`, once per version and `encoder`."""
    kb_sha256, table = kb.content["sha256"], tables.passages
    if _has_index(database, kb_sha256, encoder.sha256):
        return
    encode = load_encoder(encoder.content)
    with database.read() as connection:
        texts = connection.scalars(
            select(table.c.text).where(table.c.kb_sha256 == kb_sha256).order_by("position")
        ).all()
    vectors = np.concatenate(
        [
            encode(texts[start : start + _ENCODE_BATCH_SIZE])
            for start in range(0, len(texts), _ENCODE_BATCH_SIZE)
        ]
    )
    with database.write() as connection:
        _save_index(connection, kb_sha256, encoder.sha256, {"vectors": vectors})


@dataclass
class Retriever:
    database: Database
    kb_sha256: str
    passage_count: int
    lexical_index: LexicalIndex | None = None
    dense_index: tuple[EncodeFunction, Vectors] | None = None

    @classmethod
    def load(cls, database: Database, kb: Component, retrieval: str, encoder: Component | None) -> Retriever:
        retriever = cls(database, kb.content["sha256"], kb.content["passages"])
        if retrieval != "dense":
            retriever.lexical_index = _load_lexical_index(database, retriever.kb_sha256)
        if encoder:
            embed_passages(database, kb, encoder)
            retriever.dense_index = (
                load_encoder(encoder.content),
                _load_vectors(database, retriever.kb_sha256, encoder.sha256),
            )
        return retriever

    def search(self, query: str, top_k: int) -> list[response.Passage]:
        """Return up to `top_k` passages that match `query`, highest score first."""
        scores_by_index = (
            [self.lexical_index.score_passages(query, self.passage_count)] if self.lexical_index else []
        )
        if self.dense_index:
            encode, vectors = self.dense_index
            scores_by_index.append(vectors @ encode([query])[0])
        scores = fuse_scores(*scores_by_index) if len(scores_by_index) > 1 else scores_by_index[0]
        positions, table = select_top_k(scores, top_k), tables.passages
        statement = select(table).where(table.c.kb_sha256 == self.kb_sha256, table.c.position.in_(positions))
        with self.database.read() as connection:
            passages_by_position = {
                row.position: response.Passage(
                    row.document, row.document, row.text, float(scores[row.position])
                )
                for row in connection.execute(statement)
            }
        if len(passages_by_position) < len(positions):
            raise _build_missing_data_error()
        return [passages_by_position[position] for position in positions]


# Indexes are immutable, so a server can cache them.
@lru_cache(maxsize=8)
def _load_lexical_index(database: Database, kb_sha256: str) -> LexicalIndex:
    return LexicalIndex.from_arrays(**_load_index(database, kb_sha256, _LEXICAL_INDEX_NAME))


@lru_cache(maxsize=8)
def _load_vectors(database: Database, kb_sha256: str, encoder_sha256: str) -> Vectors:
    vectors: Vectors = _load_index(database, kb_sha256, encoder_sha256)["vectors"]
    return vectors


def _select_chunks(kb_sha256: str, name: str, column: str) -> Any:
    table = tables.indexes
    return (
        select(table.c[column]).where(table.c.kb_sha256 == kb_sha256, table.c.name == name).order_by("piece")
    )


def _has_index(database: Database, kb_sha256: str, name: str) -> bool:
    with database.read() as connection:
        return bool(connection.execute(_select_chunks(kb_sha256, name, "piece")).all())


def _save_index(connection: Connection, kb_sha256: str, name: str, arrays: dict[str, Any]) -> bool:
    """Store `arrays` as index `name`. Return False if another process has already stored it."""
    if connection.execute(_select_chunks(kb_sha256, name, "piece")).all():
        return False
    np.savez(serialized := io.BytesIO(), **arrays)
    serialized.seek(0)
    for chunk_index, chunk in enumerate(iter(lambda: serialized.read(_CHUNK_BYTES), b"")):
        connection.execute(
            insert(tables.indexes).values(kb_sha256=kb_sha256, name=name, piece=chunk_index, npz=chunk)
        )
    return True


def _load_index(database: Database, kb_sha256: str, name: str) -> dict[str, Any]:
    with database.read() as connection:
        serialized = b"".join(connection.scalars(_select_chunks(kb_sha256, name, "npz")))
    if not serialized:
        raise _build_missing_data_error()
    with np.load(io.BytesIO(serialized), allow_pickle=False) as arrays:
        return dict(arrays)


def _build_missing_data_error() -> ApplicationError:
    message = "part of the knowledge base is missing from the store"
    return ApplicationError("kb_unresolved", message, "Restore the store from a backup.")
