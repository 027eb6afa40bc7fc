"""An OpenAI-compatible chat endpoint at `server.url + "/v1"`.

Usage: `server = start_server(make_chat_responder(model))`.
"""

import json

from tests.support.server import Reply


def make_completion(text, *, finish_reason="stop", input_tokens=100, output_tokens=20):
    message = {"role": "assistant", "content": text}
    return {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": input_tokens, "completion_tokens": output_tokens},
    }


def make_chat_responder(model, *, api_key=None):
    """Return a responder that passes each request's JSON to `model`, which returns text, a value to serialize
    as JSON, or a Reply.
    """

    def handle_request(request):
        if request.method != "POST" or request.path.partition("?")[0] != "/v1/chat/completions":
            return Reply({"error": {"message": "Not found"}}, 404)
        authorization = request.headers.get("Authorization", "")
        if api_key and authorization != f"Bearer {api_key}":
            return Reply({"error": {"message": f"Incorrect API key provided: {authorization}"}}, 401)
        model_output = model(request.json)
        if isinstance(model_output, Reply):
            return model_output
        return make_completion(model_output if isinstance(model_output, str) else json.dumps(model_output))

    return handle_request
