"""What the targets that are functions share: `python`, `node`, and those passed to the Python API."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import Any

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.ports import TargetCall
from raghelm_action.contracts.response import RESPONSE_FIELDS, Response, parse_response
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.parsing.function_results import RESULT_FORMAT_HINT
from raghelm_action.parsing.tool_results import TOOL_RESULTS_FIELD, is_withheld, merge_tool_results
from raghelm_action.targets.context import TargetContext
from raghelm_action.targets.history import wrap_with_history_warning
from raghelm_action.transport.functions import WorkerCommand, open_remote_function

_WITHHELD_RESULTS_WARNING = (
    "The provider withheld the results of a hosted search, so the response has no `retrieved`. Add "
    "`file_search_call.results` or `web_search_call.action.sources` to the request's `include`."
)


@asynccontextmanager
async def open_function_target(
    command: WorkerCommand,
    config: TargetConfig,
    context: TargetContext,
    convert_result: Callable[[Any], Any] = lambda result: result,
) -> AsyncIterator[TargetCall]:
    """Yield a function that calls the workers of `command`. `convert_result` gives a result's fields."""
    warn_once = cache(context.warn)
    async with open_remote_function(
        "the target",
        command,
        directory=context.directory,
        concurrency=config.concurrency,
        timeout=config.timeout,
        startup_timeout=config.startup_timeout,
        env=context.env,
        open_channel=context.proxy.open_channel if context.proxy else None,
    ) as function:

        async def call_target(case: Case) -> Response:
            result, latency_ms = await function.call([case.build_request()])
            response = parse_function_result(convert_result(result), warn_once)
            response.latency_ms = latency_ms
            return response

        yield wrap_with_history_warning(call_target, function.conversation_fields, context.warn)


def parse_function_result(result: Any, warn: Callable[[str], None]) -> Response:
    """Return the response in a function's `result`. Raise CallError if it has none."""
    if isinstance(result, str):
        return parse_response(result)
    if not isinstance(result, dict):
        description = "nothing" if result is None else f"a {type(result).__name__}"
        raise CallError("invalid_response", f"the function returned {description}. {RESULT_FORMAT_HINT}")
    tool_results = result.pop(TOOL_RESULTS_FIELD, None)
    is_derived = tool_results is not None and result.get("retrieved") is None
    if tool_results is not None:
        if is_derived and any(map(is_withheld, tool_results)):
            warn(_WITHHELD_RESULTS_WARNING)
        else:
            result = merge_tool_results(result, tool_results)
    if not result.get("error") and (RESPONSE_FIELDS - {"session_id"}).isdisjoint(result):
        keys = ", ".join(key for key in result if not key.startswith("_"))
        message = f"the function's result has no response field{f', only {keys}' if keys else ''}"
        raise CallError("invalid_response", f"{message}. {RESULT_FORMAT_HINT}")
    response = parse_response(result)
    if is_derived and response.retrieved == []:
        response.assumes_no_retrieval = True
    return response
