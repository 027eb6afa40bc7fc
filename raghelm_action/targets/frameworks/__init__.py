"""Calls a Python target: a function, or a framework's chain, engine, pipeline or agent.

This package also runs in the user's interpreter, under another top-level name. So it supports Python 3.8 and
later, and imports only `parsing/` from raghelm, by relative imports. A framework is detected by class name,
and is imported only if the target is one of its objects.
"""

from .responder import Responder

__all__ = ["Responder"]
