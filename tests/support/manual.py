"""Extracts fenced code blocks from the documentation."""

import re

from tests.support.project import ROOT


def parse_code_blocks(text):
    """Return the language and content of each fenced code block in `text`."""
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def read_code_blocks(page, language):
    """Return the `language` code blocks of `page`, which is a path relative to docs/ or an absolute path."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return [content for block_language, content in parse_code_blocks(text) if block_language == language]
