"""Adapters for Haystack's pipelines, super components and agents."""

from __future__ import annotations

import copy
from types import SimpleNamespace
from typing import Any

from ...parsing.usage import sum_usage
from .inputs import (
    CONVERSATION_FIELDS,
    HISTORY_KEYS,
    QUERY_KEYS,
    SessionStore,
    build_messages,
    build_named_inputs,
)
from .results import extract_fields

_MESSAGE_KEYS = frozenset(("messages", *HISTORY_KEYS))


def adapt_pipeline(pipeline: Any, method_name: str) -> tuple[Any, Any]:
    input_keys_by_component = {
        name: [key for key, socket in sockets.items() if _should_fill(key, socket["is_mandatory"])]
        for name, sockets in pipeline.inputs().items()
    }
    input_keys = list(
        {key: 0 for component_keys in input_keys_by_component.values() for key in component_keys}
    )

    def call_target(request: dict[str, Any]) -> Any:
        values = build_named_inputs(input_keys, request, _convert_messages(request))
        pipeline_inputs = {
            name: {key: values[key] for key in component_keys if key in values}
            for name, component_keys in input_keys_by_component.items()
        }
        return _extract_pipeline_fields(_run_pipeline(pipeline, pipeline_inputs))

    return call_target, () if _MESSAGE_KEYS.isdisjoint(input_keys) else ["history"]


def adapt_super_component(component: Any, method_name: str) -> tuple[Any, Any]:
    input_keys = _list_input_keys(component)

    def call_target(request: dict[str, Any]) -> Any:
        inner_outputs: dict[str, Any] = {}

        def run_and_record(data: Any, **_: Any) -> Any:
            inner_outputs.update(_run_pipeline(component.pipeline, data))
            return inner_outputs

        # The component's own outputs may omit the documents and the usage of its pipeline.
        recording_component = copy.copy(component)
        recording_component.pipeline = SimpleNamespace(run=run_and_record)
        outputs = recording_component.run(
            **build_named_inputs(input_keys, request, _convert_messages(request))
        )
        inner_fields = _extract_pipeline_fields(inner_outputs)
        totals = {name: inner_fields[name] for name in ("usage", "tool_calls") if name in inner_fields}
        return {**inner_fields, **extract_fields(outputs, from_framework=True), **totals}

    return call_target, () if _MESSAGE_KEYS.isdisjoint(input_keys) else ["history"]


def adapt_haystack_agent(agent: Any, method_name: str) -> tuple[Any, Any]:
    input_keys, sessions = list({"messages", *_list_input_keys(agent)}), SessionStore()

    def call_target(request: dict[str, Any]) -> Any:
        *history, query_message = _convert_messages(request)
        history = sessions.pop_state(request) or history
        inputs = build_named_inputs(input_keys, request, [*history, query_message])
        # The agent renders `user_prompt` as the last message.
        if agent.user_prompt and not inputs.keys().isdisjoint(QUERY_KEYS):
            inputs["messages"] = history
        outputs = agent.run(**inputs)
        # Each run begins by adding the system prompt.
        sessions.save_state(request, outputs["messages"][1 if agent.system_prompt else 0 :])
        return extract_fields(outputs, from_framework=True)

    return call_target, CONVERSATION_FIELDS


def _should_fill(key: str, is_mandatory: bool) -> bool:
    return is_mandatory or key in (*QUERY_KEYS, *HISTORY_KEYS)


def _list_input_keys(component: Any) -> list[str]:
    sockets = component.__haystack_input__._sockets_dict
    return [key for key, socket in sockets.items() if _should_fill(key, socket.is_mandatory)]


def _convert_messages(request: dict[str, Any]) -> list[Any]:
    from haystack.dataclasses import ChatMessage  # type: ignore[import-not-found]

    return [
        getattr(ChatMessage, f"from_{message['role']}")(message["content"])
        for message in build_messages(request)
    ]


def _run_pipeline(pipeline: Any, inputs: dict[str, Any]) -> Any:
    """Return the outputs of every component of `pipeline`, in the order in which they ran."""
    return pipeline.run(inputs, include_outputs_from=set(pipeline.graph))


def _extract_pipeline_fields(outputs: dict[str, Any]) -> Any:
    fields = extract_fields(outputs, from_framework=True)
    if generator_outputs := [
        output for output in outputs.values() if "replies" in output or "last_message" in output
    ]:
        fields["usage"] = sum_usage(
            [extract_fields(output, from_framework=True) for output in generator_outputs]
        )
    return fields
