"""Calls a user's Python or Node.js function in child processes that run the user's interpreter."""

import json
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.ports import ProxyChannel
from raghelm_action.transport.http_errors import build_status_error
from raghelm_action.transport.interpreters import find_python
from raghelm_action.transport.pool import ProcessPool
from raghelm_action.transport.process import LineProcess, Program

_WORKER_PATH = Path(__file__).with_name("worker.py")
# Node.js has no dup2, so a shell moves the protocol away from stdin and stdout before it starts.
_NODE_LAUNCHER = ("/bin/sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh")
_DEFAULT_IMPORT_TIMEOUT_SECONDS = 300


@dataclass
class RemoteFunction:
    pool: ProcessPool
    timeout: float

    @property
    def conversation_fields(self) -> list[str]:
        """The wrapper's `conversation_fields` attribute, which the worker sends as its handshake."""
        conversation_fields: list[str] = json.loads(self.pool.handshake_line)
        return conversation_fields

    async def call(self, args: Sequence[Any]) -> tuple[Any, float]:
        """Call the function with `args`, and return its result and the latency in milliseconds."""
        request = json.dumps(args, default=asdict).encode()
        line, latency_ms = await self.pool.call(request, LineProcess.receive_line, self.timeout)
        try:
            reply = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise CallError("invalid_response", f"the result is not valid JSON: {error}") from None
        if "result" in reply:
            return reply["result"], latency_ms
        raise build_exception_error(reply)


def build_exception_error(serialized_exception: Mapping[str, Any]) -> CallError:
    """Return the CallError for an exception in user code,
    given the output of `worker.serialize_exception`.
    """
    if serialized_exception["status"]:
        return build_status_error(
            serialized_exception["status"], serialized_exception["error"], serialized_exception["retry_after"]
        )
    return CallError(
        "target_error", serialized_exception["error"], transient=serialized_exception["transient"]
    )


class WorkerCommand(NamedTuple):
    argv: list[str]
    # What to do if the worker cannot load the function.
    startup_hint: str


def build_python_command(
    name: str, interpreter: str | None, directory: Path, wrapper: str = ""
) -> WorkerCommand:
    """Return the command that serves the function `name`, given as `module:attribute`.

    `wrapper` names a callable that takes the user's object and returns the function to call. It is given as
    `module:attribute`, relative to raghelm's package.
    """
    python = interpreter or find_python(directory)
    hint = (
        f"Fix the error above. It ran in the config's directory, with {python} and its packages. "
        "For another Python, activate its environment or set `interpreter`."
    )
    return WorkerCommand([python, str(_WORKER_PATH), name, wrapper], hint)


def build_node_command(
    name: str, interpreter: str | None, path_aliases: Sequence[tuple[str, str]], wrapper: str = ""
) -> WorkerCommand:
    """Return the command that serves the function `name`, given as `FILE:EXPORT`.

    `wrapper` is the path, in raghelm's package, of a module whose default export wraps the user's export.
    """
    node = interpreter or shutil.which("node") or "node"
    argv = [node, str(_WORKER_PATH.with_suffix(".mjs")), name, wrapper, json.dumps(path_aliases)]
    hint = (
        f"Fix the error above. It ran in the config's directory, with {node}, which must be Node.js 26 or "
        "later. Node.js only strips types: for enums, JSX or types imported without `type`, install tsx and "
        "set NODE_OPTIONS to `--import tsx`."
    )
    return WorkerCommand([*_NODE_LAUNCHER, *argv] if os.name == "posix" else argv, hint)


@asynccontextmanager
async def open_remote_function(
    role: str,
    command: WorkerCommand,
    *,
    directory: Path,
    concurrency: int,
    timeout: float,
    startup_timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    open_channel: Callable[[], ProxyChannel] | None = None,
) -> AsyncIterator[RemoteFunction]:
    """Start a pool of workers that run `command`."""
    async with ProcessPool(
        role,
        Program(command.argv, directory, env or {}, open_channel),
        concurrency,
        startup_timeout or _DEFAULT_IMPORT_TIMEOUT_SECONDS,
        has_handshake=True,
        startup_hint=command.startup_hint,
    ) as pool:
        yield RemoteFunction(pool, timeout)
