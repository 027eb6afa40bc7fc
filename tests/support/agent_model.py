"""A scripted model for agents, behind OpenAI's chat and Responses APIs.

It calls a tool for a query in `TOOL_USES`, and answers "They purr" once it has the result. For "Recall" it
answers with the conversation that it received, and for any other query with "Hi".
"""

import json

from raghelm_action.contracts.case import ToolCall
from tests.support.providers import (
    API_KEY,
    CACHED_TOKENS,
    INPUT_TOKENS,
    OUTPUT_TOKENS,
    FakeProvider,
    ToolUse,
    build_responses_reply,
)
from tests.support.server import Reply

TOOL_USES = {
    "cats": ToolUse("search", {"query": "cats"}),
    "order": ToolUse("get_order", {"number": 7}),
    "expert": ToolUse("transfer_to_expert", {}),
}
OUTPUT_TOOL_NAMES = {"final_result", "Fact"}
FILE_SEARCH_RESULT = {
    "file_id": "d1",
    "filename": "cats.md",
    "text": "cats purr",
    "score": 0.9,
    "attributes": {},
}

# The expected summaries of the response to "cats".
PASSAGES = [("d1", "cats.md", "cats purr")]
SEARCH_CALLS = [ToolCall("search", {"query": "cats"})]
TWO_STEP_USAGE = (2 * INPUT_TOKENS, 2 * CACHED_TOKENS, 2 * OUTPUT_TOKENS, 2)


def summarize_passages(response):
    return [(passage.id, passage.source, passage.text) for passage in response.retrieved]


def summarize_run(response):
    return response.answer, summarize_passages(response), response.tool_calls


def summarize_usage(response):
    return response.input_tokens, response.cache_read_tokens, response.output_tokens, response.steps


def create_agent_provider():
    return FakeProvider(generate_reply)


def build_provider_env(url):
    return {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": API_KEY}


def generate_reply(body):
    messages = body.get("messages") or body["input"]
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    tool_names = {tool.get("function", tool).get("name", tool["type"]) for tool in body.get("tools") or ()}
    content = messages[-1]["content"] if messages[-1].get("role") == "user" else None
    query = content[0]["text"] if isinstance(content, list) else content
    if query == "Recall":
        return json.dumps([body.get("instructions"), messages])
    if query == "limit":
        return Reply(
            {"error": {"message": "Slow down"}}, 429, {"Retry-After": "7", "X-Should-Retry": "false"}
        )
    if query == "cats" and "file_search" in tool_names:
        return build_file_search_reply(body)
    if query in TOOL_USES and TOOL_USES[query].name in tool_names:
        return TOOL_USES[query]
    for name in tool_names & OUTPUT_TOOL_NAMES:
        return ToolUse(name, {"fact": "They purr"})
    if (body.get("response_format") or body.get("text", {}).get("format", {})).get("type") == "json_schema":
        return json.dumps({"fact": "They purr"})
    return "Hi" if query else "They purr"


def build_file_search_reply(body):
    """Return a reply with a hosted search. It has results only if the request's `include` asks."""
    response = build_responses_reply("They purr", body["model"], is_stream=False)
    results = [FILE_SEARCH_RESULT] if "file_search_call.results" in (body.get("include") or ()) else None
    call = {"id": "fs_1", "type": "file_search_call", "status": "completed", "queries": ["cats"]}
    response["output"].insert(0, call | {"results": results})
    return Reply(response)
