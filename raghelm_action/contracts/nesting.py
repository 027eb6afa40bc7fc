"""The maximum nesting depth of a JSON value. Within it, any code may traverse the value recursively."""

from typing import Any

MAX_NESTING_DEPTH = 100
_CONTAINER_TYPES = frozenset({dict, list})


def exceeds_max_depth(value: Any) -> bool:
    """Return whether `value` nests dicts and lists more than `MAX_NESTING_DEPTH` levels deep."""
    containers: list[Any] = [[value]]
    for _ in range(MAX_NESTING_DEPTH + 1):
        child_groups = (
            container.values() if isinstance(container, dict) else container for container in containers
        )
        if not (
            containers := [
                child for children in child_groups for child in children if type(child) in _CONTAINER_TYPES
            ]
        ):
            return False
    return True
