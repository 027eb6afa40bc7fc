"""Extracts response fields from an HTTP reply, which is either one JSON document or a stream of events."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from msgspec import Struct, field

from raghelm_action.contracts.errors import CallError
from raghelm_action.contracts.response import RESPONSE_FIELDS
from raghelm_action.metrics.formatting import format_truncated_list
from raghelm_action.parsing import endings
from raghelm_action.parsing.chat_completions import ChatCompletionParser, CompletionStoppedError
from raghelm_action.parsing.endings import DONE_SENTINEL
from raghelm_action.parsing.streams import StreamAccumulator
from raghelm_action.targets.expressions import Expression, compile_expressions
from raghelm_action.transport.events import build_truncated_stream_error
from raghelm_action.transport.http_errors import build_status_error

_KEEPALIVE_EVENT_NAMES = ("ping", "heartbeat", "keepalive", "keep-alive")
_MAX_UNUSED_EVENT_KINDS = 100
_MAX_EVENT_KIND_CHARS = 60
_CLOSING_EVENT_HINT = (
    "If the stream was complete, set `target.http.response.done` to an expression that holds for its closing "
    "event, or to false if the service sends none."
)


class ReplyFormat(Struct):
    """The compiled `target.http.response` of one target, and the kinds of event that it did not use."""

    # By response field, or `replace` or `error`.
    expressions: Mapping[str, Expression]
    # Holds for a closing event. None selects the common closing events, and False requires none.
    done: Expression | Literal[False] | None
    # Holds for an event that is deliberately unused.
    ignore: Expression | None
    unused_event_kinds: set[str] = field(default_factory=set)

    @classmethod
    def compile(cls, mapping: Mapping[str, str | bool]) -> ReplyFormat:
        expressions = compile_expressions(
            {key: value for key, value in mapping.items() if isinstance(value, str)}
        )
        done, ignore = expressions.pop("done", None), expressions.pop("ignore", None)
        return cls(expressions, False if mapping.get("done") is False else done, ignore)

    def record_unused_event(self, event: Any) -> None:
        """Record the kind of `event`, unless it is empty, ignored, a keepalive or a closing event."""
        kind = "text"
        if isinstance(event, dict):
            kind = endings.get_event_name(event) or f"{{{', '.join(sorted(event))}}}"
        kind = kind[:_MAX_EVENT_KIND_CHARS]
        if kind in self.unused_event_kinds or len(self.unused_event_kinds) >= _MAX_UNUSED_EVENT_KINDS:
            return
        is_routine = not event or kind in _KEEPALIVE_EVENT_NAMES or endings.is_closing_event(event)
        if not is_routine and not any(test(event) for test in (self.done, self.ignore) if test):
            self.unused_event_kinds.add(kind)

    def warn_of_unused_events(self, warn: Callable[[str], None]) -> None:
        if self.unused_event_kinds:
            kinds = format_truncated_list(sorted(self.unused_event_kinds), 10)
            warn(
                f"These stream events were not used, so nothing checked them: {kinds}. "
                "Read them in `target.http.response`, or select them in its `ignore`."
            )


class ReplyReader:
    """Accumulates the response fields of one reply.

    With no expressions, each event is either a text delta or an object of response fields.
    """

    def __init__(self, reply_format: ReplyFormat) -> None:
        self._format, self._expressions = reply_format, list(reply_format.expressions.items())
        self.stream = StreamAccumulator(has_partial_values=True)
        self._seen_event_fields: dict[str, Any] = {}
        # The last event that had text, and those after it. A closing event before them closed only a step.
        self._trailing_events: list[Any] = []

    def parse_document(self, document: Any) -> Any:
        """Return the response fields in `document`, the JSON body of a non-streamed reply."""
        error = endings.find_event_error(document)
        if not self._expressions:
            return {"error": error} if error else document
        fields = {name: search(document) for name, search in self._expressions}
        if all(value is None for value in fields.values()) and not error:
            raise _build_no_match_error("response", document)
        return fields | {"error": fields.get("error") or error}

    def add_events(self, events: list[Any]) -> None:
        stream = self.stream
        for event in events:
            if isinstance(event, dict):
                if error := endings.find_event_error(event):
                    raise _build_call_error(error)
                if not stream.text_parts:
                    self._seen_event_fields |= event
            token_count = len(stream.tokens)
            if not self._read_event(event):
                self._format.record_unused_event(event)
            if len(stream.tokens) > token_count:
                self._trailing_events.clear()
            self._trailing_events.append(event)

    def finalize_response(self) -> dict[str, Any]:
        """Return the response fields after the stream has ended. Raise CallError if it is incomplete."""
        stream, done = self.stream, self._format.done
        if done and not any(map(done, self._trailing_events)):
            raise build_truncated_stream_error("before its closing event")
        requires_answer = "answer" in self._format.expressions
        # An agent may return only tool calls, but a stream with no text and no tool calls is invalid.
        if not stream.text_parts and not (
            stream.fields.get("tool_calls") if requires_answer else stream.fields
        ):
            setting = "response.answer" if requires_answer else "response"
            raise _build_no_match_error(setting, self._seen_event_fields)
        if done is None and not any(map(endings.is_closing_event, self._trailing_events)):
            raise _build_unclosed_stream_error()
        return self._build_fields()

    def _build_fields(self) -> dict[str, Any]:
        if self.stream.text_parts:
            self.stream.fields["answer"] = self.stream.join_text()
        return self.stream.fields

    def _read_event(self, event: Any) -> bool:
        """Add the fields of `event` to the stream, and return whether it had any."""
        if self._expressions:
            return self._apply_expressions(event)
        if not isinstance(event, dict):
            if event != DONE_SENTINEL:
                self._merge_field("answer", event)
            return True
        for name, value in event.items():
            if value is not None and name not in ("done", "replace", "error"):
                self._merge_field(name, value)
        return not RESPONSE_FIELDS.isdisjoint(event)

    def _apply_expressions(self, event: Any) -> bool:
        is_used = False
        for name, search in self._expressions:
            # `test && value` evaluates to false for the events that do not match `test`.
            if (value := search(event)) is not None and value is not False:
                self._merge_field(name, value)
                is_used = True
        return is_used

    def _merge_field(self, name: str, value: Any) -> None:
        if name in ("answer", "replace"):
            if not isinstance(value, str):
                raise CallError(
                    "invalid_response", f"a chunk of `{name}` is {type(value).__name__}, not text"
                )
            if name == "replace":
                self.stream.text_parts.clear()
            if value != DONE_SENTINEL:
                self.stream.add_text(value)
        elif name == "error":
            if value:
                raise _build_call_error(value)
        else:
            self.stream.add_field(name, value)


class OpenAiReplyReader(ReplyReader):
    """Reads a chat completion, streamed or not. The configured expressions add to its fields."""

    def __init__(self, reply_format: ReplyFormat) -> None:
        super().__init__(reply_format)
        self._completion = ChatCompletionParser(self.stream)

    def parse_document(self, document: Any) -> Any:
        self.add_events([document, DONE_SENTINEL])
        if not self._has_choice():
            raise _build_invalid_completion_error()
        return self.finalize_response()

    def finalize_response(self) -> dict[str, Any]:
        if not self._has_choice():
            raise build_truncated_stream_error("before its first choice")
        done, finish_reason = self._format.done, self._completion.finish_reason
        if not (done and any(map(done, self._trailing_events))):
            if finish_reason and finish_reason not in endings.COMPLETE_FINISH_REASONS:
                hint = "If that means success, set `target.http.response.done` to `choices[0].finish_reason`."
                raise CallError("target_error", f"{endings.describe_finish_reason(finish_reason)}. {hint}")
            if done is not False and not any(map(endings.is_closing_event, self._trailing_events)):
                raise _build_unclosed_stream_error()
        self.stream.fields.setdefault("tool_calls", self._completion.tool_calls)
        self.stream.add_text("")
        return self._build_fields()

    def _has_choice(self) -> bool:
        return bool(self.stream.text_parts or self._completion.tool_calls or self._completion.finish_reason)

    def _read_event(self, event: Any) -> bool:
        is_used = False
        if isinstance(event, dict):
            try:
                self._completion.add_event(event)
            except CompletionStoppedError as error:
                raise _build_call_error(error.args[0]) from None
            except AttributeError, LookupError, TypeError:
                raise _build_invalid_completion_error() from None
            is_used = "choices" in event or "usage" in event
        return (bool(self._expressions) and self._apply_expressions(event)) or is_used


def _build_unclosed_stream_error() -> CallError:
    return build_truncated_stream_error(f"with no closing event. {_CLOSING_EVENT_HINT}")


def _build_no_match_error(setting: str, document: Any) -> CallError:
    keys = ", ".join(document) if isinstance(document, dict) else type(document).__name__
    return CallError(
        "invalid_response", f"`{setting}` matches nothing in a reply that has: {keys or 'no fields'}"
    )


def _build_invalid_completion_error() -> CallError:
    return CallError("invalid_response", "the reply is not a chat completion")


def _build_call_error(error: Any) -> CallError:
    """Convert an `error` in a reply's body to a CallError. A status code in it is retried like the HTTP
    status.
    """
    codes = [error.get(key) for key in ("code", "status", "status_code")] if isinstance(error, dict) else []
    status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), None)
    return build_status_error(status, str(error), None) if status else CallError("target_error", str(error))
