"""`command: [argv...]`: a process that writes one response line per request line. Other output is ignored."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, UnavailableError
from raghelm_action.contracts.ports import TargetCall
from raghelm_action.contracts.response import RESPONSE_FIELDS, Response, parse_response
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.targets.context import TargetContext
from raghelm_action.transport.pool import ProcessPool
from raghelm_action.transport.process import LineProcess

# The fields that identify a response. A structured log line can also contain `latency_ms` or `usage`, so
# those do not.
_IDENTIFYING_FIELDS = (RESPONSE_FIELDS | {"error"}) - {
    "latency_ms",
    "ttft_ms",
    "usage",
    "cost_usd",
    "revision",
    "steps",
    "session_id",
}
_LOG_KEYS = frozenset({"level", "levelname", "severity", "msg", "logger"})
_RESPONSE_FORMAT_HINT = 'A response is one flushed line of JSON, such as {"answer": "..."}.'


@asynccontextmanager
async def open_target(config: TargetConfig, context: TargetContext) -> AsyncIterator[TargetCall]:
    assert config.command
    extra_responses: list[bytes] = []
    requested_case_ids: set[str] = set()

    def on_unsolicited_line(line: bytes) -> None:
        if not extra_responses and _parse_reply_line(line) is not None:
            extra_responses.append(line)

    def require_no_extra_responses() -> None:
        if extra_responses:
            message = "the target printed more responses than there were requests, so none can be trusted"
            hint = "Write one line for each request, and send logs to standard error."
            raise UnavailableError(message, hint, detail=extra_responses[0][:500].decode(errors="replace"))

    startup_timeout = config.startup_timeout or 0
    program = context.build_program(config.command)
    pool = ProcessPool(
        "the target", program, config.concurrency, startup_timeout, on_unsolicited_line=on_unsolicited_line
    )
    async with pool:

        async def call_target(case: Case) -> Response:
            async def read_reply(process: LineProcess) -> object:
                while (reply := _parse_reply_line(line := await process.receive_line())) is None:
                    process.append_output(line + b"\n")
                reply_case_id = (
                    str(reply.get("id", case.unkeyed_id)) if isinstance(reply, dict) else case.unkeyed_id
                )
                if reply_case_id != case.unkeyed_id and reply_case_id in requested_case_ids:
                    on_unsolicited_line(line)
                return reply

            requested_case_ids.add(case.unkeyed_id)
            try:
                reply, latency_ms = await pool.call(
                    json.dumps(case.build_request()).encode(), read_reply, config.timeout
                )
            except CallError as error:
                if error.kind == "timeout":
                    error.args = (f"{error}\n{_RESPONSE_FORMAT_HINT}",)
                raise
            require_no_extra_responses()
            response = parse_response(reply)
            response.latency_ms, response.ttft_ms = latency_ms, None
            return response

        yield call_target
    require_no_extra_responses()


def _parse_reply_line(line: bytes) -> object:
    """Return the response in `line`, or None if `line` is other output, such as a log message."""
    # An indented line is part of a multi-line value.
    if line[:1].isspace():
        return None
    # Output with no trailing newline, such as progress dots, can precede the response on its line.
    for offset in (0, line.find(b'{"')):
        with suppress(ValueError, RecursionError):
            value = json.loads(line[max(0, offset) :])
            if isinstance(value, dict):
                is_log = not _LOG_KEYS.isdisjoint(value) and not {"id", "answer"} <= value.keys()
                return None if is_log or _IDENTIFYING_FIELDS.isdisjoint(value) else value
            return value if isinstance(value, str) else None
    return None
