"""The provider APIs that the proxy understands, and which of their requests are stateless."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from raghelm_action.contracts.providers import ModelKind
from raghelm_action.providers import replies


@dataclass(frozen=True)
class Api:
    # Matches the end of the URL's path.
    path_pattern: str
    kind: ModelKind
    read_reply: Callable[[Sequence[Any]], replies.ModelReply]
    # The provider id and API flavor under which genai-prices reads this API's usage.
    usage_format: tuple[str, str]
    # An allowlist, because an unknown parameter may select data that is stored on the server.
    stateless_parameters: frozenset[str]


def _split_names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COMMON_PARAMETERS = _split_names(
    "model stream stream_options temperature top_p top_k tools tool_choice parallel_tool_calls top_logprobs "
    "metadata user safety_identifier service_tier store moderation reasoning thinking cache_control "
    "prompt_cache_key prompt_cache_options prompt_cache_retention"
)
_APIS = (
    Api(
        "/chat/completions",
        "generation",
        replies.read_chat_completion,
        ("openai", "chat"),
        _COMMON_PARAMETERS
        | _split_names(
            "messages audio frequency_penalty function_call functions logit_bias logprobs max_tokens n seed "
            "max_completion_tokens modalities prediction presence_penalty reasoning_effort response_format "
            # Those of OpenAI-compatible servers.
            "stop verbosity min_p repetition_penalty random_seed safe_prompt chat_template_kwargs "
            "enable_thinking guided_json structured_outputs keep_alive options provider usage"
        ),
    ),
    Api(
        "/responses",
        "generation",
        replies.read_openai_response,
        ("openai", "responses"),
        _COMMON_PARAMETERS
        | _split_names("input instructions include max_output_tokens max_tool_calls text truncation"),
    ),
    Api(
        "/embeddings",
        "embeddings",
        replies.read_embeddings,
        ("openai", "embeddings"),
        _split_names("model input dimensions encoding_format user input_type output_dimension truncation"),
    ),
    Api(
        "/v1/messages",
        "generation",
        replies.read_anthropic_message,
        ("anthropic", "default"),
        _COMMON_PARAMETERS
        | _split_names(
            "messages system max_tokens stop_sequences output_config output_format context_management "
            "inference_geo speed"
        ),
    ),
    Api(
        ":(generate|streamGenerate)Content",
        "generation",
        replies.read_gemini_content,
        ("google", "default"),
        _split_names(
            "model contents systemInstruction system_instruction generationConfig generation_config tools "
            "toolConfig tool_config safetySettings safety_settings labels serviceTier"
        ),
    ),
    Api(
        ":(embedContent|batchEmbedContents)",
        "embeddings",
        replies.read_embeddings,
        ("google", "default"),
        _split_names("model content requests taskType title outputDimensionality embedContentConfig"),
    ),
)

# Gemini and Azure OpenAI name the model in the path.
_PATH_MODEL_PATTERN = re.compile(r"/(?:models|deployments)/([^/:]+)")
_TOKEN_COUNT_PATH_PATTERN = re.compile(r"(/count_tokens|:countTokens|/input_tokens)$")
# Models that search by themselves.
_SEARCH_MODEL_PATTERN = re.compile(r"(?<![a-z])(search|sonar|compound|deep-research|online)(?![a-z])")
# Matches compact JSON. Inside a string the quotes are escaped, so users' text cannot match.
_REMOTE_CONTENT_PATTERN = re.compile(
    r'"(?:file_id|file_url|fileUri|file_uri)":"|"type":"(?:item_reference|url)"'
    r'|"image_url":(?:\{[^{}]*"url":)?"http'
)
_CLIENT_TOOL_TYPES = ("function", "custom")
_GEMINI_FUNCTION_KEYS = frozenset({"functionDeclarations", "function_declarations"})


def find_api(method: str, path: str) -> Api | None:
    if method != "POST":
        return None
    return next((api for api in _APIS if re.search(f"{api.path_pattern}/?$", path)), None)


def is_free_request(method: str, path: str) -> bool:
    """Return whether a request outside the known APIs uses no tokens, as one that lists the models."""
    return method != "POST" or bool(_TOKEN_COUNT_PATH_PATTERN.search(path))


def get_requested_model(path: str, parameters: dict[str, Any]) -> str | None:
    if isinstance(model := parameters.get("model"), str):
        return model
    return match[1] if (match := _PATH_MODEL_PATTERN.search(path)) else None


def find_server_state(api: Api, parameters: dict[str, Any], compact_json: str) -> str | None:
    """Return what may make the reply depend on more than the request, or None if the request is stateless.

    `compact_json` is `parameters`, serialized without whitespace.
    """
    for name, value in parameters.items():
        if value and name not in api.stateless_parameters:
            return f"the parameter `{name}`"
    if not all(map(_is_client_tool, parameters.get("tools") or ())):
        return "a tool that the provider runs"
    if api.kind == "generation" and _SEARCH_MODEL_PATTERN.search(str(parameters.get("model")).lower()):
        return "a model that searches"
    if _REMOTE_CONTENT_PATTERN.search(compact_json):
        return "a reference to a URL, or to a file or item that the provider stores"
    return None


def requests_structured_output(parameters: dict[str, Any]) -> bool:
    """Return whether the request forces a call of its only tool, as libraries do to get JSON output."""
    choice = parameters.get("tool_choice")
    return (
        len(parameters.get("tools") or ()) == 1
        and isinstance(choice, dict)
        and choice.get("type") in ("function", "tool")
    )


def _is_client_tool(tool: dict[str, Any]) -> bool:
    if tool.get("type"):
        return tool["type"] in _CLIENT_TOOL_TYPES
    return "input_schema" in tool or tool.keys() <= _GEMINI_FUNCTION_KEYS
