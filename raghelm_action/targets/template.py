"""HTTP request templates. A case's text is substituted as a value, and is never parsed as a template."""

import json
import re
import uuid
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from raghelm_action.contracts.case import Case
from raghelm_action.contracts.errors import CallError, SettingError
from raghelm_action.contracts.response import Response
from raghelm_action.contracts.target import HttpConfig
from raghelm_action.transport.http import is_http_url
from raghelm_action.transport.secrets import Secrets

Request = dict[str, Any]

_URL_LOCATION, _BODY_LOCATION, _RESPONSE_LOCATION = (
    ("target", "http", key) for key in ("url", "body", "response")
)
_PLACEHOLDER_PATTERN = re.compile(r"\{\{\s*+((?:\s*+[^{}\s])*+)\s*+\}\}")
_VALID_PLACEHOLDER_PATTERN = re.compile(r"query|id|history|messages|(server_)?session_id|metadata(\.[^.]+)*")
# Maps each conversation placeholder to the conversation field that it sends.
_CONVERSATION_PLACEHOLDERS = {
    "history": "history",
    "messages": "history",
    "session_id": "session_id",
    "server_session_id": "session_id",
}


class RequestTemplate:
    """Renders the URL, body and headers of the request for a case."""

    def __init__(self, http: HttpConfig, secrets: Secrets) -> None:
        self._render_url = _compile_url_template(http.url, secrets)
        self._render_body = _compile_body_template(http.body, secrets) if http.body is not None else None
        self._uses_default_body = http.body is None and http.method != "GET"
        # A cached reply is not a new measurement, and may come from an earlier commit.
        headers = {"cache-control": "no-cache"} | {
            name.lower(): value for name, value in http.headers.items()
        }
        templated_headers = {
            name: value for name, value in headers.items() if _PLACEHOLDER_PATTERN.search(value)
        }
        _check_placeholders(("target", "http", "headers"), templated_headers)
        self._header_renderers = {
            name: _compile_text_template(value, secrets, _validate_header_value)
            for name, value in templated_headers.items()
        }
        # The headers that are the same for every case.
        self.static_headers = {
            name: secrets.expand(headers[name]) for name in headers.keys() - templated_headers
        }
        secrets.add_headers(self.static_headers)
        self._used_placeholders = _CONVERSATION_PLACEHOLDERS.keys() & _PLACEHOLDER_PATTERN.findall(
            json.dumps([http.url, http.body, templated_headers])
        )
        self.conversation_fields = {
            _CONVERSATION_PLACEHOLDERS[name]
            for name in (_CONVERSATION_PLACEHOLDERS if self._uses_default_body else self._used_placeholders)
        }
        self._server_session_ids: set[str | None] = set()

    def render(self, case: Case) -> tuple[str, Any, dict[str, str]]:
        """Return the URL, body and templated headers for `case`."""
        request = values = case.build_request()
        if (
            self._used_placeholders == {"server_session_id"}
            and case.history
            and not self._has_server_session(case)
        ):
            message = f"gave no `session_id`, so each turn of case {case.id} would start a new session"
            raise SettingError(
                _RESPONSE_LOCATION, message, "Map `session_id` to the field that names the session."
            )
        if self._used_placeholders:
            values = request | {
                "history": list(case.history),
                "messages": [*case.history, {"role": "user", "content": case.query}],
                "session_id": case.session_id or str(uuid.uuid4()),
                "server_session_id": case.session_id if self._has_server_session(case) else "",
            }
        body = (
            self._render_body(values) if self._render_body else request if self._uses_default_body else None
        )
        return (
            self._render_url(values),
            body,
            {name: render_header(values) for name, render_header in self._header_renderers.items()},
        )

    def record_session_id(self, response: Response) -> None:
        """Record the session id that the server assigned in `response`, for `{{server_session_id}}`."""
        if response.session_id and "server_session_id" in self._used_placeholders:
            self._server_session_ids.add(response.session_id)

    def _has_server_session(self, case: Case) -> bool:
        return case.session_id in self._server_session_ids


def _validate_header_value(text: str) -> str:
    if not text.isprintable():
        raise CallError("invalid_response", "a header cannot hold a line break or control character")
    return text


def _compile_url_template(template: str, secrets: Secrets) -> Callable[[Request], str]:
    if re.match(r"(?:[^/]*|[^/]*+//[^/?]*)\{\{", template):
        raise SettingError(
            _URL_LOCATION, "has a placeholder in its host", "Put {{...}} in the path or query."
        )
    if not is_http_url(secrets.expand(template)):
        raise SettingError(
            _URL_LOCATION, "is not a URL", "Write it as http://HOST:PORT/PATH or with https://."
        )
    _check_placeholders(_URL_LOCATION, template)
    render_url = _compile_text_template(
        template, secrets, lambda text: quote(text, safe="", errors="replace")
    )
    literal_count = _count_dot_segments(secrets.expand(_PLACEHOLDER_PATTERN.sub("x", template)))

    def render_checked_url(request: Request) -> str:
        # Percent-encoding the dots would not help, since proxies decode them and then resolve the path.
        if _count_dot_segments(url := render_url(request)) > literal_count:
            message = (
                "a URL's path cannot hold the value `.` or `..`; send it in the query string or the body"
            )
            raise CallError("invalid_response", message)
        return url

    return render_checked_url


def _count_dot_segments(url: str) -> int:
    segments = url.partition("?")[0].split("/")
    return segments.count(".") + segments.count("..")


def _compile_body_template(template: Any, secrets: Secrets) -> Callable[[Request], Any]:
    if (
        isinstance(template, str)
        and template.lstrip().startswith(("{", "["))
        and not _PLACEHOLDER_PATTERN.match(template)
    ):
        try:
            template = json.loads(template)
        except ValueError:
            hint = 'Write it as YAML, such as `body: {question: "{{query}}"}`.'
            raise SettingError(_BODY_LOCATION, "is a string that is not valid JSON", hint) from None
    _check_placeholders(_BODY_LOCATION, template)
    return _compile_value_template(template, secrets)


def _compile_value_template(template: Any, secrets: Secrets) -> Callable[[Request], Any]:
    if isinstance(template, dict):
        field_renderers = {key: _compile_value_template(value, secrets) for key, value in template.items()}
        return lambda request: {key: render_field(request) for key, render_field in field_renderers.items()}
    if isinstance(template, list):
        item_renderers = [_compile_value_template(value, secrets) for value in template]
        return lambda request: [render_item(request) for render_item in item_renderers]
    if not isinstance(template, str):
        return lambda request: template
    full_match = _PLACEHOLDER_PATTERN.fullmatch(template)
    return _compile_lookup(full_match[1]) if full_match else _compile_text_template(template, secrets, str)


def _compile_text_template(
    template: str, secrets: Secrets, escape: Callable[[str], str]
) -> Callable[[Request], str]:
    leading_text, *segments = _PLACEHOLDER_PATTERN.split(template)
    prefix = secrets.expand(leading_text)
    parts = [
        (_compile_lookup(name), secrets.expand(suffix))
        for name, suffix in zip(segments[::2], segments[1::2], strict=True)
    ]

    def format_value(value: Any) -> str:
        return value if isinstance(value, str) else "" if value is None else json.dumps(value)

    return lambda request: (
        prefix + "".join([escape(format_value(get_value(request))) + suffix for get_value, suffix in parts])
    )


def _check_placeholders(location: tuple[str, ...], template: Any) -> None:
    for name in _PLACEHOLDER_PATTERN.findall(json.dumps(template)):
        if not _VALID_PLACEHOLDER_PATTERN.fullmatch(name):
            hint = "Use {{query}}, {{id}}, {{metadata.KEY}}, {{history}}, {{messages}} or {{session_id}}."
            raise SettingError(location, f"has the unknown placeholder {{{{{name}}}}}", hint)


def _compile_lookup(name: str) -> Callable[[Request], Any]:
    keys = name.split(".")

    def get_value(request: Request) -> Any:
        value: Any = request
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    return get_value
