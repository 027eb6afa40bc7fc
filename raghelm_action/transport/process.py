"""A child process that returns one response line per request line, and never outlives raghelm."""

import asyncio
import os
import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.ports import ProxyChannel
from raghelm_action.transport.http_errors import MAX_RESPONSE_BYTES, build_size_limit_error
from raghelm_action.transport.secrets import build_child_environment

_MAX_OUTPUT_BYTES = 4096
_STOP_TIMEOUT_SECONDS = 10
_REAPER_SCRIPT = 'while read -r line; do groups=$line; done; for group in $groups; do kill -9 "-$group"; done'


class Program(Struct, frozen=True):
    """A user's program. `env` is added to the environment that it inherits from raghelm."""

    argv: Sequence[str]
    directory: Path
    env: Mapping[str, str] = field(default_factory=dict)
    # Called once for each process, if its requests to model providers go through the proxy.
    open_channel: Callable[[], ProxyChannel] | None = None


class Reaper:
    """A shell that kills the registered process groups when its stdin closes,
    even if raghelm gets SIGKILL.
    """

    def __init__(self) -> None:
        self._shell = None
        if os.name == "posix":
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _REAPER_SCRIPT],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )

    def set_process_groups(self, group_ids: Sequence[int]) -> None:
        if self._shell and self._shell.stdin:
            self._shell.stdin.write(" ".join(map(str, group_ids)).encode() + b"\n")

    def close(self) -> None:
        if self._shell:
            self._shell.communicate()


class LineProcess(asyncio.SubprocessProtocol):
    _transport: asyncio.SubprocessTransport

    def __init__(self, on_unsolicited_line: Callable[[bytes], None] | None) -> None:
        self._on_unsolicited_line = on_unsolicited_line or (lambda line: self.append_output(line + b"\n"))
        self._lines: asyncio.Queue[bytes | CallError] = asyncio.Queue()
        self._partial_line = bytearray()
        self._output = b""
        self._is_listening = True
        self.response_count = 0
        self.channel: ProxyChannel | None = None
        self.exited = asyncio.Event()

    @classmethod
    async def start(
        cls, program: Program, on_unsolicited_line: Callable[[bytes], None] | None = None
    ) -> LineProcess:
        environment = {**build_child_environment(), "PYTHONUNBUFFERED": "1", **program.env}
        if channel := program.open_channel() if program.open_channel else None:
            environment |= channel.env
        try:
            _, process = await asyncio.get_running_loop().subprocess_exec(
                lambda: cls(on_unsolicited_line),
                *program.argv,
                cwd=program.directory,
                env=environment,
                start_new_session=True,
            )
        except OSError as error:
            raise CallError("crash", f"{program.argv[0]}: {error.strerror}") from None
        process.channel = channel
        return process

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    @property
    def output(self) -> str:
        """The last `_MAX_OUTPUT_BYTES` of the process's output, excluding its responses."""
        text = self._output.decode(errors="replace")
        # Drop the truncated first word: it may be the end of a secret, which masking would not match.
        return (re.sub(r"^\S*", "", text) if len(self._output) == _MAX_OUTPUT_BYTES else text).strip()

    @property
    def has_exited_after_response(self) -> bool:
        """Whether the process responded and then exited with code 0, as a one-shot script does."""
        return self.response_count > 0 and self.returncode == 0

    @property
    def returncode(self) -> int | None:
        return self._transport.get_returncode()

    def build_crash_error(self) -> CallError:
        message = f"the process exited with code {self.returncode}\n{self.output}"
        return CallError("crash", message.strip(), transient=True)

    def append_output(self, data: bytes) -> None:
        self._output = (self._output + data)[-_MAX_OUTPUT_BYTES:]

    def send_line(self, line: bytes) -> None:
        self._is_listening = True
        stdin: Any = self._transport.get_pipe_transport(0)
        if not stdin.is_closing():
            stdin.write(line + b"\n")

    def has_unread_input(self) -> bool:
        """Return whether the process has input pending. Only Linux reports that to the writer of a pipe."""
        if sys.platform != "linux":
            return False
        from fcntl import ioctl
        from termios import FIONREAD

        stdin: Any = self._transport.get_pipe_transport(0)
        return not stdin.is_closing() and any(ioctl(stdin.get_extra_info("pipe"), FIONREAD, bytes(4)))

    async def wait_until_stdin_read(self) -> None:
        while self.has_unread_input():
            await asyncio.sleep(0.001)

    async def receive_line(self) -> bytes:
        if self.exited.is_set() and self._lines.empty():
            raise self.build_crash_error()
        line = await self._lines.get()
        if isinstance(line, CallError):
            raise line
        return line

    def stop_listening(self) -> None:
        """Treat lines as unsolicited until the next request, so that a late line is not mistaken for its
        response.
        """
        self._is_listening = False
        while not self._lines.empty():
            if isinstance(line := self._lines.get_nowait(), bytes):
                self._on_unsolicited_line(line)

    def close_stdin(self) -> None:
        if stdin := self._transport.get_pipe_transport(0):
            stdin.close()

    def kill(self, *, graceful: bool = False) -> None:
        if os.name == "posix":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGTERM if graceful else signal.SIGKILL)
        else:
            subprocess.run(["taskkill", "/F", "/T", "/PID", str(self.pid)], capture_output=True, check=False)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd != 1:
            self.append_output(data)
            return
        self._partial_line += data
        if len(self._partial_line) > MAX_RESPONSE_BYTES:
            self._partial_line.clear()
            if self._is_listening:
                self._lines.put_nowait(build_size_limit_error())
            self._is_listening = False
        elif b"\n" in data:
            *lines, self._partial_line = self._partial_line.split(b"\n")
            handle_line = self._lines.put_nowait if self._is_listening else self._on_unsolicited_line
            for line in lines:
                handle_line(bytes(line))

    def process_exited(self) -> None:
        # Its descendants would keep the pipes open, so kill the group. Close the pipes after 1 s, in case a
        # descendant has left the group.
        self.kill()
        asyncio.get_running_loop().call_later(1, self._transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport.close()
        if self._partial_line:
            self.pipe_data_received(1, b"\n")
        self._lines.put_nowait(self.build_crash_error())
        self.exited.set()


@asynccontextmanager
async def run_background_process(
    program: Program, on_line: Callable[[bytes], None] | None = None
) -> AsyncIterator[LineProcess]:
    """Run `program` with no input until the block exits. Its stdout lines go to `on_line`, or else to
    `output`.
    """
    with closing(Reaper()) as reaper:
        process = await LineProcess.start(program, on_line)
        reaper.set_process_groups([process.pid])
        process.stop_listening()
        try:
            yield process
        finally:
            # Send SIGTERM first, so that a launcher such as `docker compose up` can stop what it started.
            for graceful in (True, False):
                if not process.exited.is_set():
                    process.kill(graceful=graceful)
                    await wait_for_exit([process], _STOP_TIMEOUT_SECONDS)
            reaper.set_process_groups([])


async def wait_for_exit(processes: Sequence[LineProcess], timeout: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            for process in processes:
                await process.exited.wait()
