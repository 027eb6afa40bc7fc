"""A fake model provider that speaks the APIs of OpenAI, Azure OpenAI, Anthropic and Gemini.

Usage: `server = start_server(provider := FakeProvider(model))`. `model` takes the request's JSON, and returns
text, a `ToolUse` or a `Reply`.
"""

import json
import re
from dataclasses import dataclass

from tests.support.server import Reply

API_KEY = "sk-test-5c1f0e7d9b2a4c68"
# Every reply has these counts, in its API's own format. Input includes cached, and output includes reasoning.
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS = 1000, 800, 50, 30
EMBEDDING_TOKENS = 5

# An application with no dependency. `complete` sends one chat request.
CLIENT_CODE = f"""
import http.client, json, os
from urllib.parse import urlsplit

def post(path, body, headers=None):
    url = urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(url.netloc)
    headers = {{"Authorization": "Bearer {API_KEY}", **(headers or {{}})}}
    connection.request("POST", url.path + path, json.dumps(body).encode(), headers)
    response = connection.getresponse()
    content = response.read()
    connection.close()
    if response.status != 200:
        raise RuntimeError(f"HTTP {{response.status}}: {{content}}")
    return json.loads(content)

def complete(prompt, headers=None, **parameters):
    body = {{"model": "gpt-4o", "messages": [{{"role": "user", "content": prompt}}], **parameters}}
    return post("/chat/completions", body, headers)["choices"][0]["message"]["content"]
"""


@dataclass
class ToolUse:
    name: str
    arguments: dict


def find_case_number(body):
    """Return N for a request that contains the query `qN`."""
    return int(re.search(r"\bq(\d+)\b", json.dumps(body))[1])


def make_stream(events, *, is_named=False):
    def iter_chunks():
        for event in events:
            name = f"event: {event['type']}\n" if is_named else ""
            yield f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()

    return Reply(iter_chunks, headers={"Content-Type": "text/event-stream"})


class FakeProvider:
    def __init__(self, model=lambda body: f"a{find_case_number(body)}"):
        self.model = model
        # Maps a requested model to the one that answers.
        self.aliases = {"gpt-4o": "gpt-4o-2024-08-06"}

    def __call__(self, request):
        if API_KEY not in f"{request.path} {request.headers}":
            return Reply({"error": {"message": "Incorrect API key"}}, 401)
        body, path = request.json, request.path.partition("?")[0]
        name = body.get("model") or re.search(r"/models/([^:]+)", path)[1]
        name = self.aliases.get(name, name)
        if path.endswith("/embeddings"):
            usage = dict.fromkeys(("prompt_tokens", "total_tokens"), EMBEDDING_TOKENS)
            return {"data": [{"index": 0, "embedding": [0.6, 0.8]}], "model": name, "usage": usage}
        if isinstance(output := self.model(body), Reply):
            return output
        build_reply = {
            "completions": build_chat_reply,
            "responses": build_responses_reply,
            "messages": build_anthropic_reply,
        }.get(path.rpartition("/")[2], build_gemini_reply)
        return build_reply(output, name, bool(body.get("stream")) or ":stream" in path)


def split_text(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def build_chat_reply(output, model, is_stream):
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
        "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
    }
    head, message, reason = {"id": "c1", "created": 1, "model": model}, {"content": output}, "stop"
    if isinstance(output, ToolUse):
        function = {"name": output.name, "arguments": json.dumps(output.arguments)}
        call = {"index": 0, "id": "call_1", "type": "function", "function": function}
        message, reason = {"content": None, "tool_calls": [call]}, "tool_calls"
    if not is_stream:
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    deltas = [{"content": part} for part in split_text(output)] if reason == "stop" else [message]
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": reason})
    head["object"] = "chat.completion.chunk"
    return make_stream(
        [
            *(head | {"choices": [choice]} for choice in choices),
            head | {"choices": [], "usage": usage},
            "[DONE]",
        ]
    )


def build_responses_reply(output, model, is_stream):
    if isinstance(output, ToolUse):
        item = {"type": "function_call", "call_id": "call_1", "name": output.name}
        item["arguments"] = json.dumps(output.arguments)
    else:
        content = [{"type": "output_text", "text": output, "annotations": []}]
        item = {"type": "message", "role": "assistant", "content": content}
    usage = {
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
    }
    head = {"id": "resp_1", "object": "response", "created_at": 1, "model": model}
    response = head | {"status": "completed", "usage": usage}
    response["output"] = [item | {"id": "item_1", "status": "completed"}]
    if not is_stream:
        return response
    events = [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": part} for part in split_text(output)),
        {"type": "response.completed", "response": response},
    ]
    return make_stream(events, is_named=True)


def build_anthropic_reply(output, model, is_stream):
    usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS}
    if isinstance(output, ToolUse):
        block = {"type": "tool_use", "id": "toolu_1", "name": output.name, "input": output.arguments}
        empty_block, reason = block | {"input": {}}, "tool_use"
        parts = split_text(json.dumps(output.arguments))
        deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts]
    else:
        block, empty_block, reason = (
            {"type": "text", "text": output},
            {"type": "text", "text": ""},
            "end_turn",
        )
        deltas = [{"type": "text_delta", "text": part} for part in split_text(output)]
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    if not is_stream:
        return head | {
            "content": [block],
            "stop_reason": reason,
            "usage": usage | {"output_tokens": OUTPUT_TOKENS},
        }
    events = [
        {"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": empty_block},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": reason},
            "usage": {"output_tokens": OUTPUT_TOKENS, "input_tokens": None},
        },
        {"type": "message_stop"},
    ]
    return make_stream(events, is_named=True)


def build_gemini_reply(output, model, is_stream):
    usage = {
        "promptTokenCount": INPUT_TOKENS,
        "cachedContentTokenCount": CACHED_TOKENS,
        "candidatesTokenCount": OUTPUT_TOKENS - REASONING_TOKENS,
        "thoughtsTokenCount": REASONING_TOKENS,
        "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    if isinstance(output, ToolUse):
        parts = [{"functionCall": {"name": output.name, "args": output.arguments}}]
    else:
        parts = [{"text": text} for text in (split_text(output) if is_stream else [output])]
    events = [
        {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": model}
        for part in parts
    ]
    events[-1]["candidates"][0]["finishReason"], events[-1]["usageMetadata"] = "STOP", usage
    return make_stream(events) if is_stream else events[0]
