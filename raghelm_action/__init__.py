"""The release gate for RAG and LLM applications. `evaluate` and `aevaluate` run it from Python."""

__all__ = ["Result", "aevaluate", "evaluate"]

# Every command imports this module, so it imports nothing at runtime, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from raghelm_action.api import Result, aevaluate, evaluate
    from raghelm_action.version import __version__ as __version__


def __getattr__(name: str) -> object:
    if name not in (*__all__, "__version__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(".api" if name in __all__ else ".version", __name__), name)
