"""Recognises a framework's objects by class name, without importing the framework."""

from __future__ import annotations

import functools
from typing import Any


def find_by_class(table: dict[str, Any], value: Any) -> Any:
    """Return the entry of `table` for the class of `value` or its nearest base class, or None."""
    return next((table[name] for name in _get_mro_names(value.__class__) if name in table), None)


def is_instance_of(value: Any, *class_names: str) -> bool:
    """Return whether `value` is an instance of any of `class_names`, each `top_level_package.ClassName`."""
    return any(name in class_names for name in _get_mro_names(value.__class__))


@functools.lru_cache(maxsize=None)
def _get_mro_names(cls: Any) -> list[str]:
    return [f"{base.__module__.partition('.')[0]}.{base.__name__}" for base in cls.__mro__]
