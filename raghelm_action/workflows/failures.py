"""Converts any exception to a RaghelmError with a hint, so that no entry point displays a traceback."""

from raghelm_action.contracts.errors import InputError, RaghelmError
from raghelm_action.reports.escaping import sanitize_text
from raghelm_action.transport.secrets import Secrets

_MODULES_BY_EXTRA = {
    "store": ("alembic", "sqlalchemy", "bm25s", "numpy", "Stemmer"),
    "documents": ("bs4", "pypdf"),
    "parquet": ("pyarrow",),
    "pii": ("phonenumbers", "stdnum"),
    "server": ("fastapi", "starlette", "uvicorn", "python_multipart"),
    "postgres": ("psycopg",),
    "dense": ("huggingface_hub", "onnxruntime", "tokenizers"),
}


def to_raghelm_error(error: Exception) -> RaghelmError:
    if isinstance(error, RaghelmError):
        return error
    if isinstance(error, ModuleNotFoundError):
        module = (error.name or "").partition(".")[0]
        for extra, modules in _MODULES_BY_EXTRA.items():
            if module in modules:
                hint = f'Install raghelm with it: in a clone, `pip install ".[{extra}]"`.'
                return InputError(f"this needs the `{extra}` extra", hint)
    if isinstance(error, OSError):
        hint = "Check the path, its permissions and the free disk space."
        return RaghelmError(error.strerror or str(error), hint, where=str(error.filename or ""))
    hint = "This is a bug in raghelm. Set RAGHELM_DEBUG=1 for the traceback, and report it."
    return RaghelmError(f"unexpected {type(error).__name__}", hint, detail=str(error))


def format_error(error: RaghelmError) -> str:
    """Format `error` for a terminal or a job log. The text includes `detail`, so it must not be published."""
    parts = [f"Error: {error}", error.detail.strip(), error.remedy]
    return sanitize_for_terminal("\n".join(filter(None, parts)))


def sanitize_for_terminal(text: str) -> str:
    """Return `text` with secrets from the environment masked and terminal control characters neutralized."""
    return sanitize_text(Secrets().mask(text))
