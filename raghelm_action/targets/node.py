"""`node: FILE:EXPORT`: a JavaScript or TypeScript function, or an agent of the Vercel AI SDK."""

from typing import Any

from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.ports import LiveTarget
from raghelm_action.contracts.target import TargetConfig
from raghelm_action.files.javascript import read_path_aliases
from raghelm_action.parsing.endings import FAILED_FINISH_REASONS, describe_finish_reason
from raghelm_action.parsing.function_results import RESULT_FORMAT_HINT, ChunkMerger
from raghelm_action.parsing.responses_api import parse_openai_response
from raghelm_action.targets.context import TargetContext
from raghelm_action.targets.function import open_function_target
from raghelm_action.transport.functions import build_node_command


def open_target(config: TargetConfig, context: TargetContext) -> LiveTarget:
    assert config.node
    aliases = read_path_aliases(context.directory, config.node)
    command = build_node_command(config.node, config.interpreter, aliases, "targets/frameworks/responder.mjs")
    return open_function_target(command, config, context, _merge_chunks)


def _merge_chunks(result: Any) -> Any:
    """Return the response fields in the `result` of responder.mjs."""
    try:
        if "value" in result:
            return _convert_chunk(result["value"])
        merger = ChunkMerger(start_time=0)
        for elapsed_ms, chunk in result["chunks"]:
            merger.add_chunk(_convert_chunk(chunk), elapsed_ms / 1000)
        return merger.finalize_response() | ({} if result["isStreamed"] else {"ttft_ms": None})
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise CallError("invalid_response", f"{error}. {RESULT_FORMAT_HINT}") from None


def _convert_chunk(chunk: Any) -> Any:
    if isinstance(chunk, str):
        return {"answer": chunk}
    if not isinstance(chunk, dict):
        return chunk
    if chunk.get("object") == "response":
        return parse_openai_response(chunk)
    if (reason := chunk.get("_finish_reason")) in FAILED_FINISH_REASONS:
        return {"error": describe_finish_reason(reason)}
    # Ignore any `ttft_ms` that the target reports.
    return {name: value for name, value in chunk.items() if name != "ttft_ms"}
