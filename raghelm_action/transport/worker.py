"""Serves a user's function over a JSON lines protocol.

It runs as a script in the user's interpreter, so it imports nothing from raghelm and supports Python 3.8 and
later.
"""

from __future__ import annotations

import os
import sys

# Python puts this directory first on sys.path, where its http.py would shadow the standard library's.
if __name__ == "__main__":
    script_directory = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != script_directory]

import contextlib
import functools
import importlib
import inspect
import json
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

# The name under which raghelm's package is imported, because the application may have another release of it.
PACKAGE_ALIAS = "raghelm_wrapper"
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))  # noqa: PTH120


def to_jsonable(value: Any) -> Any:
    """Convert `value`, a pydantic model, dataclass or NumPy value, to a JSON-serializable value."""
    for method_name in ("model_dump", "tolist"):
        if hasattr(value, method_name):
            return getattr(value, method_name)()
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    raise TypeError(f"the function returned a {type(value).__name__}, which is not JSON")


def serialize_exception(error: BaseException) -> dict[str, Any]:
    """Return the traceback of `error`, with the status and retry data that common HTTP
    clients attach to it.
    """
    import traceback  # Deferred, because it would add a quarter to the start-up time.

    response = getattr(error, "response", None)
    status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
    headers = getattr(response, "headers", None)
    user_traceback = error.__traceback__
    while user_traceback and (
        user_traceback.tb_frame.f_globals is globals()
        or str(user_traceback.tb_frame.f_globals.get("__package__")).startswith(f"{PACKAGE_ALIAS}.")
    ):
        user_traceback = user_traceback.tb_next
    lines = traceback.format_exception(type(error), error, user_traceback)
    class_names = [cls.__name__ for cls in type(error).__mro__]
    return {
        "error": "".join(line for line in lines if "importlib" not in line.partition("\n")[0]),
        "status": status if isinstance(status, int) else None,
        "retry_after": headers.get("retry-after") if headers is not None else None,
        "transient": any("Connect" in name or "Timeout" in name for name in class_names),
    }


def import_object(name: str) -> Any:
    """Import `name`, given as `module:attribute`."""
    module_name, _, attribute_path = name.partition(":")
    return functools.reduce(getattr, attribute_path.split("."), importlib.import_module(module_name))


def load_function(name: str, wrapper: str) -> Any:
    """Import `name` and apply `wrapper`, if it is set. See `functions.open_remote_function`."""
    function = import_object(name)
    if wrapper:
        package = sys.modules[PACKAGE_ALIAS] = ModuleType(PACKAGE_ALIAS)
        package.__path__ = [PACKAGE_DIRECTORY]
        return import_object(f"{PACKAGE_ALIAS}.{wrapper}")(function)
    if not callable(function):
        raise TypeError(f"{name} is not a callable object")
    return function


@functools.lru_cache(maxsize=None)
def get_event_loop() -> Any:
    import asyncio

    # Reuse the existing loop, because connections that were opened at import time are bound to it.
    with contextlib.suppress(RuntimeError):
        if not (existing_loop := asyncio.get_event_loop()).is_closed():
            return existing_loop
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    return loop


def disable_checkout_bytecode_cache() -> None:
    """Write bytecode only under site-packages.

    In the checkout, it would make the work tree dirty, and could be stale after an edit in the same second.
    """
    original_set_data = SourceFileLoader.set_data

    def set_data(loader: Any, path: str, *args: Any, **options: Any) -> None:
        if "site-packages" in path:
            original_set_data(loader, path, *args, **options)

    SourceFileLoader.set_data = set_data  # type: ignore[assignment]


def serve_requests(name: str, wrapper: str) -> None:
    # The protocol uses duplicates of stdin and stdout, so that user code that prints or reads cannot corrupt
    # it.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr

    def send_line(line: str) -> None:
        replies.write(line.encode() + b"\n")
        replies.flush()

    try:
        function = load_function(name, wrapper)
    except Exception as error:
        sys.exit(serialize_exception(error)["error"])
    send_line(json.dumps(function.conversation_fields if wrapper else []))
    for line in requests:
        try:
            result = function(*json.loads(line))
            if inspect.isawaitable(result):
                result = get_event_loop().run_until_complete(result)
            reply = json.dumps({"result": result}, default=to_jsonable)
        except Exception as error:
            reply = json.dumps(serialize_exception(error), default=str)
        send_line(reply)


if __name__ == "__main__":
    # The checkout takes precedence over any installed copy, which may be from another commit.
    sys.path[:0] = [os.path.realpath("."), os.path.realpath("src")]
    disable_checkout_bytecode_cache()
    serve_requests(sys.argv.pop(1), sys.argv.pop(1))
