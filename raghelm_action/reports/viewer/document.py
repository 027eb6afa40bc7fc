"""The page's HTML: its markup and script, then JSON elements that the script loads as they arrive."""

import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

import msgspec

from raghelm_action.reports.escaping import sanitize_line

# They are concatenated, so they share one scope.
_SCRIPT_NAMES = ("dom.js", "highlighting.js", "cases.js", "marks.js", "detail.js", "marking.js", "app.js")
_LOAD_SCRIPT = "loadData(document.currentScript.previousElementSibling)"


def render_document_start(title: str) -> str:
    """Return the document up to its data. Its policy allows only its own scripts, and no other origin."""
    script = "\n".join(['"use strict";', *map(_read_asset, _SCRIPT_NAMES)])
    script_hashes = (b64encode(sha256(text.encode()).digest()).decode() for text in (script, _LOAD_SCRIPT))
    return Template(_read_asset("page.html")).substitute(
        title=escape(sanitize_line(title)),
        script_sources=" ".join(f"'sha256-{digest}'" for digest in script_hashes),
        styles=_read_asset("page.css"),
        script=script,
    )


def render_data_element(value: object) -> str:
    """Return an element with `value` as JSON. `<` is escaped, so that no text can close the element."""
    try:
        text = msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        # UTF-8 cannot encode a lone surrogate, but JSON can escape it.
        text = json.dumps(msgspec.to_builtins(value))
    escaped_text = text.replace("<", r"\u003c")
    return f'<script type="application/json">{escaped_text}</script><script>{_LOAD_SCRIPT}</script>\n'


def _read_asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")
