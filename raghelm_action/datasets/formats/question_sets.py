"""Read question sets with their own layout: SQuAD datasets and predictions, and LlamaIndex datasets."""

from raghelm_action.contracts.errors import BadValueError
from raghelm_action.datasets.records import Record
from raghelm_action.datasets.table import ReadOptions, Table
from raghelm_action.files.json_document import JsonDocument
from raghelm_action.files.source import SourceFile


def read_squad(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    rows: list[Record] = []
    for article in document.value["data"]:
        for paragraph in article["paragraphs"]:
            metadata = {"context": paragraph["context"]}
            for question in paragraph["qas"]:
                # The expected answer to an unanswerable question is the empty string.
                answers = [answer["text"] for answer in question["answers"]] or [""]
                row = {"id": question["id"], "query": question["question"], "expected_answer": answers}
                rows.append(
                    (None, row | {"metadata": metadata, "known_failure": question.get("known_failure")})
                )
    return Table("squad", rows)


def read_predictions(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    """Read SQuAD predictions: one object that maps each question id to its answer."""
    rows = [(None, {"id": question_id, "answer": answer}) for question_id, answer in document.value.items()]
    message = "the file maps ids to answers, and has no queries"
    return Table("squad", rows, suite_error=BadValueError(message, "Point `suite.cases` at the questions."))


def read_llamaindex(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    """Read an `EmbeddingQAFinetuneDataset`. Passage text is included, because ids change on reindexing."""
    corpus, relevant_ids_by_query = document.value["corpus"], document.value["relevant_docs"]
    rows: list[Record] = []
    for query_id, query in document.value["queries"].items():
        relevant_ids = relevant_ids_by_query.get(query_id, [])
        relevant_texts = [corpus[document_id] for document_id in relevant_ids if document_id in corpus]
        rows.append(
            (
                None,
                {
                    "id": query_id,
                    "query": query,
                    "relevant_ids": relevant_ids,
                    "relevant_text": relevant_texts,
                },
            )
        )
    return Table("llamaindex", rows)


def read_llamaindex_responses(file: SourceFile, document: JsonDocument, options: ReadOptions) -> Table:
    """Read a `QueryResponseDataset`, whose `responses` are the expected answers."""
    responses = document.value["responses"]
    rows: list[Record] = [
        (None, {"id": query_id, "query": query, "expected_answer": responses.get(query_id)})
        for query_id, query in document.value["queries"].items()
    ]
    return Table("llamaindex", rows)
