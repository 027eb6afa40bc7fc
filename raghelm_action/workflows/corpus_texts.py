"""Reads the documents of `retrieval.corpus`, in which quotes are searched."""

from collections.abc import Iterable, Iterator

from raghelm_action.contracts.errors import RaghelmError
from raghelm_action.corpus.documents import BEIR_CORPUS, is_document, read_file_documents
from raghelm_action.files.source import SourceFile
from raghelm_action.workflows.failures import to_raghelm_error

_NON_TEXT_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".ico", ".css")


def iter_document_texts(
    files: Iterable[SourceFile], unreadable_files: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield the name and text of each document in `files`.

    Append each unreadable file, with its error, to `unreadable_files`.
    """
    for file in files:
        if is_document(file.path) or file.path.name == BEIR_CORPUS:
            try:
                for document in read_file_documents(file):
                    yield document.name, f"{document.title or ''} {document.text}"
            except (RaghelmError, ModuleNotFoundError) as error:
                unreadable_files.append(f"{file.name} ({to_raghelm_error(error).message})")
        elif file.path.suffix.lower() not in _NON_TEXT_SUFFIXES and not file.path.name.startswith("."):
            unreadable_files.append(f"{file.name} (unsupported file type)")
